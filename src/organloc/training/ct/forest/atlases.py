"""Probabilistic atlases: an organ's masks, each stretched to fill one box, averaged."""

import numpy as np

from organloc.geometry import Box
from organloc.raster import Raster
from organloc.training.datasets.case import LabelledScan

ATLAS_SHAPE = (24, 24, 24)


def organ_mask(scan: LabelledScan, name: str, number: int) -> Raster | None:
    """The mask of organ ``number`` (from 0), cropped to it; None if there is only a box, or no organ."""
    reference = scan.references.get(name)
    if not (reference and reference.box and reference.mask_by):
        return None
    labels = Raster(scan.labels, scan.hu.box).cropped(reference.box)
    mask = Raster(labels.values == number + 1, labels.box)
    if not mask.values.any():
        return None
    spans = [np.flatnonzero(mask.values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return mask.cropped(mask.grid.box_of([span[0] for span in spans], [span[-1] + 1 for span in spans]))


def stretched(mask: Raster) -> np.ndarray:
    return mask.resampled(mask.box, ATLAS_SHAPE).values


def ellipsoid(box: Box) -> Raster:
    """The shape that is assumed of an organ without masks."""
    places = (np.indices(ATLAS_SHAPE).T + 0.5) / ATLAS_SHAPE * 2 - 1
    return Raster((places**2).sum(axis=-1).T <= 1, box)
