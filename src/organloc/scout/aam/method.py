"""The paper's method, end to end."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from organloc.models import StoredModel
from organloc.reading.scout import Scout, View
from organloc.scout.aam.fitting import HIERARCHY
from organloc.scout.aam.outlines import landmark_bounds, outline
from organloc.scout.aam.parts import Parts
from organloc.scout.appearance import Appearance, appearance_of
from organloc.scout.consensus import VIEW_INDICES, Candidates, Consensus
from organloc.scout.detectors.search import search
from organloc.scout.estimate import ViewEstimate
from organloc.scout.landmarks import SCOUT_ORGANS

SAME_PLACE = 20.0  # mm: a landmark counts as seen if the fit leaves it this near to its detection


@dataclass(frozen=True, eq=False)
class Sighting:
    """One view, searched."""

    appearance: Appearance
    candidates: Candidates


@dataclass(frozen=True, eq=False)
class Fit:
    found: Candidates  # those that the consensus kept
    stages: dict[str, np.ndarray]  # the landmarks (34, 2) after the consensus and after each model, in order

    @property
    def points(self) -> np.ndarray:
        return list(self.stages.values())[-1]


class AamMethod:
    def __init__(self, stored: StoredModel) -> None:
        self.parts = Parts.from_arrays(stored.arrays)
        self.consensus = Consensus(self.parts.mean, self.parts.covariance)

    def estimate(self, scouts: Mapping[View, Scout]) -> dict[View, ViewEstimate]:
        return self.estimate_from({view: self.sight(scout) for view, scout in scouts.items()})

    def estimate_from(self, sightings: Mapping[View, Sighting]) -> dict[View, ViewEstimate]:
        fit = self.fit(sightings)
        return {} if fit is None else self.estimates(fit.points, fit.found, sightings)

    def sight(self, scout: Scout) -> Sighting:
        appearance = appearance_of(scout)
        found = search(appearance, self.parts.detectors[scout.view])
        landmark = VIEW_INDICES[scout.view].start + np.repeat(
            np.arange(len(found)), [len(rows) for rows in found]
        )
        rows = np.concatenate(found)
        return Sighting(appearance, Candidates(landmark, rows[:, :2], rows[:, 2]))

    def fit(self, sightings: Mapping[View, Sighting]) -> Fit | None:
        """Find the consensus of these views and refine it; None if there is none."""
        found, _ = self.consensus.prune(Candidates.joined([each.candidates for each in sightings.values()]))
        if not len(found.landmark):
            return None
        points = self.consensus.infer(found)
        stages = {"consensus": points}
        appearances = {view: each.appearance for view, each in sightings.items()}
        for name in HIERARCHY if len(sightings) > 1 else sightings:
            points = stages[name] = self.parts.aams[name].fit(points, appearances, self.parts.textures)
        return Fit(found, stages)

    def estimates(
        self, points: np.ndarray, found: Candidates, sightings: Mapping[View, Sighting]
    ) -> dict[View, ViewEstimate]:
        detected = np.zeros(len(points), bool)
        detected[found.landmark] = np.hypot(*(points[found.landmark] - found.position).T) <= SAME_PLACE
        estimates = {}
        for view in sightings:
            own = VIEW_INDICES[view]
            estimates[view] = ViewEstimate(
                points[own],
                detected[own],
                {organ: outline(view, organ, points[own]) for organ in SCOUT_ORGANS},
                self.extents(points, view, sightings),
                dict.fromkeys(SCOUT_ORGANS, 1.0),
            )
        return estimates

    def extents(self, points: np.ndarray, view: View, seen: Collection[View]) -> dict[str, np.ndarray]:
        """Each organ's shadow in ``view``. It reaches past the landmarks: lungs run on behind the domes."""
        name = "joint" if len(seen) > 1 else view
        overhangs = self.parts.overhangs[name][view] @ self.parts.aams[name].inputs(points, [])
        return dict(zip(SCOUT_ORGANS, landmark_bounds(view, points) + overhangs, strict=True))
