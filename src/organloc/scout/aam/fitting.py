"""Fitting active appearance models, and the hierarchy in which they are fitted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from organloc.core.scout import View
from organloc.scout.aam.texture import TextureModel, sample_texture
from organloc.scout.appearance import Appearance
from organloc.scout.consensus import VIEW_INDICES

# By name: the views that a model sees, and those whose landmarks it moves.
MODELS: dict[str, tuple[tuple[View, ...], tuple[View, ...]]] = {
    "joint": (("ap", "lateral"), ("ap", "lateral")),
    "ap": (("ap",), ("ap",)),
    "anchored": (("ap", "lateral"), ("lateral",)),
    "lateral": (("lateral",), ("lateral",)),  # for a lateral scout alone
}
HIERARCHY = ("joint", "ap", "anchored")
CONSTANT_INPUT = 100.0  # mm: large, so that a ridge penalty spares the intercept

Textures = Mapping[str, Mapping[View, TextureModel]]  # by level of detail, then by view


@dataclass(frozen=True, eq=False)
class Step:
    """One update of the landmarks, linear in the texture residual and the shape parameters."""

    level: str
    # Per view that moves, (2 * landmarks, texture): where the residual round each landmark says that it is.
    pulls: dict[View, np.ndarray]
    update: np.ndarray  # (68, inputs): the move of each coordinate, from the pulls and the shape parameters


@dataclass(frozen=True, eq=False)
class Aam:
    mean: np.ndarray  # (34, 2)
    modes: np.ndarray  # (modes, 68): the shape model; blind to translation and to views that it does not see
    steps: list[Step]

    def shape_parameters(self, points: np.ndarray) -> np.ndarray:
        return (points - self.mean).reshape(*points.shape[:-2], -1) @ self.modes.T

    def inputs(self, points: np.ndarray, pulls: list[np.ndarray]) -> np.ndarray:
        constant = np.full((*points.shape[:-2], 1), CONSTANT_INPUT)
        return np.concatenate([*pulls, self.shape_parameters(points), constant], axis=-1)

    def fit(
        self, points: np.ndarray, appearances: Mapping[View, Appearance], textures: Textures
    ) -> np.ndarray:
        """Refine ``points`` (34, 2)."""
        for step in self.steps:
            pulls = []
            for view in sorted(step.pulls):
                model = textures[step.level][view]
                texture = sample_texture(appearances[view], model.warp, points[VIEW_INDICES[view]])
                pulls.append(step.pulls[view] @ model.residual(texture))
            points = points + (step.update @ self.inputs(points, pulls)).reshape(-1, 2)
        return points
