"""An organ's volume and mean HU, from its confidence map."""

import numpy as np

from organloc.core.raster import Raster

CORE = 0.97  # of a map's peak: voxels that hold none of the neighbours
MOST_SAMPLES = 20_000


def volume_ml(confidence_map: Raster) -> float:
    return float(np.count_nonzero(confidence_map.values > 0.5) * confidence_map.spacing.prod() / 1000)


def core_hu(confidence_map: Raster, image: Raster) -> np.ndarray:
    """A sample of the HU well within the organ."""
    step = int((confidence_map.values.size / MOST_SAMPLES) ** (1 / 3)) + 1
    sparse = confidence_map.values[::step, ::step, ::step]
    points = (
        confidence_map.box.min
        + (np.argwhere(sparse >= CORE * sparse.max()) * step + 0.5) * confidence_map.spacing
    )
    return image.values_at(points)
