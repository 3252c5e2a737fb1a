"""Gentle AdaBoost with stumps, and the cascade that is built from it."""

from collections.abc import Iterator

import numpy as np

from organloc.core.compiled import kernel
from organloc.scout.appearance import BANDS
from organloc.scout.detectors.cascade import Cascade
from organloc.scout.detectors.haar import IntegralImages
from organloc.training.scout.detectors.features import random_features

STAGE_DETECTION = 0.997
STAGE_FALSE_POSITIVES = 0.5
MOST_STAGES = 15

FEWEST_STUMPS, MOST_STUMPS = 16, 100  # in a stage
STAGE_FEATURES = 600  # drawn anew for each stage
STUMP_FEATURES = 150  # of those, tried for each stump
STAGE_NEGATIVES = 2500
SHRINKAGE = 0.4
WORST_MARGIN = 3.0  # a sample's weight grows no further, so that a misplaced landmark cannot take over
BINS = 32
BIN_RANGE = 2.5  # standard deviations to each side


def gentle_boost(
    responses: np.ndarray, positive: np.ndarray, scores: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[int, np.float32, np.ndarray]]:
    """Yield stumps (feature, split, two votes) for ever, adding the votes of each to ``scores``.

    Each is the weighted least-squares fit to the labels ±1 among some columns of ``responses``.
    """
    sample = responses[:: max(1, len(responses) // 256)]
    width = np.maximum(sample.std(axis=0), 1e-6) * np.float32(2 * BIN_RANGE / BINS)
    lowest = sample.mean(axis=0) - width * (BINS // 2)
    cells = _cells(responses, lowest, width, positive)
    labels = np.where(positive, 1, -1).astype(np.float32)
    # Earlier stages have raised every score that is left, so the weights are measured from the middle.
    middle = (np.median(scores[positive]) + np.median(scores[~positive])) / 2
    while True:
        weights = np.exp(np.minimum(-labels * (scores - middle), WORST_MARGIN))
        weights /= np.where(positive, weights @ positive, weights @ ~positive)
        tried = random.permutation(len(cells))[:STUMP_FEATURES]
        feature, edge, below, above = _best_stump(cells, tried, weights)
        split = np.float32(lowest[feature] + edge * width[feature])
        votes = np.array([below, above], np.float32) * np.float32(SHRINKAGE)
        scores += np.where(responses[:, feature] >= split, votes[1], votes[0])
        yield feature, split, votes


def train_stage(
    images: IntegralImages,
    windows: np.ndarray,
    positive: np.ndarray,
    scores: np.ndarray,
    random: np.random.Generator,
) -> Cascade:
    """Add stumps until a floor that keeps 99.7% of the positives lets at most half of the negatives by."""
    features = random_features(STAGE_FEATURES, len(BANDS), random)
    stumps = []
    for stump in gentle_boost(images.responses(windows, features), positive, scores, random):
        stumps.append(stump)
        if len(stumps) >= FEWEST_STUMPS:
            lost = int((1 - STAGE_DETECTION) * positive.sum())
            floor = np.partition(scores[positive], lost)[lost] - 1e-3
            if (scores[~positive] >= floor).mean() <= STAGE_FALSE_POSITIVES or len(stumps) == MOST_STUMPS:
                break
    chosen, splits, votes = map(np.array, zip(*stumps, strict=True))
    floors = np.append(np.full(len(stumps) - 1, -np.inf), floor).astype(np.float32)
    return Cascade(features[chosen], splits, votes, floors)


def train_cascade(
    images: IntegralImages,
    positives: np.ndarray,
    negatives: np.ndarray,
    *,
    false_positives: float,
    random: np.random.Generator,
) -> Cascade:
    """Add stages until only the share ``false_positives`` of the ``negatives`` (windows) gets through.

    Each stage draws its negatives anew from those that all earlier stages accept.
    """
    enough = false_positives * len(negatives)
    positive_scores, negative_scores = np.zeros(len(positives)), np.zeros(len(negatives))
    stages: list[Cascade] = []
    while len(stages) < MOST_STAGES and len(negatives) > enough:
        mined = np.sort(random.choice(len(negatives), min(len(negatives), STAGE_NEGATIVES), replace=False))
        windows = np.concatenate([positives, negatives[mined]])
        scores = np.concatenate([positive_scores, negative_scores[mined]]).astype(np.float32)
        stage = train_stage(images, windows, np.arange(len(windows)) < len(positives), scores, random)
        stages.append(stage)
        positives, positive_scores = _accepted(stage, images, positives, positive_scores)
        negatives, negative_scores = _accepted(stage, images, negatives, negative_scores)
    return Cascade.joined(stages)


def _accepted(
    stage: Cascade, images: IntegralImages, windows: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    scores = stage.scores(images, windows, scores)
    kept = np.flatnonzero(scores > -np.inf)
    return windows[kept], scores[kept]


@kernel(fastmath=True)
def _cells(responses: np.ndarray, lowest: np.ndarray, width: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """(features, samples): where each response counts in a histogram of the negatives, then the positives."""
    cells = np.empty(responses.shape, np.uint8)
    per_width = np.float32(1) / width
    for sample in range(len(responses)):
        for feature in range(len(lowest)):
            steps = (responses[sample, feature] - lowest[feature]) * per_width[feature]
            cell = np.int32(min(max(steps, np.float32(0)), np.float32(BINS - 1)))
            cells[sample, feature] = cell + BINS * positive[sample]
    return np.ascontiguousarray(cells.T)


@kernel()
def _best_stump(cells: np.ndarray, tried: np.ndarray, weights: np.ndarray) -> tuple[int, int, float, float]:
    """The feature and bin edge with the least weighted squared error, and the mean label on each side."""
    best_gain, best = -1.0, (0, 0, 0.0, 0.0)
    for feature in tried:
        histogram = np.zeros(2 * BINS, np.float32)
        for sample in range(len(weights)):
            histogram[cells[feature, sample]] += weights[sample]
        weight, label = histogram.sum(), histogram[BINS:].sum() - histogram[:BINS].sum()
        weight_below = label_below = 0.0
        for edge in range(1, BINS):
            weight_below += histogram[BINS + edge - 1] + histogram[edge - 1]
            label_below += histogram[BINS + edge - 1] - histogram[edge - 1]
            below = label_below / (weight_below + 1e-4)
            above = (label - label_below) / (weight - weight_below + 1e-4)
            gain = below * label_below + above * (label - label_below)
            if gain > best_gain:
                best_gain, best = gain, (feature, edge, below, above)
    return best
