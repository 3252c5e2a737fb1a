"""Choosing among an organ's atlases.

They are stacked along the first axis: the mean of all its masks, then the mean of each kind of shape.
"""

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.forest.voters import is_within, within
from organloc.ct.forest.votes import FEWEST_VOTES, Tally

ATLAS_STEPS = 255  # in a model file
ATLAS_BODY = 0.3  # the level of an atlas that outlines the organ
CHOOSINESS = 15.0  # a correlation higher by 1 / this makes an atlas weigh e times as much


def fitting_atlas(atlases: np.ndarray, votes: Tally) -> np.ndarray:
    """A blend of the kinds of shape, led by those that match where the voters believe the organ to be."""
    in_box = is_within(votes.box, votes.points)
    if in_box.sum() < FEWEST_VOTES:
        return atlases[0]
    points, kinds = votes.points[in_box], atlases[1:]
    rows = np.array([votes.inside[in_box], *(Raster(kind, votes.box).values_at(points) for kind in kinds)])
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
    weights = np.exp(CHOOSINESS * rows[1:] @ rows[0])
    return np.average(kinds, axis=0, weights=weights).astype(np.float32)


def visible_part(box: Box, atlas: np.ndarray, scan: Box) -> Box:
    """The forests find the whole organ's box. The part that a scan shows is narrower, as the atlas tells."""
    is_cut = np.array([box.walls[0] < scan.min, box.walls[1] > scan.max])
    if not is_cut.any():
        return box
    body = box.min + (np.argwhere(atlas >= ATLAS_BODY * atlas.max()) + 0.5) * box.size / atlas.shape
    shown = within(scan, body)
    if not len(shown):
        return box
    narrowing = Box.around(shown).walls - Box.around(body).walls
    return Box.from_walls(box.walls + np.where(is_cut, 0, narrowing))
