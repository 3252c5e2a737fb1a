"""Training scans held on the training device, with tables of what is known about each organ."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import torch
from scipy import ndimage

from organloc.core.geometry import SIDES
from organloc.core.structures import structure
from organloc.training.ct.phantoms import phantom
from organloc.training.datasets.case import TRUST, Dataset, LabelledScan, Reference

POOL_VOXELS = 400_000_000  # held at once; a larger data set is drawn from afresh every POOL_STEPS
POOL_STEPS = 250
PHANTOM_SHARE = 0.15
HU_OFFSET = 1024


class ScanPool:
    """Scans packed into one flat tensor, so that a whole batch is sampled by a few gathers.

    Each voxel holds its HU, its label and its halo: the label of a removable organ at most a voxel away.
    Tables are indexed [scan, organ]. Positions are millimetres from the scan's low corner.
    """

    def __init__(
        self, scans: Sequence[LabelledScan], organs: tuple[str, ...], device: torch.device, *, blur: float = 0
    ) -> None:
        self.organs, self.device = organs, device
        self.shapes = np.array([scan.hu.shape for scan in scans])
        self.spacings = np.array([scan.hu.spacing for scan in scans])
        self.extents = self.shapes * self.spacings
        ends = np.cumsum(self.shapes.prod(axis=1))
        self.starts = ends - self.shapes.prod(axis=1)
        self.voxels = torch.empty(int(ends[-1]), dtype=torch.int32, device=device)
        for scan, start, end in zip(scans, self.starts, ends, strict=True):
            self.voxels[start:end] = torch.from_numpy(_packed(scan, organs, blur).ravel())

        table = (len(scans), len(organs))
        self.walls = np.full((*table, 2, 3), np.nan)
        self.cut = np.zeros((*table, 2, 3), bool)
        self.box_trust, self.mask_trust, self.mean_hu = np.zeros((3, *table))
        self._sections = [_sections(scan, len(organs)) for scan in scans]
        for row, scan in enumerate(scans):
            for column, organ in enumerate(organs):
                if organ in scan.references:
                    self._record(row, column, scan, scan.references[organ])
        self.present = ~np.isnan(self.walls[..., 0, 0])

    def _record(self, row: int, column: int, scan: LabelledScan, reference: Reference) -> None:
        self.box_trust[row, column] = TRUST[reference.box_by]
        self.mask_trust[row, column] = TRUST[reference.mask_by if reference.box else reference.box_by]
        if reference.box is not None:
            self.walls[row, column] = reference.box.walls - scan.hu.box.min
            self.cut[row, column] = np.isin(SIDES, reference.cut)
            inside = scan.hu.values[scan.labels == column + 1]
            self.mean_hu[row, column] = np.median(inside) if inside.size else 0

    def walls_between(self, scan: int, organ: int, bottom: float, top: float) -> np.ndarray | None:
        """The x and y walls (2, 2) of the part of an organ's mask between two heights, if there is one."""
        first, last = np.clip(np.array([bottom, top]) / self.spacings[scan, 2] + 0.5, 0, self.shapes[scan, 2])
        sections = self._sections[scan][organ, int(first) : int(last)]
        sections = sections[~np.isnan(sections[:, 0, 0])]
        return np.array([sections[:, 0].min(axis=0), sections[:, 1].max(axis=0)]) if len(sections) else None

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """Copy per-sample numbers to the device without waiting for it."""
        values = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else None)
        return torch.from_numpy(values).to(self.device, non_blocking=True)


def pools(
    dataset: Dataset, device: torch.device, rng: np.random.Generator, *, blur: float = 0
) -> Iterator[ScanPool]:
    """The pool for each training step."""
    while True:
        scans, voxels = [], 0
        for index in rng.permutation(len(dataset.cases)):
            scans.append(dataset.cases[index].load())
            voxels += scans[-1].labels.size
            if voxels > POOL_VOXELS:
                break
        holds_all = len(scans) == len(dataset.cases)
        scans += [phantom(dataset.organs, rng) for _ in range(round(len(scans) * PHANTOM_SHARE))]
        pool = ScanPool(scans, dataset.organs, device, blur=blur)
        scans.clear()
        yield from repeat(pool) if holds_all else repeat(pool, POOL_STEPS)


def unpacked(voxels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """HU, label and halo."""
    return (voxels & 0xFFF) - HU_OFFSET, (voxels >> 12) & 0xFF, voxels >> 20


def _sections(scan: LabelledScan, organs: int) -> np.ndarray:
    """(organs, slices, 2, 2): the x and y walls of each mask in each slice, or NaN."""
    walls = np.full((organs, scan.hu.shape[2], 2, 2), np.nan)
    for z in range(scan.hu.shape[2]):
        for organ, block in enumerate(ndimage.find_objects(scan.labels[..., z], organs)):
            if block is not None:
                walls[organ, z] = [[part.start for part in block], [part.stop for part in block]]
    return walls * scan.hu.spacing[:2]


def _packed(scan: LabelledScan, organs: tuple[str, ...], blur: float) -> np.ndarray:
    hu = scan.hu.values
    if blur:  # sampling points from this is like averaging over voxels `blur` millimetres wide
        sigma = np.sqrt(np.maximum((blur / scan.hu.spacing) ** 2 - 2, 0) / 12)
        hu = ndimage.gaussian_filter(hu.astype(np.float32), sigma, truncate=2.5)
    removable = np.array(
        [0] + [label * structure(name).removable for label, name in enumerate(organs, 1)], np.uint8
    )
    halo = np.where(scan.labels, scan.labels, ndimage.maximum_filter(removable[scan.labels], 3))
    return (
        (hu.astype(np.int32) + HU_OFFSET) | scan.labels.astype(np.int32) << 12 | halo.astype(np.int32) << 20
    )
