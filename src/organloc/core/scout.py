"""One scout radiograph, in a fixed orientation whatever the file's."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.geometry import Box
from organloc.core.raster import Raster

View = Literal["ap", "lateral"]
ACROSS_AXIS: dict[View, int] = {"ap": 0, "lateral": 1}  # the LPS axis that runs across each view
# Where the tube is for each ViewPosition. A lateral is named for the side nearest the detector.
TUBE_SIDES: dict[View, dict[str, int]] = {"ap": {"AP": -1, "PA": 1}, "lateral": {"LL": -1, "RL": 1}}


@dataclass(frozen=True, eq=False)
class Scout:
    """``values[row, column]``: rows run from head to feet, columns along +x (AP) or +y (lateral).

    A position is ``(across, z)`` in LPS millimetres, in the plane through the centre of rotation.
    Denser is brighter, on the vendor's own scale; padding is NaN.
    """

    view: View
    values: np.ndarray  # float32
    origin: tuple[float, float]  # the position of values[0, 0]
    spacing: tuple[float, float]  # (across, z), both positive
    centre: float  # `across` of the centre of rotation
    source_distance: float  # mm from the tube to the centre of rotation
    source_side: int  # the tube is at the high (+1) or low (-1) end of the axis that the view looks along
    # (2, 3): maps (column, row, 1) here to (column, row) in the file
    to_file_pixel: np.ndarray = field(default_factory=lambda: np.eye(2, 3))

    def position_of(self, pixels: np.ndarray) -> np.ndarray:
        """Map (column, row), of shape (..., 2), to positions."""
        return self.origin + pixels * (self.spacing[0], -self.spacing[1])

    def pixel_of(self, positions: np.ndarray) -> np.ndarray:
        """Map positions (..., 2) to (column, row)."""
        return (positions - self.origin) / (self.spacing[0], -self.spacing[1])

    def resampled(self, layer: np.ndarray, corner: ArrayLike, shape: ArrayLike, pixel: float) -> np.ndarray:
        """Average ``layer``, which lies on these pixels, over square ones from the position ``corner`` on."""
        spacing = np.array(self.spacing[::-1])
        start = (self.pixel_of(np.array(corner))[::-1] + 0.5) * spacing
        source = Raster(layer[..., None], Box((0, 0, 0), (*(spacing * layer.shape), 1)))
        wanted = Box((*start, 0), (*(start + np.multiply(shape, pixel)), 1))
        return source.resampled(wanted, np.append(shape, 1)).values[..., 0]
