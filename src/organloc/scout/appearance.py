"""A scout as the detectors and the appearance model see it: one pixel size, and no vendor's look.

Vendors differ in scale, tone curve and edge enhancement. Each of those multiplies a narrow band of spatial
frequencies by a factor that varies slowly, so a band divided by its local strength is nearly free of them.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from organloc.core.scout import Scout
from organloc.scout.boxes import imaged_extent

PIXEL = 3.0  # mm
# Each band keeps the detail between two Gaussian widths, and is levelled over a third. All in mm.
BANDS = ((2.7, 8.0, 24.0), (4.5, 24.0, 42.0))
QUIET = 0.3  # of a band's mean strength: added to the local one, so that noise in air stays faint
SQUASH = 2.0  # in local strengths: metal and skin edges count for no more than this


@dataclass(frozen=True, eq=False)
class Appearance:
    bands: np.ndarray  # (row, column, band) float32, about 0 on average, and 0 in padding
    origin: np.ndarray  # the position of bands[0, 0]
    field: np.ndarray  # (2, 2): the extent of what was imaged

    def pixel_of(self, positions: np.ndarray) -> np.ndarray:
        """Map positions (..., 2) to (column, row)."""
        return (positions - self.origin) / (PIXEL, -PIXEL)

    def position_of(self, pixels: np.ndarray) -> np.ndarray:
        return self.origin + pixels * (PIXEL, -PIXEL)


def appearance_of(scout: Scout) -> Appearance:
    field = imaged_extent(scout)
    values, imaged = _resampled(scout, field)
    bands = []
    for finest, widest, levelling in BANDS:
        band = (_blurred(values, imaged, finest) - _blurred(values, imaged, widest)) * imaged
        strength = _blurred(np.abs(band), imaged, levelling) + QUIET * np.abs(band).sum() / max(
            imaged.sum(), 1
        )
        bands.append(np.tanh(band / np.maximum(SQUASH * strength, 1e-3)))
    origin = np.array([field[0, 0] + PIXEL / 2, field[1, 1] - PIXEL / 2])
    return Appearance(np.stack(bands, axis=-1), origin, field)


def _resampled(scout: Scout, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values at ``PIXEL`` from the field's top left corner, scaled to about 1, and which are imaged."""
    known = np.isfinite(scout.values)
    lowest, highest = np.nanmin(scout.values), np.nanmax(scout.values)
    values = np.where(known, (scout.values - lowest) / np.float32(highest - lowest or 1), 0)
    shape = np.maximum(np.round((field[1] - field[0])[::-1] / PIXEL), 1)
    total, share = (
        scout.resampled(layer, (field[0, 0], field[1, 1]), shape, PIXEL) for layer in (values, known)
    )
    return total / np.maximum(share, 1e-6), (share > 0.5).astype(np.float32)


def _blurred(values: np.ndarray, imaged: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian blur of the imaged pixels alone, so that the image's border makes no edge."""
    rows, columns = (_gaussian_matrix(size, width / PIXEL) for size in values.shape)
    return (rows @ (values * imaged) @ columns) / np.maximum(rows @ imaged @ columns, 1e-6)


@lru_cache(maxsize=256)
def _gaussian_matrix(size: int, width: float) -> np.ndarray:
    """For wide blurs of small images, a matrix product is several times faster than a filter."""
    distance = np.subtract.outer(np.arange(size), np.arange(size)) / width
    return np.where(np.abs(distance) < 4, np.exp(-(distance**2) / 2), 0).astype(np.float32)
