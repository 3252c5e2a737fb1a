"""Noticing scouts whose header the anatomy contradicts, and reading them the right way round."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from organloc.core.errors import Finding
from organloc.core.geometry import FLIPS
from organloc.core.results import PRESENT
from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.scout.estimate import ScoutMethod, ViewEstimate

# In log odds of being flipped.
SUSPECT = 0.0  # from which the flipped view is looked at too
CLEARLY_BETTER = 7.0  # by how much they must fall, for the anatomy to overrule the header


@dataclass(frozen=True, eq=False)
class Orientation:
    flips: dict[View, np.ndarray]  # of each view: across it, and along z

    @property
    def axes(self) -> np.ndarray:
        """Which of the patient's three axes run against the header's."""
        flipped = np.zeros(3, bool)
        for view, flips in self.flips.items():
            flipped[[ACROSS_AXIS[view], 2]] |= flips
        return flipped

    @property
    def sides_are_doubtful(self) -> bool:
        """A mirror image may be a true situs inversus."""
        return bool(self.axes[0] and self.axes.sum() % 2)

    @property
    def findings(self) -> Iterator[Finding]:
        if self.axes.any():
            flips = " and ".join(FLIPS[axis] for axis in np.flatnonzero(self.axes))
            message = (
                f"The header contradicts the anatomy, which fits when flipped {flips}. "
                "The boxes and plans follow the anatomy; their coordinates and cut sides are those of "
                "the header."
            )
            if self.sides_are_doubtful:
                message += " Left and right may have changed places: check them."
            yield Finding("orientation_contradicted", message)

    def upright(self, scouts: Mapping[View, Scout]) -> dict[View, Scout]:
        """Each flipped about its own middle."""
        return {
            view: replace(scout, values=np.flip(scout.values, tuple(np.flatnonzero(self.flips[view][::-1]))))
            for view, scout in scouts.items()
        }

    def restored(self, estimate: ViewEstimate, scout: Scout) -> ViewEstimate:
        """An estimate of the upright view, at the positions of ``scout``."""
        flips = self.flips[scout.view]
        middle = scout.position_of((np.array(scout.values.shape[::-1]) - 1) / 2)

        def back(positions: np.ndarray) -> np.ndarray:
            return np.where(flips, 2 * middle - positions, positions)

        return replace(
            estimate,
            landmarks=back(estimate.landmarks),
            outlines={name: back(outline) for name, outline in estimate.outlines.items()},
            extents={name: np.sort(back(extent), axis=0) for name, extent in estimate.extents.items()},
        )


AS_IN_THE_HEADER = Orientation({})


def find_orientation(
    judge: ScoutMethod, scouts: Mapping[View, Scout]
) -> tuple[Orientation, dict[View, ViewEstimate]]:
    """How the views lie, and what ``judge`` sees in the upright ones. Ordinary scouts cost one look."""
    best = Orientation({view: np.zeros(2, bool) for view in scouts})
    seen = judge.estimate(scouts)
    for axis in (1, 0):  # the sides can only be told once the head is at the top
        odds = _odds(seen, axis)
        if max(odds.values(), default=-np.inf) <= SUSPECT:
            continue
        turned = judge.estimate(_with_flip(best, axis, set(scouts)).upright(scouts))
        gains = {view: odds[view] - after for view, after in _odds(turned, axis).items()}
        gains = {view: gain for view, gain in gains.items() if shows_a_body(turned[view])}
        if (
            axis == 1 and min(gains.values(), default=0) > -CLEARLY_BETTER
        ):  # views share z, unless one says no
            gains = dict.fromkeys(scouts, sum(gains.values()))
        if flipped := {view for view, gain in gains.items() if gain > CLEARLY_BETTER}:
            best = _with_flip(best, axis, flipped)
            seen = turned if flipped == set(scouts) else judge.estimate(best.upright(scouts))
    return best, seen


def shows_a_body(estimate: ViewEstimate) -> bool:
    return max(estimate.confidence.values(), default=0) >= PRESENT


def _odds(estimates: Mapping[View, ViewEstimate], axis: int) -> dict[View, float]:
    return {view: estimate.flips[axis] for view, estimate in estimates.items() if estimate.flips}


def _with_flip(orientation: Orientation, axis: int, views: set[View]) -> Orientation:
    return Orientation(
        {
            view: flips | ((np.arange(2) == axis) & (view in views))
            for view, flips in orientation.flips.items()
        }
    )
