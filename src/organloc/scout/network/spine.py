"""From the network's maps of the spine to each vertebra's shadow."""

from collections.abc import Iterator

import numpy as np

from organloc.core.numbers import sigmoid
from organloc.core.structures import VERTEBRA_NAMES
from organloc.scout.network.canvas import CELL, PIXEL, Canvas

SHORTEST_SPINE = 5  # rows
LEAST_SLOPE, USUAL_SLOPE = 0.1, 0.25  # levels to a row
PAST_THE_ENDS = 6.0  # rows over which the count goes on
SIDE_SPREAD = 4.0  # mm


def find_vertebrae(spine: np.ndarray, canvas: Canvas) -> Iterator[tuple[str, np.ndarray, np.ndarray, float]]:
    """The name, extent (2, 2), spreads (2, 2) and presence of each vertebra.

    ``spine`` holds for each cell the logit of lying in a vertebra's box; a count down the spine that passes
    n at the lower wall of vertebra n, from 0 for C1; the same for upper walls; and the log of their error.
    """
    chances = sigmoid(spine[0])
    covered = chances.max(axis=1) > 0.5
    runs = np.cumsum(~covered)
    rows = np.flatnonzero(covered & (runs == np.bincount(runs, covered).argmax()))
    if len(rows) < SHORTEST_SPINE:
        return
    weights = np.where(chances[rows] > 0.1, chances[rows], 0)
    *counts, log_error = (spine[1:, rows] * weights).sum(axis=2) / weights.sum(axis=1)
    widths, middles = weights.sum(axis=1), weights @ np.arange(weights.shape[1]) / weights.sum(axis=1)
    numbers = np.arange(len(VERTEBRA_NAMES))
    lower, upper = (_rows_at(numbers, count, rows) for count in counts)
    for name, bottom, top in zip(VERTEBRA_NAMES, lower, upper, strict=True):
        own = (rows >= top) & (rows <= bottom)
        if own.any():
            middle, half = np.median(middles[own]), np.median(widths[own]) / 2
            extent = canvas.position_of_cell(np.array([[middle - half, bottom], [middle + half, top]]))
            spread = np.exp(log_error[own].mean()) * CELL * PIXEL / USUAL_SLOPE
            yield name, extent, np.tile([SIDE_SPREAD, spread], (2, 1)), float(weights[own].max())


def _rows_at(numbers: np.ndarray, count: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Where ``count`` passes ``numbers``, once it is made to rise steadily. Past its reach, at its ends."""
    least = LEAST_SLOPE * rows
    rest = count - least
    count = least + (np.maximum.accumulate(rest) + np.minimum.accumulate(rest[::-1])[::-1]) / 2
    beyond = PAST_THE_ENDS * USUAL_SLOPE
    return np.interp(
        numbers,
        [count[0] - beyond, *count, count[-1] + beyond],
        [rows[0] - PAST_THE_ENDS, *rows, rows[-1] + PAST_THE_ENDS],
    )
