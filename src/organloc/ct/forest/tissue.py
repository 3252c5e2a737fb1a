"""What the forests see: 8-bit grey levels, alike in true HU and in a soft-tissue window."""

import numpy as np

from organloc.core.compiled import kernel
from organloc.core.raster import Raster
from organloc.reading.intensities import AIR
from organloc.reading.working_image import DENSEST

HU_RANGE = np.arange(AIR, DENSEST + 1)
# Air and lung are one grey level, fat another; bone and strong contrast saturate.
_KNOTS_HU, _KNOTS_GREY = (-500, -150, -100, -20, 160), (0, 60, 64, 110, 255)
# A scan whose lowest value lies in this range was clipped there, and that value is its air.
CLIPPED_FLOOR = (-500, -115)
FLOOR_TOLERANCE = 8  # HU
SMOOTHING = 2.0  # mm, the Gaussian's standard deviation


def grey_levels(hu: np.ndarray, *, floor: float) -> np.ndarray:
    """The grey levels of these values in a scan whose lowest value is ``floor``."""
    greys = np.interp(hu, _KNOTS_HU, _KNOTS_GREY)
    if CLIPPED_FLOOR[0] < floor < CLIPPED_FLOOR[1]:
        greys[hu <= floor + FLOOR_TOLERANCE] = 0
    return greys.round().astype(np.uint8)


def tissue_image(hu: Raster) -> Raster:
    """A working image as smoothed grey levels."""
    table = grey_levels(HU_RANGE, floor=hu.values.min())
    return smoothed(Raster(_look_up(np.ascontiguousarray(hu.values, np.int16), table), hu.box))


def smoothed(greys: Raster) -> Raster:
    """Smooth with three taps along each axis, which is all that the Gaussian spans on a working grid."""
    side_weights = np.minimum(SMOOTHING**2 / (2 * greys.spacing**2), 0.25).astype(np.float32)
    return Raster(_smooth(np.ascontiguousarray(greys.values), *side_weights), greys.box)


@kernel()
def _look_up(hu: np.ndarray, table: np.ndarray) -> np.ndarray:
    flat = hu.ravel()
    greys = np.empty(flat.size, np.uint8)
    for index in range(flat.size):
        greys[index] = table[np.uint32(min(max(flat[index], AIR), DENSEST) - AIR)]
    return greys.reshape(hu.shape)


@kernel(fastmath=True)
def _smooth(values: np.ndarray, along_x: float, along_y: float, along_z: float) -> np.ndarray:
    nx, ny, nz = values.shape
    result = np.empty_like(values)
    plane, row = np.empty((ny, nz), np.float32), np.empty(nz + 2, np.float32)
    for x in range(nx):
        for y in range(ny):
            _blend(values[max(x - 1, 0), y], values[x, y], values[min(x + 1, nx - 1), y], along_x, plane[y])
        for y in range(ny):
            _blend(plane[max(y - 1, 0)], plane[y], plane[min(y + 1, ny - 1)], along_y, row[1:])
            row[0], row[nz + 1] = row[1], row[nz]
            for z in range(nz):
                result[x, y, z] = np.int32(
                    row[z + 1] + along_z * (row[z] + row[z + 2] - 2 * row[z + 1]) + 0.5
                )
    return result


@kernel(fastmath=True, inline="always")
def _blend(before: np.ndarray, here: np.ndarray, after: np.ndarray, side: float, out: np.ndarray) -> None:
    for z in range(len(here)):
        middle = np.float32(here[z])
        out[z] = middle + side * (np.float32(before[z]) + np.float32(after[z]) - middle - middle)
