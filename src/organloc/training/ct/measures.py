"""Comparing one located organ with its reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organloc.core.errors import InputError
from organloc.core.geometry import SIDES, Box
from organloc.core.raster import Raster
from organloc.core.results import Coverage, OrganResult
from organloc.core.volume import Volume
from organloc.ct.localizer import Analysis, analyse
from organloc.ct.model import CtModel
from organloc.ct.posture import Posture
from organloc.reading.working_image import WorkingImage
from organloc.training.datasets.case import Reference

CONTOUR_LEVEL = 0.5
MISS = 50.0  # mm


@dataclass(frozen=True)
class MapMeasures:
    contour_distance: float  # mm: the mean, both ways, between the map's contour and the mask's
    sensitivity: float
    precision: float


def wall_distance(box: Box, reference: Reference) -> float:
    """The mean over the organ's true walls. Those at the edge of the scan would be right for free."""
    assert reference.box is not None
    true_walls = ~np.isin(SIDES, reference.cut)
    distances = np.abs(box.walls - reference.box.walls)
    return float(distances[true_walls].mean() if true_walls.any() else distances.mean())


def map_measures(confidence_map: Raster | None, mask: Raster) -> MapMeasures:
    """With no map, or none above the contour level, the contour is that of the whole scan."""
    if confidence_map is None:
        values = np.zeros(mask.shape, np.float32)
    else:
        values = confidence_map.resampled(mask.box, mask.shape).values
    hit = float(values[mask.values].sum())
    inside = values >= CONTOUR_LEVEL
    distance = _contour_distance(inside if inside.any() else ~inside, mask.values, mask.spacing)
    return MapMeasures(distance, hit / mask.values.sum(), hit / max(float(values.sum()), 1e-9))


def _contour_distance(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> float:
    block = ndimage.find_objects((first | second).view(np.uint8))[0]
    contours = [mask[block] & ~ndimage.binary_erosion(mask[block]) for mask in (first, second)]
    distances = [
        ndimage.distance_transform_edt(~target, spacing)[source]
        for source, target in (contours, contours[::-1])
    ]
    return float(np.concatenate(distances).mean())


def analysed(model: CtModel, image: Raster, organs: Sequence[str]) -> Analysis:
    """``analyse``, for an image that is on the working grid already. A refusal misses every organ."""
    try:
        return analyse(model, Volume(image.values, image.grid), WorkingImage(image, (), image.grid), organs)
    except InputError:
        missed = dict.fromkeys(organs, OrganResult("absent", 0.0))
        return Analysis(missed, {}, {}, Posture(), Coverage(image.grid, (), np.eye(3), np.zeros((0, 2))), ())
