"""The statistics of the landmarks' arrangement, from pairs in which any of them may be unknown."""

from collections.abc import Iterable

import numpy as np

from organloc.core.scout import View
from organloc.scout.consensus import ANYWHERE, LANDMARK_COUNT, VIEW_INDICES, translations

ROUNDS = 12
LEAST_VARIANCE = 1.0  # mm²: keeps the covariance invertible when there are fewer patients than coordinates
EXPLAINED = 0.995  # the share of the variance that a shape model keeps


def coordinates_of(views: Iterable[View]) -> np.ndarray:
    """Which of the 68 coordinates belong to ``views``."""
    chosen = np.zeros((LANDMARK_COUNT, 2), bool)
    for view in views:
        chosen[VIEW_INDICES[view]] = True
    return chosen.ravel()


def without_translation(chosen: np.ndarray) -> np.ndarray:
    """The projection (68, 68) that keeps the ``chosen`` coordinates and centres them."""
    moves = translations() * chosen[:, None]
    return np.diag(chosen.astype(float)) - moves @ np.linalg.pinv(moves)


def fit_moments(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean (34, 2) and covariance (68, 68) of centred ``points`` (pairs, 34, 2), and those completed.

    Expectation maximisation: each NaN is replaced by what the known landmarks of its pair imply.
    """
    shapes, moves = points.reshape(len(points), -1), translations()
    size = shapes.shape[1]
    centring = without_translation(np.ones(size, bool))
    patterns, pattern_of = np.unique(np.isnan(shapes), axis=0, return_inverse=True)
    mean, covariance = centring @ np.nanmean(shapes, axis=0), 30.0**2 * np.eye(size)
    completed = shapes.copy()
    for _ in range(ROUNDS):
        moving, doubt = covariance + ANYWHERE**2 * moves @ moves.T, np.zeros((size, size))
        for index, unknown in enumerate(patterns):
            rows, known = pattern_of.ravel() == index, ~unknown
            slopes = np.linalg.solve(moving[np.ix_(known, known)], moving[np.ix_(known, unknown)])
            completed[np.ix_(rows, unknown)] = (
                mean[unknown] + (shapes[np.ix_(rows, known)] - mean[known]) @ slopes
            )
            left = moving[np.ix_(unknown, unknown)] - moving[np.ix_(unknown, known)] @ slopes
            doubt[np.ix_(unknown, unknown)] += rows.mean() * left
        mean = centring @ completed.mean(axis=0)
        covariance = centring @ (np.cov(completed.T, bias=True) + doubt) @ centring + LEAST_VARIANCE * np.eye(
            size
        )
    return mean.reshape(-1, 2), covariance, completed.reshape(points.shape)


def shape_modes(covariance: np.ndarray, views: Iterable[View]) -> np.ndarray:
    """The principal components (modes, 68) of the landmarks of ``views``, largest first."""
    centring = without_translation(coordinates_of(views))
    variances, modes = np.linalg.eigh(centring @ covariance @ centring)
    kept = np.searchsorted(np.cumsum(variances[::-1]), EXPLAINED * variances.sum()) + 1
    return modes.T[::-1][:kept]
