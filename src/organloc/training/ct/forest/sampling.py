"""Drawing the voxels that the forests learn from.

Each view is measured and then dropped, so memory depends on the number of voxels drawn, not of scans.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from organloc.ct.forest.cascade import global_step, likely_region
from organloc.ct.forest.features import probe
from organloc.ct.forest.settings import Settings, StepSettings
from organloc.ct.forest.tissue import tissue_image
from organloc.ct.forest.trees import Forest
from organloc.ct.forest.voters import body_points, is_within
from organloc.progress import tracked_map
from organloc.threads import Outcome, thread_map
from organloc.training.ct.forest.augmentation import Warp, random_view, without_organ
from organloc.training.ct.forest.samples import Samples
from organloc.training.ct.forest.shapes import OrganShape
from organloc.training.ct.forest.survey import Survey
from organloc.training.ct.phantoms import phantom
from organloc.training.datasets.case import Dataset, LabelledScan

MOST_VIEWS_PER_CASE = 16  # on average
MOST_SAMPLES_PER_VIEW = 1000  # likewise
FEWEST_VIEWS_PER_ORGAN = 16
PHANTOM_SHARE = 0.05  # of the views
LOCAL_WARP = 1.6  # one organ varies more in size than a whole trunk does
REMOVAL_CHANCE = 0.15  # of each organ that surgeons remove, in each view


@dataclass(frozen=True, eq=False)
class Sampler:
    """Cases give views, and views give voxels, in proportion to their ``Survey.worth``."""

    dataset: Dataset
    survey: Survey
    settings: Settings

    def for_global_step(self, patches: np.ndarray, rng: np.random.Generator) -> Samples:
        """Voxels from all over the body, each with the walls of every organ."""
        step = self.settings.global_step
        has_boxes = np.isfinite(self.survey.walls).all(axis=(1, 2, 3))
        counts = self._per_view(np.sqrt(self.survey.worth.sum(axis=1)), step)

        def draw(row: int, scan: LabelledScan, rng: np.random.Generator) -> Iterator[Samples]:
            shapes = [self._shape(row, scan, organ) for organ in range(len(self.survey.organs))]
            for _ in range(self._view_counts[row]):
                operated, _ = _after_surgery(scan, shapes, rng)
                warp = Warp.random(scan.hu.box.centre, rng)
                view = random_view(operated, warp, rng)
                points = body_points(view, counts[row], rng)
                if len(points):
                    yield Samples.of_view(
                        probe(view, points, patches, step.spacing),
                        walls=np.array([shape.walls_in(warp) for shape in shapes]),
                        is_known=self.survey.is_known[row],
                        is_inside=has_boxes[row],  # limbs and heads teach what is no torso
                        is_near=has_boxes[row],
                        patient=self.survey.patients[row],
                    )

        drawn = self._from_cases(counts > 0, draw, "Drawing voxels for the global forest", rng)
        return Samples.joined(drawn + self._from_phantoms(len(self.survey.organs), patches, step, rng))

    def for_local_step(
        self, organs: Sequence[int], forest: Forest, patches: np.ndarray, rng: np.random.Generator
    ) -> dict[int, list[Samples]]:
        """Voxels for each of ``organs``, view by view, chosen with the maps of the global ``forest``."""
        step, threshold = self.settings.local_step, self.settings.training_threshold
        counts = {organ: self._per_view(self.survey.worth[:, organ], step) for organ in organs}

        def draw(row: int, scan: LabelledScan, rng: np.random.Generator) -> Iterator[tuple[int, Samples]]:
            tissue = tissue_image(scan.hu)
            rough = global_step(tissue, forest, self.settings.global_step)
            if not rough:
                return
            shapes = {organ: self._shape(row, scan, organ) for organ in organs if counts[organ][row]}
            regions = {
                organ: likely_region(self.survey.atlases[organ, 0], rough[organ], threshold, scan.hu.box)
                for organ in shapes
            }
            for _ in range(self._view_counts[row]):
                operated, removed = _after_surgery(scan, shapes.values(), rng)
                warp = Warp.random(scan.hu.box.centre, rng, LOCAL_WARP)
                view = random_view(operated, warp, rng)
                for organ, shape in shapes.items():
                    sources = shape.draw(regions[organ], rough[organ].points, counts[organ][row], rng)
                    points = warp.to_view(sources)
                    shown = is_within(view.box, points) & is_within(scan.hu.box, sources)
                    if not shown.any():
                        continue
                    samples = Samples.of_view(
                        probe(view, points[shown], patches, step.spacing),
                        walls=shape.walls_in(warp),
                        is_known=self.survey.is_known[row, organ],
                        is_inside=shape not in removed and shape.holds(sources[shown]),
                        is_near=shape not in removed and shape.is_near(sources[shown]),
                        patient=self.survey.patients[row],
                    )
                    yield organ, samples

        wanted = np.any(list(counts.values()), axis=0)
        drawn = self._from_cases(wanted, draw, "Drawing voxels for the local forests", rng)
        foreign = self._from_phantoms(1, patches, step, rng)
        return {organ: [part for owner, part in drawn if owner == organ] + foreign for organ in organs}

    @cached_property
    def _view_counts(self) -> np.ndarray:
        worth = self.survey.worth.sum(axis=1)
        total = min(self.settings.views, MOST_VIEWS_PER_CASE * len(worth))
        by_organ = self.survey.worth / self.survey.worth.sum(axis=0)
        for_rare_organs = min(total, FEWEST_VIEWS_PER_ORGAN) * by_organ.max(axis=1)
        return np.ceil(np.maximum(total * worth / worth.sum(), for_rare_organs)).astype(int)

    def _per_view(self, worth: np.ndarray, step: StepSettings) -> np.ndarray:
        """How many voxels to draw from each view of each case."""
        total = min(step.samples, MOST_SAMPLES_PER_VIEW * self._view_counts.sum())
        return np.ceil(total * worth / worth.sum() / np.maximum(self._view_counts, 1)).astype(int)

    def _from_cases(
        self,
        wanted: np.ndarray,
        draw: Callable[[int, LabelledScan, np.random.Generator], Iterator[Outcome]],
        description: str,
        rng: np.random.Generator,
    ) -> list[Outcome]:
        cases, seeds = self.dataset.cases, rng.spawn(len(wanted))
        rows = np.flatnonzero(wanted).tolist()
        drawn = tracked_map(lambda row: list(draw(row, cases[row].load(), seeds[row])), rows, description)
        return [part for parts in drawn for part in parts]

    def _from_phantoms(
        self, organ_count: int, patches: np.ndarray, step: StepSettings, rng: np.random.Generator
    ) -> list[Samples]:
        """Voxels of made-up heads and legs. A forest that has seen none takes a brain for a liver."""
        views = int(self._view_counts.sum())
        count = min(step.samples // views, MOST_SAMPLES_PER_VIEW) + 1
        seeds = rng.spawn(math.ceil(PHANTOM_SHARE * views))

        def draw(number: int) -> list[Samples]:
            rng = seeds[number]
            scan = phantom((), rng)
            view = random_view(scan, Warp.random(scan.hu.box.centre, rng), rng)
            points = body_points(view, count, rng)
            if not len(points):
                return []
            samples = Samples.of_view(
                probe(view, points, patches, step.spacing),
                walls=np.zeros(6 * organ_count),
                is_known=np.zeros(6 * organ_count, bool),
                is_inside=False,
                is_near=False,
                patient=-1 - number,
            )
            return [samples]

        return [part for parts in thread_map(draw, range(len(seeds))) for part in parts]

    def _shape(self, row: int, scan: LabelledScan, organ: int) -> OrganShape:
        found = self.survey
        name, number = found.organs[organ], found.numbers[organ]
        return OrganShape(scan, name, number, found.walls[row, organ], found.is_known[row, organ])


def _after_surgery(
    scan: LabelledScan, shapes: Iterable[OrganShape], rng: np.random.Generator
) -> tuple[LabelledScan, list[OrganShape]]:
    """The scan, now and then without an organ; and the organs that are gone."""
    removed = [shape for shape in shapes if shape.is_removable and rng.random() < REMOVAL_CHANCE]
    for shape in removed:
        scan = without_organ(scan, shape.label, shape.mask.box, rng)
    return scan, removed
