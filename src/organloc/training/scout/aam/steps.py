"""Learning the appearance models, and the steps that fit them, by displacing known landmarks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.scout import View
from organloc.scout.aam.fitting import MODELS, Aam, Step, Textures
from organloc.scout.aam.texture import TextureModel, sample_texture
from organloc.scout.appearance import BANDS, Appearance
from organloc.scout.consensus import VIEW_INDICES, translations
from organloc.threads import thread_map
from organloc.training.scout.aam.mesh import mesh_warp
from organloc.training.scout.aam.shapes import coordinates_of, shape_modes


@dataclass(frozen=True)
class Level:
    spacing: float  # mm between sample points
    reach: float  # mm: the residual within this of a landmark pulls on it


LEVELS = {"coarse": Level(9.0, 90.0), "fine": Level(5.5, 50.0)}
# For each model: the level of each step, and how far off its start is, relative to a consensus.
SCHEDULES = {
    "joint": (("coarse", "coarse", "fine"), 1.0),
    "ap": (("coarse", "fine", "fine"), 0.7),
    "anchored": (("coarse", "fine", "fine"), 0.7),
    "lateral": (("coarse", "coarse", "fine", "fine"), 1.2),
}
TEXTURE_MODES = 8
STARTS, MOST_STARTS_PER_PAIR = 4000, 30  # displaced shapes that each step learns from
PULL_RIDGE = 0.4  # in the texture's units, squared
UPDATE_RIDGE = 1.0  # mm²
# The error of a start: each landmark's own and the whole's, in mm, and a share of the shapes' variation.
OWN_ERROR, SHARED_ERROR, SHAPE_ERROR = 6.0, 1.5, 0.25


@dataclass(frozen=True, eq=False)
class Examples:
    appearances: Sequence[Mapping[View, Appearance]]
    points: np.ndarray  # (pairs, 34, 2), with the unknown ones filled in
    known: np.ndarray  # (pairs, 34)
    mean: np.ndarray
    covariance: np.ndarray

    def textures(self, view: View, warp: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A row of texture for each of ``points`` (pairs, starts, 34, 2); NaN where the view is missing."""
        textures = np.full((*points.shape[:2], len(warp) * len(BANDS)), np.nan, np.float32)
        for index, appearances in enumerate(self.appearances):
            if view in appearances:
                textures[index] = sample_texture(
                    appearances[view], warp, points[index, :, VIEW_INDICES[view]]
                )
        return textures.reshape(-1, textures.shape[-1])


def train_texture(examples: Examples, view: View, level: Level) -> TextureModel:
    warp = mesh_warp(examples.mean[VIEW_INDICES[view]], level.spacing)
    textures = examples.textures(view, warp, examples.points[:, None])
    mean = np.nansum(textures, axis=0) / np.maximum(np.isfinite(textures).sum(axis=0), 1).astype(np.float32)
    centred = np.nan_to_num(textures - mean)
    _, mixtures = np.linalg.eigh(centred @ centred.T)
    modes = mixtures.T[::-1][:TEXTURE_MODES] @ centred
    return TextureModel(warp, mean, modes / np.maximum(np.linalg.norm(modes, axis=1, keepdims=True), 1e-6))


def train_model(examples: Examples, textures: Textures, name: str, random: np.random.Generator) -> Aam:
    """Learn each step from the errors that the steps before it leave."""
    seen, moved = MODELS[name]
    levels, error = SCHEDULES[name]
    aam = Aam(examples.mean, shape_modes(examples.covariance, seen), [])
    starts = min(math.ceil(STARTS / len(examples.points)), MOST_STARTS_PER_PAIR)
    truth, known = np.repeat(examples.points, starts, axis=0), np.repeat(examples.known, starts, axis=0)
    points = truth + error * _displacements(examples.covariance, len(truth), random)
    for level in levels:
        errors, matrices, pulls = truth - points, {}, []
        for view in moved:
            model, own = textures[level][view], VIEW_INDICES[view]
            residuals = model.residual(
                examples.textures(view, model.warp, points.reshape(-1, starts, *points.shape[1:]))
            )
            distances = np.linalg.norm(
                (model.warp @ examples.mean[own])[None] - examples.mean[own, None], axis=-1
            )
            near = np.repeat(distances <= LEVELS[level].reach, len(BANDS), axis=1)
            matrices[view], pull = _train_pulls(residuals, errors[:, own], known[:, own], near)
            pulls.append(pull)
        inputs = aam.inputs(points, pulls)
        update = np.zeros((*examples.mean.shape, inputs.shape[1]), np.float32)
        for index in np.flatnonzero(coordinates_of(moved)[::2]):
            update[index] = ridge(inputs[known[:, index]], errors[known[:, index], index], UPDATE_RIDGE).T
        aam.steps.append(Step(level, matrices, update.reshape(-1, inputs.shape[1])))
        points = points + (inputs @ aam.steps[-1].update.T).reshape(points.shape)
    return aam


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Least squares as if each input had noise of variance ``penalty``."""
    gram = inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += penalty * max(len(inputs), 1)
    return np.linalg.solve(gram, inputs.T @ targets.astype(inputs.dtype))


def _train_pulls(
    residuals: np.ndarray, errors: np.ndarray, known: np.ndarray, near: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix from a residual to each landmark's error, using only what is ``near`` it, and its output."""
    columns = np.ascontiguousarray(residuals.T)

    def train(index: int) -> np.ndarray:
        rows = np.zeros((2, len(columns)), np.float32)
        local = columns[near[index]] * known[:, index]
        rows[:, near[index]] = ridge(local.T, errors[:, index], PULL_RIDGE).T
        return rows

    matrix = np.concatenate(thread_map(train, range(len(near))))
    return matrix, residuals @ matrix.T


def _displacements(covariance: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Errors (count, 34, 2) like those of a consensus: mostly small, with a few that are far out."""
    size = len(covariance)
    own = (
        OWN_ERROR
        * random.normal(size=(count, size // 2, 2))
        * random.lognormal(-0.25, 0.5, (count, size // 2, 1))
    )
    shape = SHAPE_ERROR * random.normal(size=(count, size)) @ np.linalg.cholesky(covariance).T
    shared = SHARED_ERROR * random.normal(size=(count, 3)) @ translations().T
    return (own + (shape + shared).reshape(own.shape)) * random.lognormal(0, 0.4, (count, 1, 1))
