"""A first guess at how a body lies and how large it is, from a view that ignores the header's spacing."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations, product
from typing import Any

import numpy as np

from organloc.core.numbers import softmax
from organloc.core.raster import Raster
from organloc.ct.network.views import POSE_VOXELS, TRUNK, USUAL_EXTENT, tissue_threshold
from organloc.models import bundled_path, read_model
from organloc.models.runtime import open_session
from organloc.reading.intensities import AIR
from organloc.threads import thread_map

STRAY_TISSUE = 0.004  # the share of it, at each end of an axis, that the view leaves out
ROOM = np.array([0.06, 0.06, 0.0])  # round the tissue, as a share of its extent
AXIS_ORDERS = [
    np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)
]
FLIPS_ALONE = 8  # the first of those keep the order of the axes


@dataclass(frozen=True, eq=False)
class Pose:
    axes: np.ndarray  # (3, 3): the patient's left, back and top in the image, as rows; shorter where unsure
    # (3,): for each axis of the image, the millimetres in an average adult for each of its own.
    stretch: np.ndarray
    doubt: np.ndarray  # (3,): the expected error of the logarithm of that
    trunk: float  # the chance that it shows one


@cache
def pose_network() -> Any:
    return open_session(read_model(bundled_path("ct", "pose"), task="ct").arrays["graph"])


def guess_pose(image: Raster, *, looks: int = 1) -> Pose:
    """The mean answer for the first ``looks`` of ``AXIS_ORDERS``."""
    cube, extent = _cube(image)
    orders = np.array(AXIS_ORDERS[:looks])
    answers = np.concatenate(
        thread_map(
            lambda order: pose_network().run(None, {"hu": reordered(cube, order)[None].copy()})[0], orders
        )
    )
    axes = answers[:, :9].reshape(-1, 3, 3) @ orders
    sizes, doubts = (
        np.einsum("ni,nij->j", answers[:, at : at + 3], np.abs(orders)) / len(orders) for at in (9, 12)
    )
    chances = softmax(answers[:, 15:].mean(axis=0))
    return Pose(
        axes.mean(axis=0),
        USUAL_EXTENT * np.exp(sizes) / extent,
        np.exp(doubts),
        chances[TRUNK],
    )


def reordered(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``values`` [x, y, z] after ``matrix``, which has one entry in each row, has mapped their places."""
    order = np.abs(matrix).argmax(axis=1)
    return np.flip(values.transpose(order), tuple(np.flatnonzero(matrix[range(3), order] < 0)))


def _cube(image: Raster) -> tuple[np.ndarray, np.ndarray]:
    """The box round the tissue as a cube of HU, and its size in millimetres."""
    steps = np.maximum(np.array(image.shape) // POSE_VOXELS, 1)
    sparse = image.values[:: steps[0], :: steps[1], :: steps[2]]
    tissue = sparse > tissue_threshold(sparse[::2, ::2, ::2])
    ends = np.array([[0.0] * 3, image.shape])
    for axis in range(3) if tissue.any() else ():
        amounts = np.cumsum(tissue.sum(axis=tuple({0, 1, 2} - {axis})))
        first, last = np.searchsorted(amounts / amounts[-1], (STRAY_TISSUE, 1 - STRAY_TISSUE))
        ends[:, axis] = first * steps[axis], min((last + 1) * steps[axis], image.shape[axis])
    ends += np.array([[-1], [1]]) * ROOM * (ends[1] - ends[0])
    values = image.values
    for axis, (low, high) in enumerate(ends.T):  # the mean of two samples for each voxel along each axis
        indices = np.floor(np.linspace(low, high, 4 * POSE_VOXELS + 1)[1::2]).astype(int)
        values = values.take(indices, axis, mode="clip")
        values[(slice(None),) * axis + ((indices < 0) | (indices >= image.shape[axis]),)] = max(
            AIR, sparse.min()
        )
        values = (
            values.take(range(0, len(indices), 2), axis) + values.take(range(1, len(indices), 2), axis)
        ) // 2
    return values.astype(np.float32), (ends[1] - ends[0]) * image.spacing
