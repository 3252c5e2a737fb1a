"""A scan with slices missing: its parts are looked at one by one, and what they show is joined."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.raster import Raster
from organloc.ct.estimate import Estimate
from organloc.reading.working_image import WorkingImage

LONGEST_BRIDGED = 16.0  # mm; across a longer gap, interpolation makes up anatomy
MOST_PARTS = 12  # with more, the gaps are the way that the scan was made
TOUCHING = 3.0  # mm


def parts_of(working: WorkingImage) -> list[Raster]:
    long = [gap for gap in working.gaps if gap.size.min() > LONGEST_BRIDGED]
    if not 0 < len(long) < MOST_PARTS:
        return [working.hu]
    axis, image, parts = _axis_across(long[0], working.hu.box), working.hu, []
    edges = np.sort([*image.box.walls[:, axis], *(wall for gap in long for wall in gap.walls[:, axis])])
    for ends in edges.reshape(-1, 2):
        walls = image.box.walls
        walls[:, axis] = ends - OUTWARD[:, 0] * min(image.spacing[axis], np.ptp(ends) * 0.9) / 2
        parts.append(image.cropped(Box.from_walls(walls)))
    return parts


def joined(pieces: Sequence[Estimate]) -> Estimate:
    """One structure, from what several parts show of it."""
    if len(pieces) == 1:
        return pieces[0]
    outermost = (OUTWARD * np.array([piece.box.walls for piece in pieces])).argmax(axis=0)
    frame = Box.union(piece.confidence_map.box for piece in pieces)
    shape = np.ceil(frame.size / pieces[0].confidence_map.spacing)
    values = np.max([piece.confidence_map.resampled(frame, shape).values for piece in pieces], axis=0)
    return replace(
        max(pieces, key=lambda piece: piece.box.size.prod()),
        box=Box.union(piece.box for piece in pieces),
        global_box=Box.union(piece.global_box for piece in pieces),
        spread=np.choose(outermost, [piece.spread for piece in pieces]),
        confidence_map=Raster(values, frame),
    )


def meeting(box: Box, gaps: Sequence[Box], scan: Box) -> tuple[bool, np.ndarray]:
    """Whether a gap takes any of what lies in ``box``; and the walls (2, 3) at which that ends in one."""
    touched, cut = [gap for gap in gaps if gap.grown(TOUCHING).intersection(box)], np.zeros((2, 3), bool)
    for gap in touched:
        axis = _axis_across(gap, scan)
        cut[:, axis] |= np.abs(box.walls[:, axis] - gap.centre[axis]) < gap.size[axis] / 2 + TOUCHING
    return bool(touched), cut


def _axis_across(gap: Box, scan: Box) -> int:
    return int(np.argmin(gap.size / scan.size))
