"""Which walls of a reference box are the organ's own, and a guess at the others.

Arrays of walls have the shape (cases, organs, 2, 3).
"""

import numpy as np

from organloc.core.geometry import OUTWARD, SIDES
from organloc.training.datasets.case import Reference

MOSTLY_SHOWN = 0.75  # of its usual length, from which a cut organ is taken to show its full width
NEIGHBOURHOOD = 80.0  # mm within which walls move together
ALIGNMENT_STEPS = 300


def cut_sides(reference: Reference) -> np.ndarray:
    return np.isin(SIDES, reference.cut)


def own_walls(walls: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Put NaN for the walls that the edge of a scan made: those on the edge, and the sides of a sliver."""
    sizes = np.diff(walls, axis=2)
    axis_is_cut = is_cut.any(axis=2, keepdims=True)
    usual = np.ma.median(np.ma.masked_where(axis_is_cut | np.isnan(sizes), sizes), axis=0).filled(0)
    is_short = axis_is_cut & (sizes < MOSTLY_SHOWN * usual)
    short_on_another_axis = is_short.sum(axis=3, keepdims=True) > is_short
    return np.where(is_cut | short_on_another_axis, np.nan, walls)


def mean_layout(walls: np.ndarray) -> np.ndarray:
    """The mean walls (organs, 2, 3), despite NaN, once each case is shifted onto the rest."""
    known = np.ma.masked_invalid(walls)
    layout = np.ma.zeros(walls.shape[1:])
    for _ in range(ALIGNMENT_STEPS):
        shifts = (known - layout).reshape(len(walls), -1, 3).mean(axis=1)
        layout = (known - shifts[:, None, None]).mean(axis=0)
    return layout.filled(np.nan)


def completed(own: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Fill the gaps in ``own`` from the mean layout, moved as the known walls nearby are.

    A guess never falls short of the part of the organ that was ``seen``. A case with no box stays NaN.
    """
    # A wall that no scan shows can only be put where the scans end.
    anchors = np.where(np.isnan(own).all(axis=0), seen, own)
    layout = mean_layout(anchors)
    centres = layout.mean(axis=1)
    distances = np.nan_to_num(np.linalg.norm(centres[:, None] - centres, axis=-1))
    closeness = 1 / (0.1 + (distances / NEIGHBOURHOOD) ** 2) ** 2
    moves = np.where(np.isnan(seen), np.nan, np.where(np.isnan(anchors), seen, anchors)) - layout
    weights = np.where(np.isnan(anchors), 1e-6, 1.0) * np.isfinite(moves)
    with np.errstate(invalid="ignore"):
        shifts = closeness @ np.nansum(weights * moves, axis=2) / (closeness @ weights.sum(axis=2))
    guesses = OUTWARD * np.fmax(OUTWARD * (layout + shifts[:, :, None]), OUTWARD * seen)
    return np.where(np.isnan(own), guesses, own)
