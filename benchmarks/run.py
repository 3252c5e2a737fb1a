"""Time every feature, through the library and the command, against peers in the same run.

    python benchmarks/run.py [--only SECTION]...

Sections: locate, scale, features, training, and the scripts scouts, index and forest. Needs Linux, two
quiet cores and the dev extra. The scans are the built-in torso with noise, or the real torso series if
$ORGANLOC_DATA is set, at three sizes and in four formats. They are read from the page cache.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK
from pydicom import uid

import organloc
from organloc.cli.common import print_table
from organloc.core.geometry import LPS_TO_RAS
from organloc.core.structures import group
from organloc.ct.model import load_model
from organloc.export import EXPORTS
from organloc.reading.example import example_labels, example_volume
from organloc.training.ct.evaluation import evaluate_ct
from organloc.training.ct.train import train_ct
from organloc.training.datasets import read_dataset

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.dicom import write_series

SIZES = {"small": (128, 128, 60), "full": (512, 512, 300), "tenfold": (512, 512, 3000)}
FORMATS = ("dicom", "jpeg", "nii", "nii.gz")
DATA = os.environ.get("ORGANLOC_DATA")
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
# Runs the command, then prints its own peak memory: the figure of a forked child would include ours.
MEASURED = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
from organloc.cli import main

group("default") = group("default")


main()
"""


@cache
def scan(size: str, form: str) -> Path:
    volume = organloc.read_volume(Path(DATA, "dicom/torso")) if DATA else example_volume()
    shape, path = SIZES[size], WORK / f"{size}.{form}"
    x, y, z = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(shape, volume.grid.shape, strict=True)
    )
    voxels, rng = np.empty(shape, np.int16, order="F"), np.random.default_rng(0)
    for k, source in enumerate(z):  # fresh noise in each slice, so that it packs like a thin real one
        plane = volume.voxels[..., source][np.ix_(x, y)].clip(-1000)
        voxels[..., k] = plane + (plane > -1000) * 12 * rng.standard_normal(shape[:2], np.float32)
    affine = volume.grid.affine @ np.diag([*np.divide(volume.grid.shape, shape), 1])
    if form.startswith("nii"):
        nibabel.save(nibabel.Nifti1Image(voxels, LPS_TO_RAS @ affine), path)
        return path
    return write_series(
        path, voxels, affine, syntax=uid.JPEGLosslessSV1 if form == "jpeg" else uid.ExplicitVRLittleEndian
    )


def peer_read(path: Path) -> object:
    if path.is_dir():
        return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    return np.asanyarray(nibabel.load(path, mmap=False).dataobj)


def warm(job: Callable[[], object], repeats: int = 5) -> float:
    """The median of ``repeats`` runs, after one that is not timed."""
    job()
    return statistics.median(once(job) for _ in range(repeats))


def once(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def command(*arguments: object, repeats: int = 3) -> tuple[float, float]:
    """The median seconds and the peak MB of a new process."""
    words, outputs = [sys.executable, "-c", MEASURED, *map(str, arguments)], []
    times = [
        once(lambda: outputs.append(subprocess.run(words, check=True, capture_output=True).stdout))
        for _ in range(repeats)
    ]
    return statistics.median(times), int(outputs[-1].split()[-1]) / 1024


def show(title: str, header: list[str], rows: list[list[object]]) -> None:
    print(f"\n{title}")
    print_table(
        header, [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    )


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
    (peer, ours, new, memory), (gzip_peer, gzip_ours, *_) = full_size()["dicom"], full_size()["nii.gz"]
    torso = Path(DATA, "dicom/torso") if DATA else scan("full", "dicom")
    volume, torso_peer = organloc.read_volume(torso), warm(partial(peer_read, torso))
    network, forest = (warm(partial(organloc.locate, volume, method=m), 9) for m in ("network", "forest"))
    show(
        "Targets",
        ["measure", "figure", "at most"],
        [
            ["DICOM to boxes, to SimpleITK's read", ours / peer, 1.0],
            [".nii.gz to boxes, to nibabel's read", gzip_ours / gzip_peer, 1.0],
            ["a new process, to SimpleITK's warm read", new / peer, 3.0],
            ["peak MB", round(memory), 500],
            ["network, torso in memory, seconds", network, 0.3],
            ["  to SimpleITK's read of it", network / torso_peer, ""],
            ["forest, torso in memory, seconds", forest, 0.25],
            ["  to SimpleITK's read of it", forest / torso_peer, 1.2],
            ["--help, seconds", command("--help", repeats=7)[0], 0.2],
        ],
    )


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
    files = {"labels": example_labels()} | {str(n): volume.voxels for n in range(4)}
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
        job.__name__: job for job in (locate, scale, features, training)
    }
    sections |= {name: partial(script, name) for name in ("scouts", "index", "forest")}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", action="append", choices=sections, metavar="SECTION")
    chosen = parser.parse_args().only or sections
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with SCRATCH:
        for name in chosen:
            sections[name]()


if __name__ == "__main__":
    main()
