"""One pass over a data set, for all that training must know before it draws voxels."""

from dataclasses import dataclass

import numpy as np

from organloc.core.errors import InputError
from organloc.progress import track
from organloc.training.ct.forest.atlases import AtlasBuilder, organ_mask
from organloc.training.ct.forest.walls import completed, cut_sides, own_walls
from organloc.training.datasets.case import TRUST, Dataset

ABSENT_WORTH = 0.1  # of a scan without the organ, beside one with all its walls
CUT_MASK_WEIGHT = 1e-3  # they count only if no scan shows the organ whole


@dataclass(frozen=True, eq=False)
class Survey:
    organs: tuple[str, ...]  # those with a box in some case
    numbers: tuple[int, ...]  # their places in Dataset.organs
    walls: np.ndarray  # (cases, organs, 2, 3), mm, of the whole organs; guessed where not known
    is_known: np.ndarray  # (cases, organs, 2, 3)
    worth: np.ndarray  # (cases, organs): how much each case can teach of each organ
    patients: np.ndarray  # (cases,), numbered from 0
    atlases: np.ndarray  # (organs, atlases, x, y, z)


def survey(dataset: Dataset) -> Survey:
    shape = len(dataset.cases), len(dataset.organs)
    seen, is_cut = np.full((*shape, 2, 3), np.nan), np.zeros((*shape, 2, 3), bool)
    trust = np.zeros(shape)
    builders = [AtlasBuilder() for _ in dataset.organs]
    for row, case in enumerate(track(dataset.cases, "Reading boxes and masks")):
        scan = case.load()
        for number, name in enumerate(dataset.organs):
            if not (reference := scan.references.get(name)):
                continue
            trust[row, number] = TRUST[reference.box_by]
            if reference.box:
                seen[row, number], is_cut[row, number] = reference.box.walls, cut_sides(reference)
            if reference.mask_by and (mask := organ_mask(scan, name, number)):
                builders[number].add(
                    mask, TRUST[reference.mask_by] * (CUT_MASK_WEIGHT if reference.cut else 1)
                )

    numbers = np.flatnonzero(np.isfinite(seen).any(axis=(0, 2, 3)))
    if not len(numbers):
        raise InputError("No training scan has a box or a mask of any organ, so there is nothing to learn.")
    own = own_walls(seen[:, numbers], is_cut[:, numbers])
    is_known = np.isfinite(own)
    worth = trust[:, numbers] * np.maximum(is_known.mean(axis=(2, 3)), ABSENT_WORTH)
    # The scans that lack a rare organ must not outweigh those that show it.
    is_shown = np.isfinite(seen[:, numbers, 0, 0])
    excess = worth.sum(axis=0, where=~is_shown) / worth.sum(axis=0, where=is_shown)
    return Survey(
        organs=tuple(dataset.organs[number] for number in numbers),
        numbers=tuple(numbers.tolist()),
        walls=completed(own, seen[:, numbers]),
        is_known=is_known,
        worth=np.where(is_shown, worth, worth / np.maximum(excess, 1)),
        patients=np.unique([case.patient for case in dataset.cases], return_inverse=True)[1],
        atlases=np.array([builders[number].atlases() for number in numbers]),
    )
