"""Time every feature, through the library and the command, against peers in the same run.

    python benchmarks/run.py [--only SECTION]...

Sections: locate, scale, cores, features, training, and the scripts dataset, pacs, scouts, index and forest.
Needs Linux, two quiet cores and the dev extra. The scans are read from the page cache.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import nibabel
from timing import DATA, FORMATS, SCRATCH, SIZES, WORK, command, once, peer_read, scan, show, warm

import organloc
from organloc.core.geometry import LPS_TO_RAS
from organloc.core.structures import group
from organloc.ct.model import load_model
from organloc.export import EXPORTS
from organloc.reading.example import example_labels, example_volume
from organloc.threads import set_threads
from organloc.training.ct.evaluation import evaluate_ct
from organloc.training.ct.train import train_ct
from organloc.training.datasets import read_dataset

CORES = sorted(os.sched_getaffinity(0))


def locate_by_format(size: str, repeats: int) -> dict[str, tuple[float, float, float, float]]:
    figures = {}
    for form in FORMATS:
        path = scan(size, form)
        peer, ours = warm(partial(peer_read, path), repeats), warm(partial(organloc.locate, path), repeats)
        figures[form] = (peer, ours, *command("locate", path, repeats=repeats))
    show(
        f"File to boxes, {size} {SIZES[size]}, in seconds; the peer (SimpleITK or nibabel) only reads",
        ["format", "peer", "library", "ratio", "command", "ratio", "peak MB"],
        [
            [form, peer, ours, ours / peer, new, new / peer, round(mb)]
            for form, (peer, ours, new, mb) in figures.items()
        ],
    )
    return figures


@cache
def full_size() -> dict[str, tuple[float, float, float, float]]:
    return locate_by_format("full", 5)


def locate() -> None:
    locate_by_format("small", 3)
    (peer, ours, new, _), ct = full_size()["dicom"], scan("full", "dicom")
    result, volume = organloc.locate(ct), organloc.read_volume(Path(DATA, "dicom/torso") if DATA else ct)
    jobs = {
        "all structures with levels": (partial(organloc.locate, ct, organs="all"), 0.9),
        "the liver alone": (partial(organloc.locate, ct, organs="liver"), 0.25),
        "a SEG from a result": (partial(organloc.export_result, result, WORK / "seg", "seg"), 0.7),
        "an RTSTRUCT from a result": (partial(organloc.export_result, result, WORK / "rt", "rtstruct"), 0.7),
        "torso in memory, 11 organs": (partial(organloc.locate, volume), ""),
        "torso in memory, all structures": (partial(organloc.locate, volume, organs="all"), ""),
        "torso in memory, forest": (partial(organloc.locate, volume, method="forest"), ""),
    }
    timed = {"11 organs": (ours, 0.35), "11 organs, a new process": (new, 0.9)}
    timed |= {name: (warm(job), target) for name, (job, target) in jobs.items()}
    rows = [[name, seconds, seconds / peer, target] for name, (seconds, target) in timed.items()]
    rows += [
        ["peak MB, all structures", "", round(command("locate", ct, "--organ", "all", repeats=1)[1]), 400]
    ]
    show("Targets, to SimpleITK's read of the full DICOM", ["measure", "seconds", "figure", "at most"], rows)


def cores() -> None:
    """The only section that uses every core."""
    os.sched_setaffinity(0, CORES)
    rows = []
    for count in (count for count in (1, 2, 4, 8, 16) if count <= len(CORES)):
        set_threads(count)
        jobs = (partial(organloc.locate, scan("full", "dicom"), organs=organs) for organs in (None, "all"))
        rows.append([count, *map(warm, jobs)])
    set_threads(None)
    os.sched_setaffinity(0, CORES[:2])
    show("Full DICOM to boxes, in seconds", ["threads", "11 organs", "all structures"], rows)


def scale() -> None:
    full, tenfold = full_size(), locate_by_format("tenfold", 1)
    rows = [
        [form, tenfold[form][1] / full[form][1], tenfold[form][3] / full[form][3], 10] for form in FORMATS
    ]
    show("Ten times the slices, to our own figures", ["format", "time", "memory", "at most"], rows)


def features() -> None:
    for size in ("small", "full"):
        ct, out = scan(size, "dicom"), WORK / f"out-{size}"
        result = organloc.locate(ct)
        jobs: dict[str, tuple[Callable[[], object], list[object]]] = {
            "locate --method forest": (
                partial(organloc.locate, ct, method="forest"),
                ["locate", ct, "--method", "forest"],
            ),
            "crop": (
                lambda ct=ct, out=out: organloc.crop(ct, "liver").save(out / "liver.nii.gz"),
                ["crop", ct, "--organ", "liver", "-o", out / "liver.nii.gz"],
            ),
            "audit": (partial(organloc.audit, ct, "chest"), ["audit", ct, "--protocol", "chest"]),
            "locate --organ all": (
                partial(organloc.locate, ct, organs="all"),
                ["locate", ct, "--organ", "all"],
            ),
            "audit --protocol auto": (
                partial(organloc.audit, ct, "auto"),
                ["audit", ct, "--protocol", "auto"],
            ),
            "simulate": (partial(organloc.simulate_scouts, ct), ["simulate", ct, "-o", out]),
        }
        for kind in EXPORTS:
            arguments = ["locate", ct, "-o", out, "--export", kind]
            jobs[f"export {kind}"] = (partial(organloc.export_result, result, out, kind), arguments)
        timed = {
            name: (warm(job, 1), *command(*arguments, repeats=1)) for name, (job, arguments) in jobs.items()
        }
        show(
            f"Features on {size} DICOM, in seconds; the library's exports start from a result",
            ["feature", "library", "command", "peak MB"],
            [[name, library, new, round(mb)] for name, (library, new, mb) in timed.items()],
        )


def training() -> None:
    """On four copies of the built-in torso, which times the code and says nothing of accuracy."""
    folder, volume = WORK / "dataset", example_volume()
    folder.mkdir()
    files = {"labels": example_labels() * (example_labels() <= len(group("default")))} | {
        str(n): volume.voxels for n in range(4)
    }
    for name, voxels in files.items():
        nibabel.save(nibabel.Nifti1Image(voxels, LPS_TO_RAS @ volume.grid.affine), folder / f"{name}.nii.gz")
    cases = [
        {"id": str(n), "image": f"{n}.nii.gz", "labels": "labels.nii.gz", "split": split}
        for n, split in enumerate(["train"] * 3 + ["validation"])
    ]
    label_ids = {name: label for label, name in enumerate(group("default"), 1)}
    (folder / "cases.json").write_text(json.dumps({"label_ids": label_ids, "cases": cases}))
    dataset = read_dataset(folder)
    trained = command("train", "ct", folder, "-o", WORK / "model.npz", repeats=1)
    evaluated = command("evaluate", "ct", folder, "--split", "all", repeats=1)
    show(
        "Training and evaluation on four scans, in seconds",
        ["feature", "library", "command", "peak MB"],
        [
            ["train ct", once(partial(train_ct, dataset)), trained[0], round(trained[1])],
            [
                "evaluate ct",
                once(partial(evaluate_ct, load_model(), dataset)),
                evaluated[0],
                round(evaluated[1]),
            ],
        ],
    )


def script(name: str) -> None:
    print(f"\nbenchmarks/{name}.py", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)


def main() -> None:
    sections: dict[str, Callable[[], None]] = {
        job.__name__: job for job in (locate, scale, cores, features, training)
    }
    sections |= {name: partial(script, name) for name in ("dataset", "pacs", "scouts", "index", "forest")}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", action="append", choices=sections, metavar="SECTION")
    chosen = parser.parse_args().only or sections
    os.sched_setaffinity(0, CORES[:2])
    with SCRATCH:
        for name in chosen:
            sections[name]()


if __name__ == "__main__":
    main()
