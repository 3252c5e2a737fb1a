"""Placing vertebrae along z: where the votes gather, and about as far apart as their levels usually are."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from organloc.core.geometry import Box
from organloc.core.numbers import softmax
from organloc.ct.network.levels import LEAST_CHANCE, PITCHES

SMOOTHING = 2.5  # mm
NEIGHBOURHOOD, EDGE = 25, 8.0  # mm to each side; mm from the edge of the scan
FAINTEST_END, FAINTEST_AT_EDGE = 0.15, 0.04  # of the highest peak, for one that ends the row
LEAST_DENSITY = 0.03  # of the neighbourhood's: a vertebra that got no votes is unlikely, not impossible
DENSITY_WEIGHT, LEVEL_WEIGHT = 1.5, 0.5
PITCH_DEVIATION = 0.13  # of the logarithm of the distance between two centres
STEPS = np.arange(7, 56)  # mm between two centres
EXTRA_COST = 2.0


def centres_along(z: np.ndarray, weights: np.ndarray, level_logits: np.ndarray, scan: Box) -> np.ndarray:
    """The z of each body's centre, from the top down. The first three arguments have a row for each vote."""
    reach = round(4 * SMOOTHING)
    top = z.max() + reach
    bins = np.rint(top - z).astype(int)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / SMOOTHING) ** 2)
    density, *sums = (
        np.convolve(np.bincount(bins, each, bins.max() + reach + 1), kernel, "same") + 1e-9
        for each in (weights, *(level_logits.T * weights))
    )
    levels = np.log(softmax(np.array(sums).T / density[:, None]) + LEAST_CHANCE)
    density /= (np.exp(levels) @ PITCHES) ** 2  # a lumbar vertebra has many more voters than one of the neck
    places = top - np.arange(len(density))
    highest = sliding_window_view(np.pad(density, NEIGHBOURHOOD), 2 * NEIGHBOURHOOD + 1).max(axis=1)
    at_edge = (places < scan.min[2] + EDGE) | (places > scan.max[2] - EDGE)
    is_peak = (density >= np.roll(density, 1)) & (density >= np.roll(density, -1))
    peaks = np.flatnonzero(
        is_peak & (density >= np.where(at_edge, FAINTEST_AT_EDGE, FAINTEST_END) * density.max())
    )
    scores = DENSITY_WEIGHT * np.log(density / highest + LEAST_DENSITY)[:, None] + LEVEL_WEIGHT * levels

    clear = peaks[density[peaks] > highest[peaks] / 3]
    ratios = np.diff(clear) / PITCHES[levels[clear].argmax(axis=1)][1:]
    size = np.median([*ratios, 1, 1]).clip(0.7, 1.3)
    return places[_best_row(scores, peaks[0], peaks[-1], size)]


def _best_row(scores: np.ndarray, first: int, last: int, size: float) -> list[int]:
    """Viterbi's algorithm over ``scores`` (places, levels), from about ``first`` to about ``last``."""
    slack, longest = round(SMOOTHING), STEPS[-1]
    costs = (np.log(STEPS[::-1] / (size * PITCHES[:, None])) / PITCH_DEVIATION) ** 2 / 2
    # One more stage than there are levels, for a spine with an extra vertebra.
    stages = [*scores.T, scores[:, -1] - EXTRA_COST]
    totals, origins = (
        np.full((len(stages) + 1, len(scores)), -np.inf),
        np.zeros((len(stages), len(scores)), int),
    )
    for stage, own in enumerate(stages):
        before = sliding_window_view(np.pad(totals[stage], (longest, 0), constant_values=-np.inf), len(STEPS))
        options = before[: len(own)] - costs[min(stage, len(costs) - 1)]
        origins[stage], reached = STEPS[::-1][options.argmax(axis=1)], options.max(axis=1)
        origins[stage, : first + slack][reached[: first + slack] < 0] = 0
        reached[: first + slack] = np.maximum(reached[: first + slack], 0)
        totals[stage + 1] = reached + own
    ends = totals[1:, last - slack :]
    if not np.isfinite(ends.max()):  # no spine is that long
        return [first]
    stage, place = np.add(np.unravel_index(ends.argmax(), ends.shape), (0, last - slack))
    row = [place]
    while origins[stage, row[-1]]:
        row.append(row[-1] - origins[stage, row[-1]])
        stage -= 1
    return row[::-1]
