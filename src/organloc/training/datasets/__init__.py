"""Reading labelled CT data sets."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from organloc.files import PathLike
from organloc.geometry import Box
from organloc.reading import read_volume
from organloc.reading.working_image import working_image, working_labels
from organloc.training.datasets.case import Case, Dataset, LabelledScan, Reference


def read_dataset(path: PathLike) -> Dataset:
    folder = Path(path)
    manifest = json.loads((folder / "cases.json").read_bytes())
    cases = (
        Case(c["id"], c["patient"], c["split"], partial(_load, folder, c), c["source"], c["hu_window"])
        for c in manifest["cases"]
    )
    return Dataset(tuple(manifest["label_ids"]), tuple(cases))


def _load(folder: Path, entry: dict[str, Any]) -> LabelledScan:
    hu = working_image(read_volume(folder / entry["image"])).hu
    labels = working_labels(read_volume(folder / entry["labels"]))
    references = {
        name: Reference(
            o["box"] and Box.from_dict(o["box"]), o["box_by"], o["mask_by"], tuple(o.get("cut", ()))
        )
        for name, o in entry["organs"].items()
    }
    return LabelledScan(hu, labels.values.astype(np.uint8), references)
