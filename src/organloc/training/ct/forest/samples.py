"""Training voxels: their patch means, and what they should predict."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from organloc.core.errors import InputError
from organloc.ct.forest.features import Probes
from organloc.ct.forest.settings import StepSettings


@dataclass(frozen=True, eq=False)
class Samples:
    """The voxels of one or more views, view after view."""

    table: np.ndarray  # (voxels, patches) uint8
    points: np.ndarray  # (voxels, 3), mm
    is_inside: np.ndarray  # (voxels,): in the organ or, for the global forest, in a real patient
    is_near: np.ndarray  # (voxels,): whether it learns the walls at all
    counts: np.ndarray  # (views,): voxels in each
    walls: np.ndarray  # (views, walls), mm
    is_known: np.ndarray  # (views, walls)
    patients: np.ndarray  # (views,)

    @classmethod
    def of_view(
        cls,
        probes: Probes,
        *,
        walls: np.ndarray,
        is_known: np.ndarray,
        is_inside: np.ndarray | bool,
        is_near: np.ndarray | bool,
        patient: int,
    ) -> "Samples":
        count = len(probes.points)
        return cls(
            table=probes.table(),
            points=probes.points.astype(np.float32),
            is_inside=np.full(count, is_inside),
            is_near=np.full(count, is_near),
            counts=np.array([count]),
            walls=walls.reshape(1, -1).astype(np.float32),
            is_known=is_known.reshape(1, -1),
            patients=np.array([patient]),
        )

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        if not any(part.is_near.any() for part in parts):
            raise InputError("The training scans show no tissue where their organs are. Are they CT, in HU?")
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def views(self) -> np.ndarray:
        """The view of each voxel."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


def random_patches(step: StepSettings, rng: np.random.Generator) -> np.ndarray:
    """Patches (n, 2, 3) in mm, from the voxel outwards; the further, the larger. The first is empty."""
    distance = np.linspace(0.05, 1, step.patches)[:, None]
    centres = rng.uniform(-1, 1, (step.patches, 3)) * distance * step.patch_reach
    sizes = rng.uniform(0.1, 1, (step.patches, 3)) * (0.25 + 0.75 * distance) * step.patch_size
    sizes = np.maximum(sizes, 1.01 * step.spacing)
    patches = np.stack([centres - sizes / 2, centres + sizes / 2], axis=1).astype(np.float32)
    patches[0] = 0
    return patches
