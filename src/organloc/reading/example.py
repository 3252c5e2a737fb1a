"""The built-in example: a synthetic body, averaged from the training patients. No model trains on it."""

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.source import Source
from organloc.core.volume import Volume
from organloc.models import BUNDLED

EXAMPLE_PATH = BUNDLED / "example-body.npz"
FORMAT_VERSION = 1


def example_volume() -> Volume:
    """The synthetic body, in HU at 3 × 3 × 4 mm, from the head to below the hips."""
    with np.load(EXAMPLE_PATH) as stored:
        hu = stored["hu_levels"][np.cumsum(stored["differences"], axis=-1, dtype=np.uint8)]
        grid = Raster(hu, Box.from_walls(stored["walls"])).grid
    return Volume(hu, grid, source=Source(facts={"synthetic": True, "description": "synthetic average body"}))


def example_labels() -> np.ndarray:
    """The averaged organs on the grid of ``example_volume``: 0, or 1 + the index in the default organs."""
    with np.load(EXAMPLE_PATH) as stored:
        return stored["labels"]
