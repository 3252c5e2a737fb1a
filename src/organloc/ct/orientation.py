"""Noticing a header that contradicts the anatomy, and locating organs in spite of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from organloc.core.errors import Finding
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.estimate import Estimate
from organloc.ct.model import CtModel
from organloc.ct.network.views import global_view
from organloc.models import bundled_path, read_model
from organloc.models.runtime import open_session
from organloc.threads import both

Axes = tuple[int, ...]

SUSPICION = 2.0  # the orientation network's logit from which a mirrored axis is tried out
CONVICTION = 8.0  # what that logit and the organs' better fit must add up to; short scans have false alarms
LOGITS_PER_ORGAN = 6.0
USUAL_MARGIN = 10.0  # mm
SIDE_DOUBT = 0.5  # the most confidence that a left or right organ gets when the sides cannot be told
_FLIPS = ("left to right", "back to front", "upside down")


@cache
def _network() -> Any:
    return open_session(read_model(bundled_path("ct", "orientation"), task="ct").arrays["graph"])


def mirror_logits(image: Raster) -> np.ndarray:
    """The log odds (3,) that the anatomy is mirrored along x, y and z."""
    return _network().run(None, {"hu": global_view(image).values[None]})[0][0]


def estimate_upright(
    model: CtModel, image: Raster, organs: Sequence[str]
) -> tuple[dict[str, Estimate], Axes]:
    """The model's estimates, in the header's frame, and the axes along which the anatomy is mirrored.

    A flip weighs two opinions: the orientation network's, and whether the organs then fit better.
    """
    logits, as_given = both(partial(mirror_logits, image), partial(model.method.estimate, image, organs))
    axes = tuple(np.flatnonzero(logits > SUSPICION).tolist())
    if not axes:
        return as_given, ()
    if len(organs) < len(model.organs):
        as_given = model.method.estimate(image, model.organs)
    flipped = model.method.estimate(Raster(np.flip(image.values, axes), image.box), model.organs)
    gain = _fit(model, flipped) - _fit(model, as_given)
    if logits.max() + LOGITS_PER_ORGAN * gain < CONVICTION:
        return {name: as_given[name] for name in organs if name in as_given}, ()
    return {name: _mirrored(flipped[name], axes, image.box) for name in organs if name in flipped}, axes


def flip_finding(axes: Axes) -> Finding:
    flips = " and ".join(_FLIPS[axis] for axis in axes)
    message = (
        f"The header contradicts the anatomy, which fits when flipped {flips}. "
        "The boxes follow the anatomy; their coordinates and cut sides are those of the header."
    )
    if sides_are_doubtful(axes):
        message += " Left and right are taken from the side of the liver and heart: check them."
    return Finding("orientation_contradicted", message)


def sides_are_doubtful(axes: Axes) -> bool:
    """An odd number of flips is no rotation, so if it includes x, this may be a true situs inversus."""
    return 0 in axes and len(axes) % 2 == 1


def _fit(model: CtModel, estimates: dict[str, Estimate]) -> float:
    """About the number of organs found, each counting for less the vaguer its walls are."""
    calibration = model.calibration
    return sum(
        max(2 * calibration.confidence(estimate) - 1, 0)
        * 2
        / (1 + calibration.margins(estimate).mean() / USUAL_MARGIN)
        for estimate in estimates.values()
    )


def _mirrored(estimate: Estimate, axes: Axes, frame: Box) -> Estimate:
    flip = np.isin(range(3), axes)

    def mirror(box: Box) -> Box:
        return Box.from_walls(np.where(flip, 2 * frame.centre - box.walls[::-1], box.walls))

    organ = estimate.confidence_map
    return replace(
        estimate,
        box=mirror(estimate.box),
        global_box=mirror(estimate.global_box),
        spread=np.where(flip, estimate.spread[::-1], estimate.spread),
        confidence_map=Raster(np.flip(organ.values, axes), mirror(organ.box)),
    )
