"""Training the paper's method from labelled pairs."""

from collections.abc import Sequence

import numpy as np

from organloc.errors import InputError
from organloc.models import StoredModel
from organloc.progress import track
from organloc.reading.scout import View
from organloc.scout.aam.fitting import MODELS, Aam
from organloc.scout.aam.outlines import landmark_bounds
from organloc.scout.aam.parts import Parts
from organloc.scout.appearance import appearance_of
from organloc.scout.boxes import imaged_extent, inside
from organloc.scout.consensus import LANDMARK_COUNT, VIEW_INDICES
from organloc.scout.landmarks import NAMES, SCOUT_ORGANS
from organloc.threads import thread_map
from organloc.training.scout.aam.shapes import fit_moments
from organloc.training.scout.aam.steps import LEVELS, Examples, ridge, train_model, train_texture
from organloc.training.scout.detectors.train import train_detectors
from organloc.training.scout.pair import LabelledPair

FEWEST_EXAMPLES = 3  # scouts that show a landmark, to learn it at all
WELL_KNOWN = 0.5  # of the landmarks of a pair's views, for the pair to teach shape and appearance
FIT_ERROR = 6.0  # mm along each axis: about what is left in a fitted landmark


def train_aam(pairs: Sequence[LabelledPair], *, seed: int = 0) -> StoredModel:
    """Train the detectors, the consensus and the appearance models. Any landmark or view may be missing."""
    _check_examples(pairs)
    points = np.array([points_of(pair) for pair in pairs])
    appearances = thread_map(
        lambda pair: {view: appearance_of(each.scout) for view, each in pair.views.items()}, pairs
    )
    detectors = {}
    for view in track(VIEW_INDICES, "Training detectors"):
        rows = [index for index, each in enumerate(appearances) if view in each]
        detectors[view] = train_detectors(
            [appearances[row][view] for row in rows], points[rows, VIEW_INDICES[view]], seed=seed
        )
    parts = train_geometry(pairs, appearances, points, detectors, seed)
    patients = len(
        {pair.patient for pair, marks in zip(pairs, points, strict=True) if np.isfinite(marks).any()}
    )
    metadata = {"patients": patients, "pairs": len(pairs), "simulated": all(pair.simulated for pair in pairs)}
    return StoredModel("scout", "aam", metadata, parts.to_arrays())


def train_geometry(pairs, appearances, points, detectors, seed):
    known = np.isfinite(points[..., 0])
    possible = np.array([sum(len(NAMES[view]) for view in pair.views) for pair in pairs])
    rows = np.flatnonzero(known.sum(axis=1) >= WELL_KNOWN * possible)
    mean, covariance, completed = fit_moments(points[rows])
    examples = Examples([appearances[row] for row in rows], completed, known[rows], mean, covariance)
    textures = {
        name: {view: train_texture(examples, view, level) for view in VIEW_INDICES}
        for name, level in LEVELS.items()
    }
    random = np.random.default_rng(seed)
    aams = {
        name: train_model(examples, textures, name, random)
        for name in track(MODELS, "Training appearance models")
    }
    overhangs = {
        name: {
            view: _train_overhangs([pairs[row] for row in rows], completed, aams[name], view) for view in seen
        }
        for name, (seen, moved) in MODELS.items()
        if seen == moved
    }
    return Parts(detectors, mean, covariance, textures, aams, overhangs)


def points_of(pair: LabelledPair) -> np.ndarray:
    """The landmarks (34, 2) of both views; NaN where unknown."""
    points = np.full((LANDMARK_COUNT, 2), np.nan)
    for view, labelled in pair.views.items():
        points[VIEW_INDICES[view]] = labelled.landmarks
    return points


def _check_examples(pairs: Sequence[LabelledPair]) -> None:
    for view, names in NAMES.items():
        views = [pair.views[view] for pair in pairs if view in pair.views]
        counts = sum(
            (inside(each.landmarks, imaged_extent(each.scout)) for each in views), np.zeros(len(names))
        )
        if rare := np.flatnonzero(counts < FEWEST_EXAMPLES).tolist():
            raise InputError(
                f"Training needs each landmark in at least {FEWEST_EXAMPLES} scouts. These {view} landmarks "
                f"are in fewer: {', '.join(str(index + 1) for index in rare)}. Add patients that show them."
            )


def _train_overhangs(pairs: Sequence[LabelledPair], points: np.ndarray, aam: Aam, view: View) -> np.ndarray:
    """(organ, 2, 2, inputs): how far each wall of a shadow lies from the bounds of the organ's landmarks.

    Real scouts have no shadows, so there a box is the bounds of the landmarks, as in the paper.
    """
    unknown = np.full((2, 2), np.nan)
    shadows = [pair.views[view].extents if view in pair.views else {} for pair in pairs]
    overhangs = [[each.get(organ, unknown) for organ in SCOUT_ORGANS] for each in shadows] - landmark_bounds(
        view, points
    )
    inputs = aam.inputs(points, [])
    weights = np.zeros((*overhangs.shape[1:], inputs.shape[1]), np.float32)
    for wall in np.ndindex(overhangs.shape[1:]):
        known = np.isfinite(overhangs[:, *wall])
        weights[wall] = ridge(inputs[known], overhangs[known, *wall], FIT_ERROR**2)
    return weights
