"""The appearance model of one view: what the image looks like once it is warped to the mean shape."""

from dataclasses import dataclass

import numpy as np

from organloc.core.compiled import kernel
from organloc.scout.appearance import Appearance


@dataclass(frozen=True, eq=False)
class TextureModel:
    # (points, landmarks): the piecewise affine warp of the mesh, as each sample point's barycentric weights
    warp: np.ndarray
    mean: np.ndarray  # (points * bands,)
    modes: np.ndarray  # (modes, points * bands), orthonormal

    def residual(self, textures: np.ndarray) -> np.ndarray:
        """What the model cannot explain of ``textures`` (..., points * bands); 0 outside the image."""
        outside = np.isnan(textures)
        difference = np.where(outside, 0, textures - self.mean)
        difference -= (difference @ self.modes.T) @ self.modes
        difference[outside] = 0
        return difference


def sample_texture(appearance: Appearance, warp: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The image under the mesh of ``landmarks`` (..., n, 2), as (..., points * bands); NaN outside it."""
    pixels = warp @ appearance.pixel_of(landmarks).astype(np.float32)
    return _interpolate(appearance.bands, pixels.reshape(-1, 2)).reshape(*landmarks.shape[:-2], -1)


@kernel(fastmath={"contract", "reassoc"})
def _interpolate(bands: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    values = np.full((len(pixels), bands.shape[2]), np.nan, np.float32)
    for index in range(len(pixels)):
        x, y = pixels[index, 0], pixels[index, 1]
        if 0 <= x < bands.shape[1] - 1 and 0 <= y < bands.shape[0] - 1:
            column, row = int(x), int(y)
            right, down = x - np.float32(column), y - np.float32(row)
            for band in range(bands.shape[2]):
                upper, lower = bands[row, column, band], bands[row + 1, column, band]
                upper += right * (bands[row, column + 1, band] - upper)
                lower += right * (bands[row + 1, column + 1, band] - lower)
                values[index, band] = upper + down * (lower - upper)
    return values
