"""Water-equivalent diameter (AAPM report 220), centre of mass, and size-specific dose (report 204)."""

from dataclasses import dataclass

import numpy as np

from organloc.core.raster import Raster
from organloc.reading.intensities import AIR

TISSUE = -400  # HU
THICKEST_TABLE = 24.0  # mm: what is thinner is a table, a blanket or a lead
HIGHEST_FLOOR = -850  # HU; a scan that is clipped above it has lost its lungs and its air
LONGEST_CONTACT = 30.0  # mm of the body's outline along the edge of the field of view, where it is not cut
# Report 204, appendix A: the factor is a * exp(-b * diameter in cm), by the diameter of the phantom.
CONVERSIONS = {32: (3.704369, 0.03671937), 16: (1.874799, 0.03871313)}


@dataclass(frozen=True, eq=False)
class Size:
    """The arrays have an entry for each slice of the working image that holds any of the body."""

    z: np.ndarray
    diameters: np.ndarray  # water-equivalent, mm
    is_cut: np.ndarray  # by the field of view, so that its diameter is too small
    centre: np.ndarray  # x and y of the body's mass

    @property
    def water_equivalent_diameter(self) -> float:
        return float(self.diameters.mean())

    @property
    def truncated(self) -> bool:
        return bool(self.is_cut.any())


def conversion_factor(diameter: np.ndarray | float, phantom: int) -> np.ndarray:
    """From CTDIvol to the size-specific dose estimate. ``diameter`` is in mm, and ``phantom`` 16 or 32."""
    a, b = CONVERSIONS[phantom]
    return a * np.exp(-b * np.divide(diameter, 10))


def size_of(image: Raster) -> Size | None:
    """None if there is no body, or if the HU are clipped to a window."""
    hu, floor = image.values, image.values[::2, ::2, ::2].min()
    if floor > HIGHEST_FLOOR and np.mean(hu[::2, ::2, ::2] == floor) > 0.05:
        return None
    # Eight slices share a byte, so the outline costs little.
    tissue = np.packbits(hu > TISSUE, axis=2)
    radius = max(round(THICKEST_TABLE / 2 / image.spacing[:2].mean()), 1)
    solid = _grown(~_grown(~tissue, radius), radius)
    walls = tissue & _behind(solid, 1, -1)  # however thin, they have the body behind them, as no table has
    body = _grown(_enclosed(solid | walls), 1)
    water = np.unpackbits(body, axis=2, count=hu.shape[2]) * (hu - np.int16(AIR))
    by_x, by_y = water.sum(axis=1, dtype=np.int32), water.sum(axis=0, dtype=np.int32)
    areas = by_x.sum(axis=0) / -AIR * image.spacing[:2].prod()
    if not (filled := areas > 0).any():
        return None
    centre = [
        np.average(image.centres(axis), weights=sums.sum(axis=1)) for axis, sums in enumerate((by_x, by_y))
    ]
    contact = np.unpackbits(solid[_rim(image)], axis=1, count=hu.shape[2]).sum(axis=0) * image.spacing[0]
    diameters = 2 * np.sqrt(areas[filled] / np.pi)
    return Size(image.centres(2)[filled], diameters, contact[filled] > LONGEST_CONTACT, np.array(centre))


def _grown(mask: np.ndarray, steps: int) -> np.ndarray:
    """Within each slice, by an octagon."""
    for step in range(steps):
        before, mask = mask, mask.copy()
        mask[1:] |= before[:-1]
        mask[:-1] |= before[1:]
        before = before if step % 2 else mask.copy()
        mask[:, 1:] |= before[:, :-1]
        mask[:, :-1] |= before[:, 1:]
    return mask


def _behind(mask: np.ndarray, axis: int, step: int = 1) -> np.ndarray:
    order = (slice(None),) * axis + (slice(None, None, step),)
    return np.bitwise_or.accumulate(mask[order], axis)[order]


def _enclosed(tissue: np.ndarray) -> np.ndarray:
    """All that has tissue in front of it and behind it: the body with its lungs."""
    return _behind(tissue, 1) & _behind(tissue, 1, -1)


def _rim(image: Raster) -> np.ndarray:
    """The columns (x, y) at the edge of the image, or of the circle outside which a scanner pads."""
    rim = np.pad(np.zeros(np.subtract(image.shape[:2], 2).clip(0), bool), 1, constant_values=True)
    x, y = (image.centres(axis) - image.box.centre[axis] for axis in (0, 1))
    beyond = (np.hypot(x[:, None], y) - image.box.size[:2].max() / 2) / image.spacing[0]
    if (corners := image.values[beyond > 2][:, ::4]).size and corners.max() < TISSUE:
        rim = rim & (beyond < 0) | ((beyond > -1.5) & (beyond <= -0.5))
    return rim[: image.shape[0], : image.shape[1]]
