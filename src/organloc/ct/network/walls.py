"""Reading a box, to a fraction of a voxel, off a network's logits."""

from dataclasses import dataclass

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.numbers import sigmoid
from organloc.core.raster import Raster

BORDER = 2  # voxels at the edge of a map, where a network is short of context
FAINTEST_TRACE = -5.0  # the global logit under which a structure is not looked for
STRONGEST_EVIDENCE = 8.0  # logits beyond this say no more


@dataclass(frozen=True, eq=False)
class Blob:
    """The main blob of a map. Stray specks are no part of it."""

    box: Box  # may reach past the edge of the scan
    spread: np.ndarray  # (2, 3): the millimetres over which the map fades at each wall
    peak: float  # the highest logit within the scan
    fills_view: bool  # it reaches the border of the map, and so may go on beyond it


def main_blob(logits: Raster, scan: Box, *, least_share: float = 1.0) -> Blob:
    """The heaviest blob of ``logits`` within ``scan``, joined by those with ``least_share`` of its weight."""
    in_scan = _slices_within(logits, scan)
    peak = logits.values[in_scan].max()
    level = min(0.5, float(sigmoid(peak)) / 2)
    above = logits.values >= min(np.log((level + 1e-9) / (1 - level)), peak)
    block = _heaviest_block(above.view(np.uint8), in_scan, least_share)

    walls, spread, fills_view = np.empty((2, 3)), np.empty((2, 3)), False
    for axis, run in enumerate(block):
        column = logits.values[(*block[:axis], slice(None), *block[axis + 1 :])]
        profile = sigmoid(column.max(axis=_others(axis)))
        for side, (last, step) in enumerate(((run.start, -1), (run.stop - 1, 1))):
            reach, spread[side, axis] = _fading(
                profile[::step], last if side else len(profile) - 1 - last, level
            )
            walls[side, axis] = last + 0.5 + step * reach
            in_the_scan = in_scan[axis].start <= last < in_scan[axis].stop
            fills_view |= in_the_scan and not BORDER <= last < len(profile) - BORDER
    box = Box.from_walls(logits.box.min + walls * logits.spacing)
    return Blob(box, spread * logits.spacing, float(peak), fills_view)


def confidence_map(logits: Raster, blob: Blob, scan: Box) -> Raster:
    found = logits.cropped(clipped(blob.box.grown(2 * logits.spacing), scan))
    return Raster(sigmoid(found.values), found.box)


def evidence(proposal: Blob, blob: Blob, typical_size: np.ndarray, scan: Box) -> np.ndarray:
    """Both steps' peaks; and whether the blob is small, which only the edge of the scan excuses."""
    peaks = np.clip([proposal.peak, blob.peak], -STRONGEST_EVIDENCE, STRONGEST_EVIDENCE)
    at_edge = (OUTWARD * (scan.walls - blob.box.walls) < 0).any()
    smallness = np.clip(np.log(typical_size.prod() / (blob.box.size.prod() + 1)) - 1, 0, 4)
    return np.array([*peaks, at_edge, smallness * (not at_edge)])


def clipped(box: Box, scan: Box) -> Box:
    return Box.from_walls(np.clip(box.walls, scan.min, scan.max))


def _slices_within(raster: Raster, box: Box) -> tuple[slice, ...]:
    """The voxels centred within ``box``."""
    return raster.slices_of(box.grown(-np.minimum(raster.spacing, box.size * 0.99) / 2))


def _others(axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(3) if other != axis)


def _heaviest_block(above: np.ndarray, within: tuple[slice, ...], least_share: float) -> tuple[slice, ...]:
    """Narrow ``within`` until no empty plane parts it. Much quicker than labelling components."""
    block = list(within)
    while True:
        part = above[tuple(block)]
        across = part.sum(axis=0, dtype=np.uint16)
        counts = (
            np.array([np.count_nonzero(plane) for plane in part]),
            across.sum(axis=1),
            across.sum(axis=0),
        )
        for axis in (2, 0, 1):
            filled = np.flatnonzero(counts[axis])
            runs = np.split(filled, np.flatnonzero(filled[1:] - filled[:-1] > 1) + 1)
            weights = np.array([counts[axis][run].sum() for run in runs])
            kept = np.flatnonzero(weights >= least_share * weights.max())[: None if least_share < 1 else 1]
            block[axis] = slice(*(block[axis].start + np.array([runs[kept[0]][0], runs[kept[-1]][-1] + 1])))
            if kept[-1] - kept[0] + 1 < len(runs):
                break
        else:
            return tuple(block)


def _fading(profile: np.ndarray, last: int, level: float) -> tuple[float, float]:
    """How many voxels past ``last`` the profile falls to ``level``, and over how many it fades."""
    beyond = np.append(profile[last:], 0)
    under = max(int(np.argmax(beyond < level)), 1)
    high, low = beyond[under - 1], beyond[under]
    reach = under - 1 + np.clip((high - level) / max(high - low, 1e-9), 0, 1)
    near = profile[max(last - 4, 0) : last + 8]
    return float(reach), float((4 * near * (1 - near)).sum())
