"""A model for scouts: a method, and the margins that were measured for it."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from organloc.models.loading import Model
from organloc.scout import METHODS
from organloc.scout.estimate import ScoutMethod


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

    def with_margins(self, margins: dict[str, dict[str, np.ndarray]]) -> ScoutModel:
        other = copy(self)
        vars(other)["margins"] = margins
        return other


load_model = ScoutModel.load
