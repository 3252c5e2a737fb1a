"""A model for scouts: a method, and the margins that were measured for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from organloc.files import PathLike
from organloc.models import StoredModel
from organloc.models.loading import describe, load_once, method_of
from organloc.scout.estimate import ScoutMethod
from organloc.scout.landmarks import SCOUT_ORGANS

# The first is the default.
METHODS = {"network": "organloc.scout.network:NetworkMethod", "aam": "organloc.scout.aam.method:AamMethod"}


@dataclass(frozen=True, eq=False)
class ScoutModel:
    method: ScoutMethod
    organs: tuple[str, ...]
    # By the views at hand (see ``views_key``), then by organ: the (2, 3) margins that make a safe box.
    margins: dict[str, dict[str, np.ndarray]]
    description: dict[str, Any]
    trained_on: frozenset[str] = frozenset()  # digests of patient ids, to tell them from new ones

    @classmethod
    def of(cls, stored: StoredModel) -> ScoutModel:
        organs = list(stored.metadata.get("organs", SCOUT_ORGANS))
        return cls(
            method_of(stored, METHODS),
            tuple(organs),
            {
                views: {organ: np.array(walls, float) for organ, walls in by_organ.items()}
                for views, by_organ in stored.metadata.get("margins", {}).items()
            },
            {**describe(stored), "organs": organs},
            frozenset(stored.metadata.get("trained_on", ())),
        )


def load_model(method: str | None = None, path: PathLike | None = None) -> ScoutModel:
    """The model at ``path``, or else the bundled one of ``method``. Each loads once per process."""
    return load_once("scout", METHODS, ScoutModel.of, method, path)
