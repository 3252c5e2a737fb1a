"""A rejection cascade: stages of boosted stumps, each of which discards about half of what is left."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from organloc.core.compiled import kernel
from organloc.scout.appearance import BANDS
from organloc.scout.detectors.haar import REACH, IntegralImages, response


@dataclass(frozen=True, eq=False)
class Cascade:
    """Stumps in order. Their votes add up across the stages, so a later stage builds on the earlier ones."""

    features: np.ndarray  # (n, 9) int8
    splits: np.ndarray  # (n,) float32
    votes: np.ndarray  # (n, 2) float32: for a response below the split, and for one at or above it
    floors: np.ndarray  # (n,) float32: the score that a window needs to go on; -inf within a stage

    def __post_init__(self) -> None:
        # The kernel checks no index, and a cascade may come from any file.
        count = len(self.splits)
        if (self.features.shape, self.votes.shape, self.floors.shape) != ((count, 9), (count, 2), (count,)):
            raise ValueError("The arrays of a cascade differ in length.")
        bands, corners = self.features[:, 0], self.features[:, 1:]
        if not (
            0 <= bands.min() <= bands.max() < len(BANDS) and -REACH <= corners.min() <= corners.max() <= REACH
        ):
            raise ValueError("A feature lies outside its window.")

    @classmethod
    def joined(cls, parts: list[Cascade]) -> Cascade:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    @property
    def stage_count(self) -> int:
        return int(np.isfinite(self.floors).sum())

    def scores(
        self, images: IntegralImages, windows: np.ndarray, start: np.ndarray | None = None
    ) -> np.ndarray:
        """The sum of the votes for each window, on top of ``start``; -inf where a stage rejects it."""
        scores = np.zeros(len(windows), np.float32) if start is None else start.astype(np.float32)
        _run(images.table, windows, *images.taps(self.features), self.splits, self.votes, self.floors, scores)
        return scores


@kernel(fastmath={"contract", "reassoc"})
def _run(
    table: np.ndarray,
    windows: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    splits: np.ndarray,
    votes: np.ndarray,
    floors: np.ndarray,
    scores: np.ndarray,
) -> None:
    for index, window in enumerate(windows):
        score = scores[index]
        for stump in range(len(splits)):
            score += votes[stump, int(response(table, window, offsets, weights, stump) >= splits[stump])]
            if score < floors[stump]:
                score = np.float32(-np.inf)
                break
        scores[index] = score
