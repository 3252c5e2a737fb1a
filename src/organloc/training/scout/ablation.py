"""The paper's ablation: what each step adds, with the views taken separately and jointly."""

from collections import defaultdict

import numpy as np

from organloc.core.scout import View
from organloc.scout.aam.method import AamMethod, Sighting
from organloc.scout.boxes import imaged_extent
from organloc.scout.consensus import VIEW_INDICES
from organloc.scout.localizer import VIEW_NAMES
from organloc.training.scout.evaluation import Table, pooled
from organloc.training.scout.measures import landmark_errors
from organloc.training.scout.pair import LabelledPair

# Each row's name, and the stage of a fit that it reads. A separate fit's one model is named for its view.
JOINT_ROWS = {"joint consensus": "consensus", "joint AAM": "joint", "joint hierarchical AAM": "anchored"}
ROWS = ("separate consensus", "separate AAM", *JOINT_ROWS)
HEART_SIDES: dict[View, tuple[str, ...]] = {
    "ap": ("right", "bottom", "left", "top"),
    "lateral": ("front", "bottom", "back", "top"),
}


class Ablation:
    """Gathers the errors of every step over pairs, which may each be measured with another model."""

    def __init__(self) -> None:
        self._landmarks: dict[tuple[str, View], list[np.ndarray]] = defaultdict(list)
        self._heart: dict[tuple[str, View], list[np.ndarray]] = defaultdict(list)

    def add(self, method: AamMethod, pair: LabelledPair, sightings: dict[View, Sighting]) -> None:
        for view, sighting in sightings.items():
            rows = {"separate consensus": "consensus", "separate AAM": view}
            self._add_fit(method, pair, {view: sighting}, rows)
        if len(sightings) > 1:
            self._add_fit(method, pair, sightings, JOINT_ROWS)

    def _add_fit(
        self, method: AamMethod, pair: LabelledPair, sightings: dict[View, Sighting], rows: dict[str, str]
    ) -> None:
        fit = method.fit(sightings)
        for row, stage in rows.items():
            for view in sightings:
                labelled = pair.views[view]
                if fit is None:
                    positions, heart = None, imaged_extent(labelled.scout)
                else:
                    positions = fit.stages[stage][VIEW_INDICES[view]]
                    heart = method.extents(fit.stages[stage], view, sightings)["heart"]
                self._landmarks[row, view].append(landmark_errors(labelled, positions))
                self._heart[row, view].append(np.abs(heart - labelled.extents.get("heart", np.nan)).ravel())

    def tables(self) -> tuple[Table, ...]:
        landmarks = Table(
            "Ablation: mean landmark error, mm",
            ["step", "AP", "lateral"],
            [[row, *(pooled(self._landmarks[row, view]) for view in HEART_SIDES)] for row in ROWS],
        )
        hearts = [
            Table(
                f"Ablation: mean error of the heart box's sides, {VIEW_NAMES[view]}, mm",
                ["step", *sides],
                [[row, *map(pooled, np.reshape(self._heart[row, view], (-1, 4)).T)] for row in ROWS],
            )
            for view, sides in HEART_SIDES.items()
        ]
        return (landmarks, *(table for table in hearts if any(row[1] is not None for row in table.rows)))
