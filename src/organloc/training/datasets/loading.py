"""Reading one case: its working image, its labels on the same grid, and its boxes at full resolution."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from organloc.errors import InputError
from organloc.geometry import OUTWARD, SIDES, Box, VoxelGrid
from organloc.reading import open_volume
from organloc.reading.slabs import for_each_slab, slices_per_slab
from organloc.reading.volume import Volume
from organloc.reading.working_image import working_image, working_labels
from organloc.training.datasets.case import LabelledScan, Reference
from organloc.training.datasets.listing import Entry, Label

SAME_GRID = 0.5  # mm between the walls of an image and of its labels
AT_EDGE = 0.5  # voxels between a stated wall and the edge of the scan


def load_entry(entry: Entry, organs: Sequence[str]) -> LabelledScan:
    volume = open_volume(entry.image)
    hu = working_image(volume).hu
    labels = {name: entry.labels[name] for name in organs if name in entry.labels}
    label_map, outlines = _read_masks(labels, organs, volume)
    references = {}
    for name, label in labels.items():
        mask_by = label.mask_by if label.masks else None
        if label.box_is_stated:
            box, cut = _stated(label, volume.grid, f"{entry.id}: the box of {name}")
            mask_by = None if box and name not in outlines else mask_by
        elif label_map and name in outlines:
            box, cut = _measured(outlines[name], label_map.grid)
        else:
            box, cut = None, ()
        references[name] = Reference(box, label.box_by, mask_by, cut)
    values = working_labels(label_map).values if label_map else np.zeros(hu.shape, np.uint8)
    if values.shape != hu.shape:
        raise InputError(f"The labels of {entry.id} are not on the grid of {entry.image}.")
    return LabelledScan(hu, values, references)


def _read_masks(
    labels: Mapping[str, Label], organs: Sequence[str], image: Volume
) -> tuple[Volume | None, dict[str, np.ndarray]]:
    """All masks as one label map, and for each organ that is there, voxels (n, 3) that span it."""
    files: dict[Path, dict[str, list[int | None]]] = defaultdict(lambda: defaultdict(list))
    # An organ is painted before its parts, so that they stay visible.
    for name, label in sorted(labels.items(), key=lambda item: -len(item[1].masks)):
        for mask in label.masks:
            files[mask.path][name].append(mask.value)
    merged = None
    outlines: dict[str, list[np.ndarray]] = defaultdict(list)
    for path, values in files.items():
        volume = open_volume(path)
        merged = merged or Volume(np.zeros(volume.grid.shape, np.uint8, order="F"), volume.grid)
        _check_grid(volume, image, merged.grid)
        for name, ends in _paint(volume, values, organs, merged.voxels.T):
            outlines[name].append(ends)
    return merged, {name: np.concatenate(ends) for name, ends in outlines.items()}


def _paint(
    volume: Volume, values: Mapping[str, list[int | None]], organs: Sequence[str], stack: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """Paint organs into ``stack[k, j, i]``. Returns the (i, j, k) of both ends of each of their rows."""
    slabs, outlines = volume.nearest_slabs(), []
    stack = stack.T.transpose(slabs.axes)
    step = slices_per_slab(slabs, volume.grid.shape)

    def paint(number: int, slab: np.ndarray) -> None:
        slices, rows = np.nonzero(slab.any(axis=2))  # most rows are empty
        lines, slices = slab[slices, rows], slices + number * step
        lines = np.rint(lines) if lines.dtype.kind == "f" else lines
        for name, own in values.items():
            inside = np.logical_or.reduce([lines > 0 if value is None else lines == value for value in own])
            hit = np.flatnonzero(inside.any(axis=1))
            if len(hit):
                inside, where = inside[hit], (slices[hit], rows[hit])
                stack[where] = np.where(inside, np.uint8(organs.index(name) + 1), stack[where])
                for end in (inside.argmax(axis=1), inside.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)):
                    outlines.append((name, np.column_stack([*where, end])[:, np.argsort(slabs.axes)]))

    for_each_slab(paint, slabs, np.split(np.arange(len(stack)), range(step, len(stack), step)))
    return outlines


def _check_grid(labels: Volume, image: Volume, first: VoxelGrid) -> None:
    """Labels may order or flip their axes otherwise than the image, but not otherwise than each other."""
    grid = labels.grid
    apart = np.abs(grid.box.walls - image.grid.box.walls).max()
    if sorted(grid.shape) != sorted(image.grid.shape) or apart > SAME_GRID:
        raise InputError(
            f"{labels.name} is not on the grid of {image.name}: their shapes are {grid.shape} and "
            f"{image.grid.shape}, and their edges up to {apart:.1f} mm apart. Resample the labels to it."
        )
    if grid.shape != first.shape or not np.allclose(grid.affine, first.affine, atol=0.05):
        raise InputError(f"{labels.name} orders its axes otherwise than the other masks of {image.name}.")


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
