"""Drawn scouts whose landmarks are known exactly, and a method that answers what it is told to."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from organloc.core.scout import Scout
from organloc.models import StoredModel
from organloc.scout.aam.outlines import outline
from organloc.scout.consensus import VIEW_INDICES, translations
from organloc.scout.estimate import ViewEstimate
from organloc.scout.landmarks import SCOUT_ORGANS
from organloc.scout.model import ScoutModel
from organloc.training.scout.pair import LabelledPair, LabelledView

PIXEL = 3.0
# fmt: off
TEMPLATE = np.array([
    (-50, -35), (-80, -25), (-130, -70), (-125, 10), (-105, 80), (-45, 125), (-25, 35), (-35, 0), (-20, -60),
    (45, -62), (80, -40), (55, 0), (25, 40), (10, 22), (15, 85), (45, 125), (105, 80), (125, 10), (130, -75),
    (-140, -100), (140, -105),
    (90, -90), (35, -45), (85, 65), (105, 70), (30, 125), (-30, 22), (20, -15), (5, -50), (-45, -62),
    (-90, -30), (-70, 5), (-45, 80), (-100, -55),
], float)
# fmt: on


def toy_points(random, *, jitter=1.5):
    """The template, stretched along each axis, moved, and jittered."""
    axes = translations()
    stretched = TEMPLATE.ravel() * (axes @ random.uniform(0.88, 1.12, 3)) + axes @ random.uniform(-25, 25, 3)
    return stretched.reshape(-1, 2) + random.normal(0, jitter, TEMPLATE.shape)


def blank_scout(view, *, z=(-200, 200), half_width=210, **changes):
    shape = round((z[1] - z[0]) / PIXEL), round(2 * half_width / PIXEL)
    fields = {
        "values": np.zeros(shape, np.float32),
        "origin": (PIXEL / 2 - half_width, z[0] + shape[0] * PIXEL - PIXEL / 2),
        "spacing": (PIXEL, PIXEL),
        "centre": 0.0,
        "source_distance": 550.0,
        "source_side": -1,
    }
    return Scout(view, **fields | changes)


def toy_pair(seed):
    random = np.random.default_rng(seed)
    points, views = toy_points(random), {}
    for view, own in VIEW_INDICES.items():
        scout = blank_scout(view)
        image = Image.new("F", scout.values.shape[::-1], 100)
        for organ, value in zip(SCOUT_ORGANS, (40, 40, 160), strict=True):
            ImageDraw.Draw(image).polygon(
                scout.pixel_of(outline(view, organ, points[own])).ravel().tolist(), value
            )
        scout.values[:] = ndimage.gaussian_filter(np.asarray(image), 1) + random.normal(
            0, 3, scout.values.shape
        )
        views[view] = LabelledView(scout, points[own])
    return LabelledPair(f"toy {seed}", views, simulated=False, pristine=True)


def scouts_of(pair):
    return {view: each.scout for view, each in pair.views.items()}


def told(view, extents, *, confidence=0.9):
    """An estimate with the template's landmarks, and these extents by organ."""
    extents = {organ: np.array(extent, float) for organ, extent in extents.items()}
    landmarks = TEMPLATE[VIEW_INDICES[view]]
    outlines = {organ: outline(view, organ, landmarks) for organ in extents}
    return ViewEstimate(
        landmarks, np.ones(len(landmarks), bool), outlines, extents, dict.fromkeys(extents, confidence)
    )


class _ToldMethod:
    def __init__(self, estimates):
        self.estimates = estimates

    def estimate(self, scouts):
        return {view: self.estimates[view] for view in scouts if view in self.estimates}


def told_model(estimates, margins=None):
    model = ScoutModel(StoredModel("scout", "told", {"organs": SCOUT_ORGANS}, {})).with_margins(margins or {})
    vars(model)["method"] = _ToldMethod(estimates)
    return model
