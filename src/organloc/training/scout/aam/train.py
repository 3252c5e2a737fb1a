"""Training the paper's method from labelled pairs."""

from collections.abc import Sequence

import numpy as np

from organloc.core.errors import InputError
from organloc.core.scout import View
from organloc.models import StoredModel
from organloc.progress import track
from organloc.scout.aam.fitting import MODELS, Aam
from organloc.scout.aam.outlines import landmark_bounds, overhang_inputs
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
        images = [appearances[row][view] for row in rows]
        detectors[view] = train_detectors(images, points[rows, VIEW_INDICES[view]], seed=seed)

    known = np.isfinite(points[..., 0])
    rows = np.flatnonzero(list(map(_is_well_known, pairs))).tolist()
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
            view: _train_overhangs([pairs[row] for row in rows], completed, aams[name], view, seen)
            for view in seen
        }
        for name, (seen, moved) in MODELS.items()
        if seen == moved
    }
    parts = Parts(detectors, mean, covariance, textures, aams, overhangs)
    return StoredModel("scout", "aam", {"organs": list(SCOUT_ORGANS)}, parts.to_arrays())


def points_of(pair: LabelledPair) -> np.ndarray:
    """The landmarks (34, 2) of both views; NaN where unknown."""
    points = np.full((LANDMARK_COUNT, 2), np.nan)
    for view, labelled in pair.views.items():
        points[VIEW_INDICES[view]] = labelled.landmarks
    return points


def _is_well_known(pair: LabelledPair) -> bool:
    landmarks = np.concatenate([each.landmarks for each in pair.views.values()])
    return bool(np.isfinite(landmarks).mean() >= WELL_KNOWN)


def _check_examples(pairs: Sequence[LabelledPair]) -> None:
    for view, names in NAMES.items():
        views = [pair.views[view] for pair in pairs if view in pair.views and _is_well_known(pair)]
        counts = sum(
            (inside(each.landmarks, imaged_extent(each.scout)) for each in views), np.zeros(len(names))
        )
        if rare := np.flatnonzero(counts < FEWEST_EXAMPLES).tolist():
            raise InputError(
                f"Training needs each landmark on some scouts that are at least half marked. These {view} "
                f"landmarks are too rare: {', '.join(str(index + 1) for index in rare)}. Add patients that "
                "show them, or a data set of CT scans."
            )


def _train_overhangs(
    pairs: Sequence[LabelledPair], points: np.ndarray, aam: Aam, view: View, seen: Sequence[View]
) -> np.ndarray:
    """(organ, 2, 2, inputs): how far each wall of a shadow lies from the bounds of the organ's landmarks."""
    overhangs = _shadows(pairs, points, view) - landmark_bounds(view, points)
    scouts = [{each: pair.views[each].scout for each in seen if each in pair.views} for pair in pairs]
    inputs = np.array(
        [overhang_inputs(aam, shape, view, given) for shape, given in zip(points, scouts, strict=True)]
    )
    weights = np.zeros((*overhangs.shape[1:], inputs.shape[1]), np.float32)
    for wall in np.ndindex(overhangs.shape[1:]):
        known = np.isfinite(overhangs[:, *wall])
        weights[wall] = ridge(inputs[known], overhangs[known, *wall], FIT_ERROR**2)
    return weights


def _shadows(pairs: Sequence[LabelledPair], points: np.ndarray, view: View) -> np.ndarray:
    """(pairs, organ, 2, 2): the extents of the organs in ``view``; NaN where unknown."""
    extents = [pair.views[view].extents if view in pair.views else {} for pair in pairs]
    if any(extents):
        return np.array(
            [[each.get(organ, np.full((2, 2), np.nan)) for organ in SCOUT_ORGANS] for each in extents]
        )
    # Real scouts have only landmarks. Along z, the view whose landmarks reach farther is the right one.
    shadows, heights = (
        landmark_bounds(view, points),
        np.array([landmark_bounds(each, points)[..., 1] for each in NAMES]),
    )
    shadows[..., 0, 1], shadows[..., 1, 1] = heights[..., 0].min(axis=0), heights[..., 1].max(axis=0)
    return shadows
