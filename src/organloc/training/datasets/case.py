"""Labelled CT scans, whatever the layout that they came in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster

Labeller = Literal["people", "model"]
MODEL_TRUST = 0.4  # the weight in training of a model's label, where one by people has 1
TRUST = {"people": 1.0, "model": MODEL_TRUST, None: 0.0}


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
    # uint8, on the same grid: 0, or 1 + the index in Dataset.organs of the innermost organ.
    labels: np.ndarray
    references: dict[str, Reference]  # an organ that is left out is unlabelled, not absent
    nested: tuple[tuple[int, int], ...] = ()  # the indices of a part, such as a lobe, and of its whole

    def members(self, organs: int) -> np.ndarray:
        """Booleans [label, organ]: whether a voxel with that label is in that organ."""
        table = np.eye(1 + organs, organs, -1, dtype=bool)
        for part, whole in self.nested:
            table[1 + part, whole] = True
        return table

    def labels_of(self, organ: int) -> list[int]:
        return [1 + organ, *(1 + part for part, whole in self.nested if whole == organ)]

    def mask(self, organ: int) -> np.ndarray:
        return np.logical_or.reduce([self.labels == label for label in self.labels_of(organ)])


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
    anchored_levels: bool = True  # False: its vertebrae were not counted from a landmark, and may be one off
    weight: float = 1.0  # how often it is shown to a network


@dataclass(frozen=True, eq=False)
class Dataset:
    organs: tuple[str, ...]
    cases: tuple[Case, ...]
    not_ct: tuple[str, ...] = ()  # the ids of cases that were passed over

    def split(self, name: str) -> "Dataset":
        return self.where(lambda case: case.split == name)

    def where(self, keep: Callable[[Case], bool]) -> "Dataset":
        return Dataset(self.organs, tuple(filter(keep, self.cases)))
