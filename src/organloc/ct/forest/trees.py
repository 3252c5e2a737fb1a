"""A trained regression forest, in flat arrays."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from organloc.core.compiled import kernel
from organloc.ct.forest.features import Probes, patch_mean

DEVIATION_STEPS = 4  # per doubling, in the stored standard deviations
SHARE_STEPS = 31  # in the stored shares
_VARIANCES = (4.0 ** (np.arange(256).clip(max=100) / DEVIATION_STEPS)).astype(np.float32)

STORED_KEYS = ("patches", "tree_sizes", "is_split", "splits", "means", "deviations", "inside")  # by field


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes lie tree after tree, each breadth first, so the children of a node need not be stored.

    A leaf is a Gaussian over the offsets from a voxel to the walls: six for each organ that the forest knows.
    """

    patches: np.ndarray  # (patches, 2, 3), mm
    tree_sizes: np.ndarray  # nodes in each tree
    is_split: np.ndarray  # (nodes,)
    splits: np.ndarray  # (3, splits) int16: go right if the first patch less the second exceeds the third
    means: np.ndarray  # (walls, leaves) int16, mm
    deviations: np.ndarray  # (walls, leaves) uint8: log2 of the standard deviation, in DEVIATION_STEPS
    inside: np.ndarray  # (leaves,) uint8: how many of its training voxels lay in an organ, in SHARE_STEPS

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {
            f"{prefix}.{key}": getattr(self, field.name)
            for key, field in zip(STORED_KEYS, fields(self), strict=True)
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], prefix: str) -> "Forest":
        forest = cls(*(arrays[f"{prefix}.{key}"] for key in STORED_KEYS))
        forest._check()
        return forest

    def leaves(self, probes: Probes) -> np.ndarray:
        """The leaf that each voxel reaches in each tree: shape (trees, voxels)."""
        return _descend(self._nodes, self._roots, probes.sums, probes.voxels, probes.corners, probes.scales)

    def predict(self, probes: Probes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Walls (mm) and their variances, both (walls, voxels), and each voxel's chance of being inside."""
        leaves = self.leaves(probes)
        offsets, variances = _pool(leaves, *self._gaussians, _VARIANCES)
        walls = offsets.reshape(-1, 3, len(probes.points)) + probes.points.T.astype(np.float32)
        return walls.reshape(offsets.shape), variances, self.inside[leaves].mean(axis=0) / SHARE_STEPS

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.cumsum(self.tree_sizes, dtype=np.int64) - self.tree_sizes

    @cached_property
    def _nodes(self) -> np.ndarray:
        """Rows of first patch, second patch, threshold, and left child or, for leaf n, -1 - n."""
        nodes = np.zeros((len(self.is_split), 4), np.int32)
        trees = np.repeat(np.arange(len(self.tree_sizes)), self.tree_sizes)
        nodes[self.is_split, :3] = self.splits.T
        nodes[:, 3] = np.where(
            self.is_split, 2 * self.is_split.cumsum() - 1 + trees, -(~self.is_split).cumsum()
        )
        return nodes

    @cached_property
    def _gaussians(self) -> tuple[np.ndarray, np.ndarray]:
        """Leaf by leaf, for the cache's sake; wall by wall they compress better."""
        return np.ascontiguousarray(self.means.T), np.ascontiguousarray(self.deviations.T)

    def _check(self) -> None:
        """The kernels trust their indices, so a damaged file must stop here."""
        children = self._nodes[self.is_split, 3]
        leaf_count = np.count_nonzero(~self.is_split)
        if not (
            self.means.shape == self.deviations.shape == (len(self.means), leaf_count)
            and self.deviations.dtype == np.uint8
            and np.isin(self.splits[:2], range(len(self.patches))).all()
            and (children > np.flatnonzero(self.is_split)).all()
            and (children + 1 < len(self.is_split)).all()
        ):
            raise ValueError("its trees do not fit together")


@kernel()
def _descend(
    nodes: np.ndarray,
    roots: np.ndarray,
    sums: np.ndarray,
    voxels: np.ndarray,
    corners: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """All voxels go down a level before any goes further, so that their reads from memory overlap."""
    leaves = np.empty((len(roots), len(voxels)), np.int32)
    for tree, root in enumerate(roots):
        at = np.full(len(voxels), root, np.uint32)
        moving = np.arange(len(voxels)).astype(np.uint32)
        count = len(voxels) if nodes[root, 3] >= 0 else 0
        while count:
            still = 0
            for place in range(count):
                row = moving[place]
                node, voxel = at[row], voxels[row]
                first = patch_mean(sums, voxel, corners, scales, np.uint32(nodes[node, 0]))
                second = patch_mean(sums, voxel, corners, scales, np.uint32(nodes[node, 1]))
                at[row] = nodes[node, 3] + (first - second > nodes[node, 2])
            for place in range(count):
                moving[still] = row = moving[place]
                still += nodes[at[row], 3] >= 0
            count = still
        for row in range(len(voxels)):
            leaves[tree, row] = -1 - nodes[at[row], 3]
    return leaves


@kernel(fastmath=True, error_model="numpy")
def _pool(
    leaves: np.ndarray, means: np.ndarray, deviations: np.ndarray, variance_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mix the trees' Gaussians, the sharp ones weighing more. Trees that disagree widen the result."""
    trees, voxels = leaves.shape
    walls = means.shape[1]
    offsets, variances = np.empty((walls, voxels), np.float32), np.empty((walls, voxels), np.float32)
    precision_of = 1 / variance_of
    for voxel in range(voxels):
        for wall in range(walls):
            weight = first = second = 0.0
            for tree in range(trees):
                leaf = np.uint32(leaves[tree, voxel])
                precision, mean = precision_of[deviations[leaf, wall]], np.float32(means[leaf, wall])
                weight += precision
                first += precision * mean
                second += precision * mean * mean
            offsets[wall, voxel] = first / weight
            variances[wall, voxel] = (trees + second) / weight - (first / weight) ** 2
    return offsets, variances
