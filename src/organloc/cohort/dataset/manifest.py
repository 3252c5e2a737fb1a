"""What a data set remembers of each crop: enough to resume, and to put a prediction back."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from organloc.core.errors import InputError
from organloc.core.files import written_whole
from organloc.core.geometry import VoxelGrid

FORMAT = 1
NAME = "crops.jsonl"  # a line for each crop, added as it is written; of two for one case, the later holds
ENDING = ".nii.gz"


@dataclass(frozen=True)
class CropRecord:
    case: str
    path: str  # of the scan
    series: str
    label: str | None  # the user's file
    basis: str  # a digest of all that the crop depends on
    shape: list[int]  # these three are the scan's grid, in LPS
    affine: list[list[float]]
    slice_steps: list[float] | None
    block: list[list[int]]  # the start and stop of the crop along each axis
    # Each value of the user's labels, and what it is in ours.
    values: list[list[int]] = field(default_factory=list)
    organs: dict[str, int] = field(default_factory=dict)  # the user's value that seems to be each organ
    format: int = FORMAT

    @property
    def grid(self) -> VoxelGrid:
        steps = None if self.slice_steps is None else np.array(self.slice_steps)
        return VoxelGrid(tuple(self.shape), np.array(self.affine), steps)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(*ends) for ends in self.block)

    def files(self, folder: Path) -> list[Path]:
        """Its image, and its label map if it has one. nnU-Net takes images without labels for a test set."""
        if self.label is None:
            return [folder / "imagesTs" / f"{self.case}_0000{ENDING}"]
        return [
            folder / "imagesTr" / f"{self.case}_0000{ENDING}",
            folder / "labelsTr" / f"{self.case}{ENDING}",
        ]


def read_manifest(folder: Path) -> dict[str, CropRecord]:
    path = folder / NAME
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # a kill may have cut the last
    try:
        stored: list[dict[str, Any]] = [json.loads(line) for line in lines]
        if any(each["format"] > FORMAT for each in stored):
            raise InputError(f"{path} is from a later release. Upgrade organloc.")
        return {each["case"]: CropRecord(**each) for each in stored}
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(
            f"{path} is not as organloc wrote it. Make the data set again in a new folder."
        ) from None


def write_manifest(folder: Path, records: dict[str, CropRecord]) -> None:
    with written_whole(folder / NAME) as partial:
        partial.write_bytes(b"".join(map(line_of, records.values())))


def line_of(record: CropRecord) -> bytes:
    return json.dumps(asdict(record)).encode() + b"\n"
