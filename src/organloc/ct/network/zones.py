"""The crops of the local step. Neighbours share one, whichever of them were asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.ct.network.views import COARSE_SPACING, FINE_SPACING, VERTEBRAE, view_of

SPINE_ZONE = "midline"
COARSE_ZONES = ("chest", "head", "hips", "trunk")
LARGE_BOX = 2.5e6  # cubic mm from which a structure is trained at the coarse spacing too
MARGIN = 18.0  # mm round the global step's boxes
PAST_THE_EDGE = 9.0  # mm, so that a wall near the edge of the scan is placed without bias
SAME_SPACING = 0.12  # a share by which the image's own spacing may differ, and be kept for its sharpness
MOST_VOXELS = 6e6


@dataclass(frozen=True)
class Zone:
    spacing: float
    outputs: tuple[int, ...]

    def view(self, image: Raster, boxes: Iterable[Box]) -> Raster:
        limits = image.box.grown(PAST_THE_EDGE)
        box = Box.from_walls(np.clip(Box.union(boxes).grown(MARGIN).walls, limits.min, limits.max))
        spacing = max(self.spacing, (box.size.prod() / MOST_VOXELS) ** (1 / 3))
        is_kept = np.abs(image.spacing / spacing - 1) < SAME_SPACING
        return view_of(image, box, np.where(is_kept, image.spacing, spacing))


def zones_of(outputs: Sequence[str], typical_sizes: np.ndarray) -> list[Zone]:
    """As the table of structures has them. One that it lacks gets a zone of its own."""
    members: dict[tuple[str, bool], list[int]] = {}
    for number, (name, size) in enumerate(zip(outputs, typical_sizes, strict=True)):
        zone = SPINE_ZONE if name == VERTEBRAE else structure(name).zone
        is_coarse = zone in COARSE_ZONES if zone else size.prod() > LARGE_BOX
        members.setdefault((zone or name, is_coarse), []).append(number)
    return [
        Zone(COARSE_SPACING if is_coarse else FINE_SPACING, tuple(numbers))
        for (_, is_coarse), numbers in members.items()
    ]
