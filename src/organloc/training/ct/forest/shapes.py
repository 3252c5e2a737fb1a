"""One organ of one training scan: where to draw voxels for it, and where a warp takes its walls."""

import numpy as np

from organloc.core.geometry import Box
from organloc.core.structures import structure
from organloc.ct.forest.voters import is_within, jittered
from organloc.training.ct.forest.atlases import ellipsoid, organ_mask
from organloc.training.ct.forest.augmentation import Warp
from organloc.training.datasets.case import LabelledScan

# Where a local forest's voxels come from: the global step's map, the organ itself, the places where it
# touches its box, and anywhere in the body, to learn what the organ is not.
MAP_SHARE, ORGAN_SHARE, TIP_SHARE, ELSEWHERE_SHARE = 0.45, 0.15, 0.3, 0.1
TIP_DEPTH = 6.0  # mm
NEAR = 50.0  # mm from its box, beyond which a voxel is not asked where the organ's walls are
MOST_OUTLINE_CANDIDATES = 4000
# Under a mild warp, a wall still touches a point that is outermost in nearly its direction.
_TILTS = np.array([[0, 0, 0], *np.eye(3), *-np.eye(3)]) * 0.2
_DIRECTIONS = (np.vstack([np.eye(3), -np.eye(3)]) + _TILTS[:, None]).reshape(-1, 3)


class OrganShape:
    """``walls`` (2, 3) are those of the whole organ, guessed where they are not ``is_known``."""

    def __init__(
        self, scan: LabelledScan, name: str, number: int, walls: np.ndarray, is_known: np.ndarray
    ) -> None:
        self.label = number + 1
        self.box = Box.from_walls(np.nan_to_num(walls))
        reference = scan.references.get(name)
        self.is_shown = bool(reference and reference.box)
        mask = organ_mask(scan, name, number)
        self.mask = mask or ellipsoid(self.box)
        self._points = self.mask.box.min + (np.argwhere(self.mask.values) + 0.5) * self.mask.spacing
        self.is_removable = bool(mask) and structure(name).removable

        depths = np.abs(self._points[:, None] - self.box.walls).reshape(-1, 6)
        self._tips = [self._points[depths[:, wall] < TIP_DEPTH] for wall in np.flatnonzero(is_known)]
        some = self._points[:: 1 + len(self._points) // MOST_OUTLINE_CANDIDATES]
        outline = some[(_DIRECTIONS @ some.T).argmax(axis=1)]
        # The box is the better reference, so the mask's outline is stretched to fill it.
        self._outline = np.column_stack(
            [
                np.interp(along, (along.min(), along.max()), ends)
                if np.ptp(along)
                else np.resize(ends, len(along))
                for along, ends in zip(outline.T, self.box.walls.T, strict=True)
            ]
        )

    def walls_in(self, warp: Warp) -> np.ndarray:
        return Box.around(warp.to_view(self._outline)).walls

    def draw(self, region: np.ndarray, body: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """About ``count`` points. ``region`` holds points of the map, ``body`` of the whole body."""
        sources = [(region, MAP_SHARE), (body, ELSEWHERE_SHARE)]
        if self.is_shown:
            sources += [(self._points, ORGAN_SHARE), *((tip, TIP_SHARE / 6) for tip in self._tips)]
        return np.vstack(
            [jittered(points, int(share * count + rng.random()), rng) for points, share in sources]
        )

    def holds(self, points: np.ndarray) -> np.ndarray:
        if not self.is_shown:
            return np.zeros(len(points), bool)
        return is_within(self.mask.box, points) & self.mask.values_at(points)

    def is_near(self, points: np.ndarray) -> np.ndarray:
        return is_within(self.box.grown(NEAR), points) & self.is_shown
