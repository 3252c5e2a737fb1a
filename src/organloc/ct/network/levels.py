"""Naming a row of vertebrae: every count along the spine is scored, also with one vertebra more or fewer."""

import numpy as np

from organloc.core.geometry import Box
from organloc.core.numbers import softmax
from organloc.core.structures import VERTEBRA_NAMES, structure

LEVELS = [structure(name).level for name in VERTEBRA_NAMES]
# The usual millimetres from the centre of the body above to each one's own.
PITCHES = np.array(
    [15, 15, 20, 16, 16, 15, 15, 16, 18, 20, 20, 21, 21, 22, 23, 24, 25, 27, 29, 31, 33, 35, 35, 33]
)
# How many more vertebrae a spine has than is usual, and how often.
VARIANTS = {0: 0.93, 1: 0.04, -1: 0.03}
FIRST_AMBIGUOUS = LEVELS.index("T11")  # from here down, such a spine counts differently from its two ends
LEAST_CHANCE = 0.002  # that a vertebra is of any level, whatever the network says
FULL_WEIGHT = 60.0  # of votes
INDEPENDENCE = 0.5  # n neighbours, which the network sees together, count as n to this power
ANCHOR_ROOM = 15.0  # mm of scan beyond a vertebra, to show the sacrum, the skull or a rib
STRETCH = 2.0  # vertebrae
# How far the network's own naming agrees with the count, and the factors on the confidence there.
SUPPORT = ((0.1, 0.7), (0.6, 1.0))
SUREST = {2: 0.99, 1: 0.97, 0: 0.8}  # by the number of anchors in view


def named(
    counts: np.ndarray, z: np.ndarray, logits: np.ndarray, weights: np.ndarray, scan: Box
) -> list[tuple[int | None, float]]:
    """For each vertebra, from the top down: its index in ``LEVELS``, if any, and the chance that it is right.

    ``counts`` are their places in the row. ``logits`` (vertebrae, levels) are the network's opinions, and
    ``weights`` how much of each it saw.
    """
    chances = softmax(logits) + LEAST_CHANCE
    weights = np.minimum(weights / FULL_WEIGHT, 1)
    weights /= max(weights.sum(), 1) ** (1 - INDEPENDENCE)

    namings, scores, extras = [], [], []
    for extra, share in VARIANTS.items():
        levels = np.arange(-counts[-1], len(LEVELS) + 1)[:, None] + counts
        from_below = np.where(levels >= FIRST_AMBIGUOUS, levels - extra, levels)
        likelihood = (_chance_of(chances, levels) + _chance_of(chances, from_below)) / 2
        likelihood[levels >= len(LEVELS) + extra] = LEAST_CHANCE
        namings.append(levels)
        scores.append(np.log(likelihood) @ weights + np.log(share))
        extras.append(np.full(len(levels), extra))
    levels, score, extra_of = map(np.concatenate, (namings, scores, extras))
    posterior = np.exp(score - score.max())
    best = levels[score.argmax()]
    # With six lumbar vertebrae, or four, even the right count has two names.
    agreement = (levels == best) * np.where((extra_of != 0)[:, None] & (best >= FIRST_AMBIGUOUS), 0.5, 1)
    confidences = posterior @ agreement / posterior.sum() * SUREST[_anchors(best, z, scan)]
    # Where the network names a stretch otherwise than the count does, one of them has slipped.
    near = np.exp(-(((counts[:, None] - counts) / STRETCH) ** 2)) * weights
    support = near @ (_chance_of(chances, best[None])[0] / chances.max(axis=1)) / near.sum(axis=1)
    confidences *= np.interp(support, *SUPPORT)
    return [
        (level if 0 <= level < len(LEVELS) else None, confidence)
        for level, confidence in zip(best.tolist(), confidences.tolist(), strict=True)
    ]


def _chance_of(chances: np.ndarray, levels: np.ndarray) -> np.ndarray:
    padded = np.pad(chances, ((0, 0), (1, 1)), constant_values=LEAST_CHANCE)
    return padded[np.arange(len(chances)), levels.clip(-1, len(LEVELS)) + 1]


def _anchors(levels: np.ndarray, z: np.ndarray, scan: Box) -> int:
    """How many ends the row can be counted from: the sacrum below, and C2 or the first rib above."""
    below = (levels >= LEVELS.index("L5")) & (z > scan.min[2] + ANCHOR_ROOM)
    above = (levels <= LEVELS.index("T1")) & (z < scan.max[2] - ANCHOR_ROOM / 2)
    return int(below.any()) + int(above.any())
