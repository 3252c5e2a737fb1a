"""Joint consensus: keep the landmark candidates that agree with each other, and infer the rest.

Every pair of landmarks, from either view, votes for every other landmark through a linear-Gaussian model.
Landmarks are indexed across both views, AP first.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from organloc.core.scout import View
from organloc.scout.landmarks import NAMES

_AP_COUNT = len(NAMES["ap"])
LANDMARK_COUNT = _AP_COUNT + len(NAMES["lateral"])
VIEW_INDICES: dict[View, slice] = {"ap": slice(0, _AP_COUNT), "lateral": slice(_AP_COUNT, LANDMARK_COUNT)}

ANYWHERE = 1000.0  # mm: the spread of the patient's position, so large that position says nothing
CANDIDATE_ERROR = 5.0  # mm along each axis, of a true candidate
FALSE_SPREAD = 60.0  # mm: how widely false candidates scatter, which a vote has to beat
SPOILED_VOTES = 0.1  # the share of votes that say nothing, since a voter is false
LEAST_SUPPORT = 0.0  # log odds: a candidate stays if the votes favour it over chance
FEWEST_VOTERS = 3  # two to vote for the third
DETECTOR_WEIGHT = 0.25  # how much a detector's preference among its own candidates counts beside the votes


@dataclass(frozen=True, eq=False)
class Candidates:
    landmark: np.ndarray  # (n,) the index of the landmark that each might be
    position: np.ndarray  # (n, 2)
    weight: np.ndarray  # (n,) positive: the detector's belief in it

    @classmethod
    def joined(cls, parts: list[Candidates]) -> Candidates:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def __getitem__(self, which: np.ndarray) -> Candidates:
        return Candidates(self.landmark[which], self.position[which], self.weight[which])


def translations() -> np.ndarray:
    """(68, 3): how the coordinates of all landmarks move when the patient moves along x, y and z."""
    moves = np.zeros((LANDMARK_COUNT, 2, 3))
    moves[VIEW_INDICES["ap"], 0, 0] = moves[VIEW_INDICES["lateral"], 0, 1] = moves[:, 1, 2] = 1
    return moves.reshape(-1, 3)


class Consensus:
    """The votes of all pairs, from the landmarks' ``mean`` (34, 2) and ``covariance`` (68, 68).

    The least-squares regression of one landmark on a pair, and the covariance of its residuals, are
    functions of these two moments, so the 17,952 regressions need not be stored.
    """

    def __init__(self, mean: np.ndarray, covariance: np.ndarray) -> None:
        count, moves = LANDMARK_COUNT, translations()
        covariance = covariance + ANYWHERE**2 * moves @ moves.T
        noise = CANDIDATE_ERROR**2
        coordinates = np.arange(2 * count).reshape(count, 2)
        pair = np.concatenate(np.broadcast_arrays(coordinates[:, None], coordinates[None]), axis=-1)
        among = covariance[pair[..., :, None], pair[..., None, :]] + noise * np.eye(4)
        across = covariance[pair]  # (voter, voter, 4, all coordinates)
        slopes = np.linalg.solve(among, across).reshape(count, count, 4, count, 2)
        explained = np.einsum("abkti,abktj->abtij", slopes, across.reshape(slopes.shape))
        own = covariance[coordinates[:, :, None], coordinates[:, None, :]] + noise * np.eye(2)

        self.mean = mean
        # Both are indexed by voter, voter and target.
        self.slopes = slopes.transpose(0, 1, 3, 4, 2)  # (..., 2, 4)
        self.spread = own - explained  # (..., 2, 2)
        # Whitening a vote's error makes it a linear function of the three positions.
        whiten = np.linalg.inv(np.linalg.cholesky(self.spread))
        self._whitened = np.concatenate([-whiten @ self.slopes, whiten], axis=-1).astype(np.float32)
        self._peak_odds = (FALSE_SPREAD**2 * np.linalg.det(whiten)).astype(np.float32)

    def predict(self, voters: np.ndarray, positions: np.ndarray, target: int) -> np.ndarray:
        """Where pairs of ``voters`` (n, 2), at ``positions`` (n, 2, 2), put landmark ``target``."""
        offsets = (positions - self.mean[voters]).reshape(-1, 4, 1)
        return self.mean[target] + (self.slopes[voters[:, 0], voters[:, 1], target] @ offsets)[..., 0]

    def prune(self, candidates: Candidates) -> Candidates:
        """Drop the least likely candidate until the rest are likely, and one for each landmark.

        A candidate's likelihood is the mean of the log odds that all pairs of the others give it.
        """
        landmark, weight = candidates.landmark, candidates.weight
        first, second = np.triu_indices(len(landmark), 1)
        distinct = landmark[first] != landmark[second]
        first, second = first[distinct], second[distinct]
        odds, counts = self._votes(candidates, first, second)
        kept = np.ones(len(landmark), bool)
        while len(np.unique(landmark[kept])) >= FEWEST_VOTERS:
            # A candidate's vote grows with its weight, and shrinks with each rival for its landmark.
            kept_weight = np.where(kept, weight, 0)
            share = kept_weight / np.maximum(np.bincount(landmark, kept_weight)[landmark], 1e-30)
            strength = np.sqrt(share * kept_weight, dtype=np.float32)
            pair_weight = strength[first] * strength[second]
            support = (pair_weight @ odds) / np.maximum(pair_weight @ counts, 1e-30)
            rivalled = np.bincount(landmark, kept)[landmark] > 1
            doubtful = np.flatnonzero(kept & (rivalled | (support < LEAST_SUPPORT)))
            if not len(doubtful):
                return candidates[kept]
            kept[doubtful[np.argmin(support[doubtful] + DETECTOR_WEIGHT * np.log(share[doubtful]))]] = False
        return candidates[np.zeros(0, int)]

    def infer(self, found: Candidates) -> np.ndarray:
        """All landmarks (34, 2): those ``found``, and a trimmed mean of the votes for each of the others.

        The coordinate across a view in which nothing was found is arbitrary.
        """
        pairs = np.transpose(np.triu_indices(len(found.landmark), 1))
        voters, positions = found.landmark[pairs], found.position[pairs]
        points = np.empty((LANDMARK_COUNT, 2))
        points[found.landmark] = found.position
        for target in np.setdiff1d(np.arange(LANDMARK_COUNT), found.landmark):
            votes = self.predict(voters, positions, target)
            variance = self.spread[voters[:, 0], voters[:, 1], target].diagonal(axis1=1, axis2=2)
            # Two landmarks of the other view know z, but nothing of the axis across this one.
            knowing = variance <= np.maximum(variance.min(axis=0), (ANYWHERE / 2) ** 2)
            points[target] = [central_mean(votes[knowing[:, axis], axis]) for axis in range(2)]
        return points

    def _votes(
        self, candidates: Candidates, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(pairs, candidates): the log odds that each pair gives each candidate, and whether they count."""
        landmark = candidates.landmark
        offsets = (candidates.position - self.mean[landmark]).astype(np.float32)
        one, other = landmark[first], landmark[second]
        whitened = self._whitened[one, other]  # (pairs, target, 2, 6)
        voted = np.einsum("ptik,pk->pti", whitened[..., :4], np.hstack([offsets[first], offsets[second]]))
        distance = np.zeros((len(first), len(landmark)), np.float32)
        for axis in range(2):
            error = voted[:, landmark, axis]
            error += (
                whitened[:, landmark, axis, 4] * offsets[:, 0]
                + whitened[:, landmark, axis, 5] * offsets[:, 1]
            )
            distance += error**2
        peak = self._peak_odds[one, other][:, landmark]
        # A pair does not vote on its own landmarks, nor where it knows no better than chance.
        counts = (one[:, None] != landmark) & (other[:, None] != landmark) & (peak > 1)
        odds = np.log(SPOILED_VOTES + (1 - SPOILED_VOTES) * peak * np.exp(-np.minimum(distance, 50) / 2))
        return odds * counts, counts.astype(np.float32)


def central_mean(values: np.ndarray) -> float:
    """The mean of the central half."""
    trim = len(values) // 4
    return float(np.sort(values)[trim : len(values) - trim].mean())
