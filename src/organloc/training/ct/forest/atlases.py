"""Probabilistic atlases: an organ's masks, each stretched to fill one box, averaged."""

import heapq

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.training.datasets.case import LabelledScan

ATLAS_SHAPE = (24, 24, 24)
KINDS = 3  # of shape, for each organ
FEWEST_MASKS_PER_KIND = 3  # on average
MOST_MASKS = 200  # kept of each organ
CLUSTERING_STEPS = 10


class AtlasBuilder:
    """Collects one organ's masks. Past ``MOST_MASKS`` it keeps a random choice that favours the weighty."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._kept: list[tuple[float, float, np.ndarray]] = []  # a heap of (lot, weight, mask)

    def add(self, mask: Raster, weight: float) -> None:
        stretched = mask.resampled(mask.box, ATLAS_SHAPE).values.astype(np.float16)
        heapq.heappush(self._kept, (-self._rng.exponential() / weight, weight, stretched.ravel()))
        if len(self._kept) > MOST_MASKS:
            heapq.heappop(self._kept)

    def atlases(self) -> np.ndarray:
        """Shape (1 + KINDS, *ATLAS_SHAPE): the mean of all masks, then that of each kind."""
        if not self._kept:
            self.add(ellipsoid(Box((0, 0, 0), (1, 1, 1))), 1.0)
        weights = np.array([weight for _, weight, _ in self._kept])
        masks = np.array([mask for _, _, mask in self._kept], np.float32)
        mean = np.average(masks, axis=0, weights=weights)
        # Masks that weigh next to nothing, those of cut organs, must not become a kind of their own.
        counts = weights > 0.1 * weights.max()
        enough = counts.sum() >= KINDS * FEWEST_MASKS_PER_KIND
        kinds = _kinds(masks[counts], weights[counts], mean) if enough else [mean] * KINDS
        return np.array([mean, *kinds], np.float32).reshape(-1, *ATLAS_SHAPE)


def _kinds(masks: np.ndarray, weights: np.ndarray, mean: np.ndarray) -> list[np.ndarray]:
    """Weighted k-means, started from equal shares along the way in which the masks differ most."""
    centred = masks - mean
    order = np.linalg.eigh(centred @ centred.T)[1][:, -1].argsort()
    members = order.argsort() * KINDS // len(masks)
    for _ in range(CLUSTERING_STEPS):
        kinds = [
            np.average(masks[own], axis=0, weights=weights[own]) if own.any() else mean
            for own in members == np.arange(KINDS)[:, None]
        ]
        members = np.argmin([((masks - kind) ** 2).sum(axis=1) for kind in kinds], axis=0)
    return kinds


def organ_mask(scan: LabelledScan, name: str, number: int) -> Raster | None:
    """The mask of organ ``number`` (from 0), cropped to it; None if there is only a box, or no organ."""
    reference = scan.references.get(name)
    if not (reference and reference.box and reference.mask_by):
        return None
    labels = Raster(scan.labels, scan.hu.box).cropped(reference.box)
    mask = Raster(np.isin(labels.values, scan.labels_of(number)), labels.box)
    if not mask.values.any():
        return None
    spans = [np.flatnonzero(mask.values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return mask.cropped(mask.grid.box_of([span[0] for span in spans], [span[-1] + 1 for span in spans]))


def ellipsoid(box: Box) -> Raster:
    """The shape that is assumed of an organ without masks."""
    places = (np.indices(ATLAS_SHAPE).T + 0.5) / ATLAS_SHAPE * 2 - 1
    return Raster((places**2).sum(axis=-1).T <= 1, box)
