"""Confidence maps: an organ's probabilistic atlas, fitted into each voted box and summed.

An atlas is a float32 array that fills the organ's box, whatever its size. ``boxes`` are votes of shape
(n, 2, 3) in mm, and ``confidences`` their weights. Maps are scaled to a maximum of 1.
"""

import numpy as np

from organloc.core.compiled import kernel
from organloc.core.geometry import Box
from organloc.core.raster import Raster

MAP_SPACING = 5.0  # mm
SIZE_LEVELS = 3  # per axis


def exact_map(
    atlas: np.ndarray, boxes: np.ndarray, confidences: np.ndarray, *, spacing: float = MAP_SPACING
) -> Raster:
    """The paper's Algorithm 1: resize the atlas anew for every vote."""
    canvas = _canvas(boxes, spacing)
    for walls, confidence in zip((boxes - canvas.box.min) / spacing, confidences, strict=True):
        start, stop = np.floor(walls[0]).astype(int), np.ceil(walls[1]).astype(int)
        stamp = _resize(atlas, walls[0] - start, walls[1] - walls[0], stop - start)
        canvas.values[tuple(map(slice, start, stop))] += confidence * stamp
    return _normalised(canvas)


def fast_map(
    atlas: np.ndarray, boxes: np.ndarray, confidences: np.ndarray, *, spacing: float = MAP_SPACING
) -> Raster:
    """The paper's Algorithm 2: group the votes by size, and convolve each group's centres with the atlas.

    The centres fill few voxels, so the convolution is a sum over those and needs no Fourier transform.
    """
    sizes, centres = boxes[:, 1] - boxes[:, 0], boxes.mean(axis=1)
    levels = np.minimum(
        (sizes - sizes.min(axis=0)) / (np.ptp(sizes, axis=0) + 1e-6) * SIZE_LEVELS, SIZE_LEVELS - 1
    )
    _, groups = np.unique(np.ravel_multi_index(levels.astype(int).T, [SIZE_LEVELS] * 3), return_inverse=True)
    members = (groups == np.arange(groups.max() + 1)[:, None]) * confidences
    group_sizes = members @ sizes / members.sum(axis=1, keepdims=True)

    half = group_sizes[groups] / 2
    canvas = _canvas(np.stack([centres - half, centres + half], axis=1), spacing)
    shapes = np.ceil(group_sizes / spacing).astype(np.int64)
    starts = np.round((centres - canvas.box.min) / spacing - shapes[groups] / 2).astype(np.int64)
    cells, merged = np.unique(
        groups * canvas.values.size + np.ravel_multi_index(starts.T, canvas.shape), return_inverse=True
    )
    weights = np.bincount(merged, confidences).astype(np.float32)
    _convolve(
        canvas.values, atlas, group_sizes / spacing, shapes, *np.divmod(cells, canvas.values.size), weights
    )
    return _normalised(canvas)


def _canvas(boxes: np.ndarray, spacing: float) -> Raster:
    """Zeros that cover the boxes with a voxel to spare."""
    start = boxes[:, 0].min(axis=0) - spacing
    shape = np.ceil((boxes[:, 1].max(axis=0) - start) / spacing).astype(int) + 1
    return Raster(np.zeros(shape, np.float32), Box.from_walls([start, start + shape * spacing]))


def _normalised(canvas: Raster) -> Raster:
    return Raster(canvas.values / max(canvas.values.max(), np.finfo(np.float32).tiny), canvas.box)


@kernel(fastmath=True)
def _convolve(
    canvas: np.ndarray,
    atlas: np.ndarray,
    sizes: np.ndarray,
    shapes: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add the atlas, at the size of each group (sorted), at flat indices ``starts`` of the canvas."""
    _, rows, columns = canvas.shape
    flat = canvas.ravel()
    for vote, group in enumerate(groups):
        nx, ny, nz = shapes[group]
        if vote == 0 or group != groups[vote - 1]:
            # With rows as long as the canvas's, each plane of the stamp is one run of memory.
            padded = np.zeros((nx, ny, columns), np.float32)
            padded[:, :, :nz] = _resize(
                atlas, (shapes[group] - sizes[group]) / 2, sizes[group], shapes[group]
            )
            stamp = padded.reshape(nx, -1)
        weight = weights[vote]
        for x in range(nx):
            target, source = flat[starts[vote] + x * rows * columns :], stamp[x]
            for index in range((ny - 1) * columns + nz):
                target[index] += weight * source[index]


@kernel(fastmath=True)
def _resize(atlas: np.ndarray, start: np.ndarray, size: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """An array of ``shape`` in which the atlas fills ``size`` voxels from ``start``, both fractional."""
    values = atlas
    for axis in range(3):  # each turn resamples the first axis, and moves it to the end
        count, rows, columns = values.shape
        source = values.reshape(count, -1)
        resized = np.empty((shape[axis], rows * columns), np.float32)
        for index in range(shape[axis]):
            covered = max(min(index + 1, start[axis] + size[axis]) - max(index, start[axis]), 0.0)
            place = min(max((index + 0.5 - start[axis]) / size[axis] * count - 0.5, 0.0), count - 1.0)
            below = min(int(place), count - 2)
            low, high = np.float32(covered * (below + 1 - place)), np.float32(covered * (place - below))
            for column in range(rows * columns):
                resized[index, column] = low * source[below, column] + high * source[below + 1, column]
        values = np.ascontiguousarray(resized.T).reshape(rows, columns, shape[axis])
    return values
