"""The paper's method, end to end."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from organloc.core.scout import Scout, View
from organloc.models import StoredModel
from organloc.scout.aam.fitting import HIERARCHY
from organloc.scout.aam.outlines import landmark_bounds, outline, overhang_inputs
from organloc.scout.aam.parts import Parts
from organloc.scout.aam.presence import Presence, evidence_of, reaches_into
from organloc.scout.appearance import Appearance, appearance_of
from organloc.scout.consensus import VIEW_INDICES, Candidates, Consensus
from organloc.scout.detectors.search import search
from organloc.scout.estimate import ViewEstimate
from organloc.scout.landmarks import SCOUT_ORGANS

SAME_PLACE = 20.0  # mm: a landmark counts as seen if the fit leaves it this near to its detection
SURE = 0.95  # below this confidence in the organs, no landmark is presented as found


@dataclass(frozen=True, eq=False)
class Sighting:
    """One view, searched."""

    scout: Scout
    appearance: Appearance
    candidates: Candidates


@dataclass(frozen=True, eq=False)
class Fit:
    found: Candidates  # those that the consensus kept
    stages: dict[str, np.ndarray]  # the landmarks (34, 2) after the consensus and after each model, in order

    @property
    def points(self) -> np.ndarray:
        return list(self.stages.values())[-1]

    @property
    def weights(self) -> np.ndarray:
        """For each landmark, the weight of the detection that bears it out, or 0."""
        weights = np.zeros(len(self.points))
        moved = np.linalg.norm(self.points[self.found.landmark] - self.found.position, axis=1)
        weights[self.found.landmark] = self.found.weight * (moved <= SAME_PLACE)
        return weights


class AamMethod:
    def __init__(self, stored: StoredModel) -> None:
        self.parts = Parts.from_arrays(stored.arrays)
        self.consensus = Consensus(self.parts.mean, self.parts.covariance)
        self.presence = Presence.of(stored)

    def estimate(self, scouts: Mapping[View, Scout]) -> dict[View, ViewEstimate]:
        return self.estimate_from({view: self.sight(scout) for view, scout in scouts.items()})

    def sight(self, scout: Scout) -> Sighting:
        appearance = appearance_of(scout)
        found = search(appearance, self.parts.detectors[scout.view])
        indices = VIEW_INDICES[scout.view].start + np.arange(len(found))
        rows = np.concatenate(found)
        return Sighting(
            scout, appearance, Candidates(np.repeat(indices, list(map(len, found))), rows[:, :2], rows[:, 2])
        )

    def fit(self, sightings: Mapping[View, Sighting]) -> Fit | None:
        """Find the consensus of these views and refine it; None if there is none."""
        found = self.consensus.prune(
            Candidates.joined([sightings[view].candidates for view in sorted(sightings)])
        )
        if not len(found.landmark):
            return None
        points = self.consensus.infer(found)
        stages = {"consensus": points}
        appearances = {view: each.appearance for view, each in sightings.items()}
        for name in HIERARCHY if len(sightings) > 1 else tuple(sightings):
            points = stages[name] = self.parts.aams[name].fit(points, appearances, self.parts.textures)
        return Fit(found, stages)

    def evidence(self, fit: Fit, sightings: Mapping[View, Sighting]) -> dict[View, np.ndarray | None]:
        textures = self.parts.textures["coarse"]
        return {
            view: evidence_of(each.appearance, textures[view], fit.points[own], fit.weights[own])
            for view, each in sightings.items()
            if (own := VIEW_INDICES[view])
        }

    def estimate_from(self, sightings: Mapping[View, Sighting]) -> dict[View, ViewEstimate]:
        fit = self.fit(sightings)
        if fit is None:
            return {}
        points, weights = fit.points, fit.weights
        evidence = {view: self.presence.of_view(each) for view, each in self.evidence(fit, sightings).items()}
        if len(evidence) > 1 and min(evidence.values()) + self.presence.second_view < 0:
            # One view does not bear the other out, so it has to make its own case, and beyond doubt.
            worse, better = sorted(evidence, key=evidence.__getitem__)
            alone = self.estimate_from({worse: sightings[worse]})
            sure = {view: estimate for view, estimate in alone.items() if estimate.detected.any()}
            return self.estimate_from({better: sightings[better]}) | sure

        estimates, is_chest = {}, self.presence.probability(list(evidence.values()))
        for view, sighting in sightings.items():
            own, extents = VIEW_INDICES[view], self.extents(points, view, sightings)
            confidence = {
                organ: is_chest * reaches_into(extent, sighting.appearance.field)
                for organ, extent in extents.items()
            }
            outlines = {organ: outline(view, organ, points[own]) for organ in extents}
            detected = (weights[own] > 0) & (max(confidence.values()) >= SURE)
            estimates[view] = ViewEstimate(points[own], detected, outlines, extents, confidence)
        return estimates

    def extents(
        self, points: np.ndarray, view: View, sightings: Mapping[View, Sighting]
    ) -> dict[str, np.ndarray]:
        """Each organ's shadow in ``view``. It reaches past the landmarks: lungs run on behind the domes."""
        name = "joint" if len(sightings) > 1 else view
        scouts = {each.scout.view: each.scout for each in sightings.values()}
        overhangs = self.parts.overhangs[name][view] @ overhang_inputs(
            self.parts.aams[name], points, view, scouts
        )
        return dict(zip(SCOUT_ORGANS, landmark_bounds(view, points) + overhangs, strict=True))
