"""Time ``organloc dataset`` and ``uncrop``.

The peer is nibabel, reading and writing the same crops on as many threads. python benchmarks/dataset.py
"""

import json
from functools import partial
from itertools import count

import nibabel
import numpy as np
from timing import WORK, command, once, scan, show

import organloc
from organloc.threads import thread_map

SCANS = {"small": 40, "full": 6}


def measure(size: str) -> list[object]:
    folder, numbers = WORK / f"cohort-{size}", count()
    (folder / "scans").mkdir(parents=True)
    for number in range(SCANS[size]):
        (folder / "scans" / f"{number}.nii.gz").hardlink_to(scan(size, "nii.gz"))
    organloc.index(folder / "scans", folder / "index.csv")
    ours = once(partial(organloc.dataset, folder / "index.csv", "liver", folder / "set"))
    records = list(map(json.loads, (folder / "set" / "crops.jsonl").read_text().splitlines()))

    def by_nibabel(record: dict) -> None:
        block = tuple(slice(*ends) for ends in record["block"])
        nibabel.save(nibabel.load(record["path"]).slicer[block], folder / f"peer-{next(numbers)}.nii.gz")

    peer = once(partial(thread_map, by_nibabel, records))
    new = command("dataset", folder / "index.csv", "--organ", "liver", "-o", folder / "again", repeats=1)[0]
    (folder / "predictions").mkdir()
    for path in (folder / "set" / "imagesTs").iterdir():
        image = nibabel.load(path)
        mask = nibabel.Nifti1Image((np.asarray(image.dataobj) > 0).view(np.uint8), image.affine)
        nibabel.save(mask, folder / "predictions" / path.name.replace("_0000", ""))
    back = once(partial(organloc.uncrop, folder / "predictions", folder / "set", folder / "whole"))
    return [f"{len(records)} {size}", peer, ours, ours / peer, new, new / peer, back]


if __name__ == "__main__":
    header = ["scans", "nibabel", "library", "ratio", "command", "ratio", "uncrop"]
    show(
        "Crops of the liver, in seconds; the target is a ratio of at most 1.2",
        header,
        list(map(measure, SCANS)),
    )
