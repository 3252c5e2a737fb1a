"""A model for scouts: a method, and the margins that were measured for it."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from organloc.core.geometry import SIDES, Box
from organloc.core.numbers import sigmoid
from organloc.models.loading import Model
from organloc.scout import METHODS
from organloc.scout.boxes import turned_walls
from organloc.scout.estimate import ScoutMethod

UNCALIBRATED_MARGIN = 20.0  # mm, for a model that had too few held-out patients to measure its own
LARGEST_TRIM = 0.1  # of a box's side
USUAL_SPREAD, DOUBT_POWER = 5.0, 0.6


class ScoutModel(Model):
    task, methods = "scout", METHODS
    method: ScoutMethod

    def check(self) -> None:
        super().check()
        self.margins  # noqa: B018

    @cached_property
    def margins(self) -> dict[str, dict[str, np.ndarray]]:
        """By the views at hand (see ``views_key``), then by organ: the (2, 3) margins of a safe box."""
        return {
            views: {organ: np.array(walls, float) for organ, walls in by_organ.items()}
            for views, by_organ in self.stored.metadata.get("margins", {}).items()
        }

    @property
    def knows_bodies(self) -> bool:
        """It was trained on people, whom the bundled network recognises."""
        return bool(self.stored.metadata.get("knows_bodies"))

    def margins_of(self, organ: str, views: str, spreads: np.ndarray) -> np.ndarray:
        """Millimetres (2, 3) to add to each wall."""
        if organ not in self.margins.get(views, {}):
            return np.full((2, 3), UNCALIBRATED_MARGIN)
        return self.margins[views][organ] * doubt_of(spreads)

    def trimmed(self, organ: str, box: Box, cut: tuple[str, ...], flipped: np.ndarray) -> Box:
        """``box`` from two views, less what its side walls usually exceed the organ by.

        The rim of a shadow is cast by parts nearer to the tube than the organ's middle, so it is too wide.
        """
        trims = np.array(self.stored.metadata.get("trims", {}).get(organ, np.zeros((2, 3))))
        return box.grown(
            -np.fmin(turned_walls(trims, flipped), LARGEST_TRIM * box.size) * ~np.isin(SIDES, cut)
        )

    def chance_of_fit(self, box: Box, spreads: np.ndarray) -> float:
        """That the box of an organ that is there lies on it, and not beside it."""
        if "fit_weights" not in self.stored.metadata or np.isnan(spreads).all():
            return 1.0
        slope, bias = self.stored.metadata["fit_weights"]
        return float(sigmoid(slope * looseness_of(box, spreads) + bias))

    def with_margins(self, margins: dict[str, dict[str, np.ndarray]]) -> ScoutModel:
        other = copy(self)
        vars(other)["margins"] = margins
        return other


def doubt_of(spreads: np.ndarray) -> np.ndarray:
    """The factor on each wall's margin. It is 1 for a method that tells no spreads."""
    return np.nan_to_num((spreads / USUAL_SPREAD) ** DOUBT_POWER, nan=1.0)


def looseness_of(box: Box, spreads: np.ndarray) -> float:
    return float(np.log(np.nanmean(spreads / np.maximum(box.size, 1))))


load_model = ScoutModel.load
