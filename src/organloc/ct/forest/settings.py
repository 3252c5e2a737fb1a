"""The parameters of the cascade. A model stores the ones that it was trained with."""

from dataclasses import astuple, dataclass, fields
from typing import Any

# What model files call the fields below, in their order.
KEYS = (
    "global_step",
    "local_step",
    "views",
    "training_threshold",
    "voting_threshold",
    "local_passes",
    "edge_passes",
)
STEP_KEYS = (
    *("spacing", "patch_reach", "patch_size", "near_offset", "patches", "tries", "samples"),
    *("trees", "depth", "least_leaf", "most_leaves", "voters", "best_share"),
)


@dataclass(frozen=True, kw_only=True)
class StepSettings:
    """The global step, or the local one. Lengths are in millimetres."""

    # Training
    spacing: float  # of the integral volume
    patch_reach: float  # the furthest that a patch's centre lies from its voxel, along each axis
    patch_size: float  # the longest side of a patch
    near_offset: float  # splits weigh offsets up to this in full, and longer ones by their logarithm
    patches: int = 512  # how many the features choose from
    tries: int = 256  # features tried at each node
    samples: int  # training voxels
    trees: int
    depth: int
    least_leaf: int  # training voxels
    most_leaves: int  # in a tree, after pruning
    # Locating
    voters: int
    best_share: float  # of the votes, which count


@dataclass(frozen=True, kw_only=True)
class Settings:
    global_step: StepSettings = StepSettings(
        spacing=6.0,
        patch_reach=130.0,
        patch_size=80.0,
        near_offset=60.0,
        samples=400_000,
        trees=8,
        depth=18,
        least_leaf=20,
        most_leaves=4500,
        voters=3000,
        best_share=0.08,
    )
    local_step: StepSettings = StepSettings(
        spacing=3.0,
        patch_reach=42.0,
        patch_size=30.0,
        near_offset=15.0,
        samples=300_000,
        trees=10,
        depth=18,
        least_leaf=10,
        most_leaves=6000,
        voters=1000,
        best_share=0.07,
    )
    views: int = 1000  # augmented copies of the training scans, in all
    training_threshold: float = 0.3  # the level of a confidence map above which voxels train a local forest
    voting_threshold: float = 0.2  # and above which they vote
    local_passes: int = 2
    edge_passes: int = 2  # further ones, which follow the organ outwards

    def to_dict(self) -> dict[str, Any]:
        global_step, local_step, *rest = astuple(self)
        steps = [dict(zip(STEP_KEYS, step, strict=True)) for step in (global_step, local_step)]
        return dict(zip(KEYS, [*steps, *rest], strict=True))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Settings":
        stored = {"edge_passes": 0} | stored  # a forest of release 0.1 was calibrated without them
        global_step, local_step, *rest = (stored[key] for key in KEYS)
        steps = [_built(StepSettings, [step[key] for key in STEP_KEYS]) for step in (global_step, local_step)]
        return _built(cls, [*steps, *rest])


def _built(kind: Any, values: list[Any]) -> Any:
    return kind(**{field.name: value for field, value in zip(fields(kind), values, strict=True)})
