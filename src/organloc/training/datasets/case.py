"""Labelled CT scans, whatever the layout that they came in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from organloc.geometry import Box
from organloc.raster import Raster

Labeller = Literal["people", "model"]


@dataclass(frozen=True)
class Reference:
    """What is known of one organ in one scan."""

    box: Box | None  # None: the organ is not in the scan
    box_by: Labeller
    mask_by: Labeller | None  # None: there is a box but no mask
    cut: tuple[str, ...] = ()  # the sides where the box is the edge of the scan, not of the organ


@dataclass(frozen=True, eq=False)
class LabelledScan:
    hu: Raster  # the working image
    labels: np.ndarray  # uint8, on the same grid: 0, or 1 + the organ's index in Dataset.organs
    references: dict[str, Reference]  # an organ that is left out is unlabelled, not absent


@dataclass(frozen=True, eq=False)
class Case:
    """One scan. It is read anew by each ``load()``, so a data set of any size takes little memory."""

    id: str
    patient: str
    split: Literal["train", "validation"]
    load: Callable[[], LabelledScan]
    source: str = ""
    hu_window: tuple[float, float] | None = None  # the range in which its HU are true, if not all
    exact_spacing: bool = True  # False: fit to train on, but not to report millimetres from


@dataclass(frozen=True, eq=False)
class Dataset:
    organs: tuple[str, ...]
    cases: tuple[Case, ...]

    def split(self, name: str) -> "Dataset":
        return self.where(lambda case: case.split == name)

    def where(self, keep: Callable[[Case], bool]) -> "Dataset":
        return Dataset(self.organs, tuple(filter(keep, self.cases)))
