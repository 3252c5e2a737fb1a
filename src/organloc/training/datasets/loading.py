"""Reading one case: its working image, its labels on the same grid, and its boxes at full resolution."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from organloc.core.errors import InputError
from organloc.core.geometry import OUTWARD, SIDES, Box, VoxelGrid
from organloc.core.volume import Volume
from organloc.export.cropping import on_grid
from organloc.reading import open_volume
from organloc.reading.working_image import working_image, working_labels
from organloc.training.datasets.case import LabelledScan, Reference
from organloc.training.datasets.listing import Entry, Label

NESTED_SHARE = 0.5  # of a mask, that must lie in another for it to be a part of that
AT_EDGE = 0.5  # voxels between a stated wall and the edge of the scan


def load_entry(entry: Entry, organs: Sequence[str]) -> LabelledScan:
    volume = open_volume(entry.image)
    hu = working_image(volume, keep_padding=True).hu
    labels = {name: entry.labels[name] for name in organs if name in entry.labels}
    masks = _read_masks(labels, volume)
    references = {}
    for name, label in labels.items():
        mask_by = label.mask_by if label.masks else None
        if label.box_is_stated:
            box, cut = _stated(label, volume.grid, f"{entry.id}: the box of {name}")
            mask_by = None if box and name not in masks else mask_by
        else:
            box, cut = _measured(masks[name].ends, volume.grid) if name in masks else (None, ())
        references[name] = Reference(box, label.box_by, mask_by, cut)
    painted, nested = _painted({organs.index(name): mask for name, mask in masks.items()}, volume.grid)
    values = working_labels(painted).values if masks else np.zeros(hu.shape, np.uint8)
    return LabelledScan(hu, values, references, nested)


class _Mask(NamedTuple):
    """A mask within its bounds on the image's grid, a bit a voxel."""

    block: tuple[slice, ...]
    bits: np.ndarray
    size: int
    ends: np.ndarray  # voxels (n, 3) that span it

    def unpacked(self) -> np.ndarray:
        return np.unpackbits(self.bits, axis=0, count=self.block[0].stop - self.block[0].start).view(bool)


def _read_masks(labels: Mapping[str, Label], image: Volume) -> dict[str, _Mask]:
    """Those that are not empty. Each file is read once."""
    files: dict[Path, dict[str, list[int | None]]] = defaultdict(lambda: defaultdict(list))
    for name, label in labels.items():
        for mask in label.masks:
            files[mask.path][name].append(mask.value)
    pieces: dict[str, list[tuple[tuple[slice, ...], np.ndarray]]] = defaultdict(list)
    for path, values in files.items():
        voxels = on_grid(open_volume(path), image.grid).voxels
        voxels = np.rint(voxels).astype(np.int32) if voxels.dtype.kind in "fb" else voxels
        if any(None in own for own in values.values()):
            voxels = (voxels > 0).view(np.uint8)
        largest = max(value or 1 for own in values.values() for value in own)
        blocks = ndimage.find_objects(voxels.T, largest)  # along the memory of most files
        for name, own in values.items():
            for value in (1 if value is None else value for value in own):
                if block := value > 0 and blocks[value - 1]:
                    pieces[name].append((block[::-1], voxels[block[::-1]] == value))
    return {name: _joined(own) for name, own in pieces.items()}


def _joined(pieces: list[tuple[tuple[slice, ...], np.ndarray]]) -> _Mask:
    start = np.min([[part.start for part in block] for block, _ in pieces], axis=0)
    stop = np.max([[part.stop for part in block] for block, _ in pieces], axis=0)
    mask = np.zeros(stop - start, bool, order="F")
    for block, inside in pieces:
        mask[
            tuple(slice(part.start - low, part.stop - low) for part, low in zip(block, start, strict=True))
        ] |= inside
    rows = np.nonzero(mask.any(axis=0))
    ends = [
        np.column_stack([i, *rows])
        for i in (mask.argmax(axis=0)[rows], len(mask) - 1 - mask[::-1].argmax(axis=0)[rows])
    ]
    return _Mask(
        tuple(map(slice, start, stop)),
        np.packbits(mask, axis=0),
        int(mask.sum()),
        np.concatenate(ends) + start,
    )


def _painted(masks: Mapping[int, _Mask], grid: VoxelGrid) -> tuple[Volume, tuple[tuple[int, int], ...]]:
    """One label map, with the smaller masks over the larger, and which of them lie inside which."""
    voxels = np.zeros(grid.shape, np.uint8, order="F")
    nested: list[tuple[int, int]] = []
    for organ, mask in sorted(masks.items(), key=lambda item: -item[1].size):
        inside = mask.unpacked()
        beneath = np.bincount(voxels[mask.block][inside], minlength=2)[1:]
        if beneath.max() > NESTED_SHARE * mask.size:
            whole = int(beneath.argmax())
            nested += [(organ, whole), *((organ, outer) for inner, outer in nested if inner == whole)]
        voxels[mask.block][inside] = organ + 1
    return Volume(voxels, grid), tuple(nested)


def _measured(voxels: np.ndarray, grid: VoxelGrid) -> tuple[Box, tuple[str, ...]]:
    steps = grid.affine[:3, :3]
    box = Box.around(grid.index_to_world(voxels)).grown(np.abs(steps).sum(axis=1) / 2)
    at_face = np.array([voxels.min(axis=0) == 0, voxels.max(axis=0) == np.subtract(grid.shape, 1)])
    cut = np.zeros((2, 3), bool)
    for end, axis in np.argwhere(at_face):
        outward = OUTWARD[end] * steps[:, axis]
        world = np.abs(outward).argmax()
        cut[int(outward[world] > 0), world] = True
    return box, _sides(cut)


def _stated(label: Label, grid: VoxelGrid, subject: str) -> tuple[Box | None, tuple[str, ...]]:
    if label.box is None:
        return None, ()
    inside = label.box.intersection(grid.box)
    if inside is None:
        raise InputError(
            f"{subject}, {label.box.to_dict()}, lies outside the scan, {grid.box.to_dict()}. Boxes are in "
            "LPS millimetres, not RAS and not voxels."
        )
    if label.cut is not None:
        return label.box, label.cut
    reach = AT_EDGE * np.abs(grid.affine[:3, :3]).max(axis=1)
    return inside, _sides(np.abs(inside.walls - grid.box.walls) <= reach + 1e-3)


def _sides(cut: np.ndarray) -> tuple[str, ...]:
    return tuple(np.array(SIDES)[cut].tolist())
