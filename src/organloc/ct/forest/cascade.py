"""The cascade: one forest votes for all organs, then each organ's own forest votes where its map is high."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.ct.estimate import Estimate
from organloc.ct.forest.atlases import ATLAS_STEPS, fitting_atlas, visible_part
from organloc.ct.forest.evidence import appearance, evidence
from organloc.ct.forest.features import probe
from organloc.ct.forest.maps import fast_map
from organloc.ct.forest.settings import Settings, StepSettings
from organloc.ct.forest.tissue import tissue_image
from organloc.ct.forest.trees import Forest
from organloc.ct.forest.voters import beyond_tips, body_points, confident_points, jittered, within
from organloc.ct.forest.votes import FEWEST_VOTES, Tally, tally
from organloc.models import StoredModel
from organloc.threads import thread_map

CHOOSING_SPACINGS = (4.0, 8.0)  # mm, finest and coarsest, of the maps that only choose voxels
EDGE_SHARE = 0.4  # of the voters of an ordinary pass
FURTHEST_START = 60.0  # mm from the global step's box
TORSO_LENGTH, MOST_TORSOS = 850.0, 3  # mm; a longer scan gets more voters, so that its torso has enough


@dataclass(frozen=True, eq=False)
class Sighting:
    """Both steps' votes for one organ."""

    rough: Tally
    fine: Tally
    atlas: np.ndarray
    confidence_map: Raster
    appearance: np.ndarray


class ForestMethod:
    thin_slab = 60.0

    def __init__(self, stored: StoredModel) -> None:
        arrays = stored.arrays
        self.organs: list[str] = list(stored.metadata["organs"])
        self.settings = Settings.from_dict(stored.metadata["settings"])
        self.global_forest = Forest.from_arrays(arrays, "global")
        self.local_forests = {
            organ: Forest.from_arrays(arrays, f"local{number}") for number, organ in enumerate(self.organs)
        }
        self.atlases = dict(zip(self.organs, arrays["atlases"] / np.float32(ATLAS_STEPS), strict=True))
        self.typical_appearances = dict(zip(self.organs, arrays["appearances"], strict=True))

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        return {
            organ: Estimate(
                box=visible_part(seen.fine.box, seen.atlas, image.box),
                global_box=visible_part(seen.rough.box, self.atlases[organ][0], image.box),
                spread=seen.fine.spread,
                confidence_map=seen.confidence_map,
                evidence=evidence(
                    seen.rough,
                    seen.fine,
                    seen.appearance - self.typical_appearances[organ],
                    image.box,
                    is_removable=structure(organ).removable,
                ),
            )
            for organ, seen in self.sightings(image, organs).items()
        }

    def sightings(self, image: Raster, organs: Sequence[str]) -> dict[str, Sighting]:
        """Run both steps. An organ that lies outside the scan is left out, as is one never trained."""
        organs = [organ for organ in organs if organ in self.local_forests]
        tissue = tissue_image(image)
        rough = global_step(tissue, self.global_forest, self.settings.global_step)
        if not rough:
            return {}
        found = thread_map(lambda organ: self._sight(tissue, organ, rough[self.organs.index(organ)]), organs)
        return {organ: seen for organ, seen in zip(organs, found, strict=True) if seen}

    def local_step(self, tissue: Raster, organ: str, region: np.ndarray) -> Tally | None:
        """Let voxels near the points of ``region`` vote; in each further pass, those near the best voters.

        Votes from within an organ that is unusually long put its end where most organs end. Edge passes
        therefore follow it outwards, until voxels at its real end can vote.
        """
        settings, step, forest = self.settings, self.settings.local_step, self.local_forests[organ]
        rng, ballots = np.random.default_rng(0), []

        def vote(near: np.ndarray, count: int) -> Tally | None:
            points = within(tissue.box, jittered(near, count, rng))
            if len(points) < FEWEST_VOTES:
                return None
            probes = probe(tissue, points, forest.patches, step.spacing)
            ballots.append((probes.points.T, *forest.predict(probes)))
            voters, walls, variances, inside = (np.hstack(part) for part in zip(*ballots, strict=True))
            counted = sum(len(ballot[-1]) for ballot in ballots[: settings.local_passes])
            return tally(
                voters.T, walls, variances, inside, best_share=step.best_share * counted / len(inside)
            )

        if not (votes := vote(region, step.voters)):
            return None
        for _ in range(settings.local_passes - 1):
            votes = vote(votes.best_voters, step.voters) or votes
        few = round(EDGE_SHARE * step.voters)
        for _ in range(settings.edge_passes):
            votes = vote(beyond_tips(votes.box, votes.points, votes.inside), few) or votes
        return (vote(votes.best_voters, few) or votes) if settings.edge_passes else votes

    def voting_region(self, organ: str, rough: Tally, scan: Box) -> np.ndarray:
        """The points round which the local step starts. Far from the box, the map is high only by mistake."""
        region = likely_region(self.atlases[organ][0], rough, self.settings.voting_threshold, scan)
        return within(rough.box.grown(FURTHEST_START), region)

    def _sight(self, tissue: Raster, organ: str, rough: Tally) -> Sighting | None:
        fine = self.local_step(tissue, organ, self.voting_region(organ, rough, tissue.box))
        if fine is None:
            return None
        atlas = fitting_atlas(self.atlases[organ], fine)
        confidence = fast_map(atlas, fine.boxes, fine.confidences)
        return Sighting(rough, fine, atlas, confidence, appearance(fine, confidence))


def global_step(tissue: Raster, forest: Forest, step: StepSettings) -> list[Tally]:
    """The votes of the whole body, for each organ; none if there is no body."""
    count = round(step.voters * np.clip(tissue.box.size.max() / TORSO_LENGTH, 1, MOST_TORSOS))
    points = body_points(tissue, count, np.random.default_rng(0))
    if len(points) < FEWEST_VOTES:
        return []
    probes = probe(tissue, points, forest.patches, step.spacing)
    walls, variances, inside = forest.predict(probes)
    by_organ = (-1, 6, len(points))
    return [
        tally(probes.points, own_walls, own_variances, inside, best_share=step.best_share)
        for own_walls, own_variances in zip(walls.reshape(by_organ), variances.reshape(by_organ), strict=True)
    ]


def likely_region(atlas: np.ndarray, votes: Tally, threshold: float, scan: Box) -> np.ndarray:
    """The points of the scan where the confidence map of these votes reaches ``threshold``."""
    spacing = float(np.clip(votes.box.size.min() / 2, *CHOOSING_SPACINGS))
    return confident_points(fast_map(atlas, votes.boxes, votes.confidences, spacing=spacing), threshold, scan)
