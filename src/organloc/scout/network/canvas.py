"""A scout as the network sees it: square pixels, a scale that no vendor chose, and rows that line up."""

from dataclasses import dataclass

import numpy as np

from organloc.core.scout import Scout

PIXEL = 3.0  # mm
CELL = 2  # pixels per cell of the network's maps
BAND = 8  # pixel rows per band; the views exchange evidence band by band
BLOCK = 16  # a canvas's sides are multiples of this
ORGANS = (  # in the order of the network's maps
    *("lung_left", "lung_right", "heart", "liver", "kidney_left", "kidney_right"),
    *("urinary_bladder", "hip_left", "hip_right", "sacrum", "skull", "brain"),
)


@dataclass(frozen=True)
class Canvas:
    """A grid of ``PIXEL`` mm, laid out as a ``Scout`` is."""

    corner: tuple[float, float]  # (across, z) of the first pixel's outer corner
    shape: tuple[int, int]

    def pixel_of(self, positions: np.ndarray) -> np.ndarray:
        """Map positions (..., 2) to (column, row)."""
        return (positions - self.corner) / (PIXEL, -PIXEL) - 0.5

    def position_of_cell(self, cells: np.ndarray) -> np.ndarray:
        """Map (column, row) in the network's maps to positions."""
        return self.corner + (cells + 0.5) * CELL * (PIXEL, -PIXEL)

    def resampled(self, layer: np.ndarray, scout: Scout) -> np.ndarray:
        """Average ``layer``, which lies on the scout's pixels, over these. It is 0 outside the scout."""
        return scout.resampled(layer, self.corner, self.shape, PIXEL)

    def image_of(self, scout: Scout) -> np.ndarray:
        """From about 0 in air to 1 in the densest tissue, and NaN where nothing was imaged."""
        known = np.isfinite(scout.values)
        share = self.resampled(known, scout)
        image = self.resampled(np.where(known, scout.values, 0), scout) / np.where(share > 0.5, share, np.nan)
        imaged = image[share > 0.5]
        low, high = np.percentile(imaged, [1, 99]) if imaged.size else (0, 0)
        # Rounding must not turn a blank image into a pattern.
        return np.clip((image - low) / max(high - low, 1e-3 * abs(high), 1e-9), -0.5, 2).astype(np.float32)
