"""Fitting a Gaussian at every node of a grown tree, and pruning the tree by them."""

import numpy as np

from organloc.core.compiled import kernel

GUESS_WEIGHT, GUESS_VARIANCE = 0.02, 30.0**2  # of a wall that the scan does not show; mm²
FAR_WEIGHT = 1e-4  # of a voxel that only learns that it is not in the organ
PARENT_WEIGHT = 2.0  # in voxels: a leaf with few of its own cannot be much surer than its parent
LEAST_VARIANCE = 1.0  # mm²
LEAST_KNOWN_SHARE = 0.02
BISECTIONS = 20


@kernel(error_model="numpy")
def fit_gaussians(
    children: np.ndarray,
    ends: np.ndarray,
    points: np.ndarray,
    views: np.ndarray,
    is_near: np.ndarray,
    walls: np.ndarray,
    is_known: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, means and variances (nodes, walls) of the offsets of the voxels that pass each node."""
    count = walls.shape[1]
    weights, means = np.zeros((len(children), count)), np.zeros((len(children), count))
    variances, voxels = np.zeros((len(children), count)), np.zeros(len(children))
    for voxel, node in enumerate(ends):
        view = views[voxel]
        voxels[node] += 1
        for wall in range(count):
            offset = np.float64(walls[view, wall] - points[voxel, wall % 3])
            is_sure = is_near[voxel] and is_known[view, wall]
            weight = 1.0 if is_sure else GUESS_WEIGHT if is_near[voxel] else FAR_WEIGHT
            weights[node, wall] += weight
            means[node, wall] += weight * offset
            variances[node, wall] += weight * (offset**2 + (0.0 if is_sure else GUESS_VARIANCE))
    for node in range(len(children) - 1, -1, -1):
        left, right = children[node], children[node] + 1
        if left:
            voxels[node] = voxels[left] + voxels[right]
            for wall in range(count):
                weights[node, wall] = weights[left, wall] + weights[right, wall]
                means[node, wall] = means[left, wall] + means[right, wall]
                variances[node, wall] = variances[left, wall] + variances[right, wall]

    inherited = np.zeros((len(children), count))
    for node, child in enumerate(children):
        for wall in range(count):
            weight, prior = weights[node, wall], PARENT_WEIGHT if node else 0.0
            means[node, wall] /= weight
            squares = max(variances[node, wall] - weight * means[node, wall] ** 2, 0.0)
            variance = (squares + prior * inherited[node, wall]) / (weight + prior)
            if child:
                inherited[child, wall] = inherited[child + 1, wall] = variance
            # A node that mostly holds voxels which know nothing of the wall is unsure of it.
            variances[node, wall] = LEAST_VARIANCE + variance / max(weight / voxels[node], LEAST_KNOWN_SHARE)
    return weights, means, variances


@kernel()
def summed_upwards(children: np.ndarray, at_leaves: np.ndarray) -> np.ndarray:
    sums = at_leaves.copy()
    for node in range(len(children) - 1, -1, -1):
        if children[node]:
            sums[node] = sums[children[node]] + sums[children[node] + 1]
    return sums


def pruned(children: np.ndarray, costs: np.ndarray, most_leaves: int) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes stay, and which of them stay split, in the cheapest subtree with at most ``most_leaves``.

    ``costs`` is what each node would cost as a leaf. The price of a leaf rises until few enough are worth it.
    """
    low, high = 0.0, np.log1p(np.ptp(costs) * len(costs))
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        _, is_split = _cheapest_subtree(children, costs + np.expm1(middle))
        low, high = (low, middle) if is_split.sum() < most_leaves else (middle, high)
    return _cheapest_subtree(children, costs + np.expm1(high))


@kernel()
def _cheapest_subtree(children: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    costs = costs.copy()
    stays, is_split = np.zeros(len(children), np.bool_), np.zeros(len(children), np.bool_)
    for node in range(len(children) - 1, -1, -1):
        child = children[node]
        if child and costs[child] + costs[child + 1] < costs[node]:
            costs[node], is_split[node] = costs[child] + costs[child + 1], True
    stays[0] = True
    for node, child in enumerate(children):
        is_split[node] &= stays[node]
        if is_split[node]:
            stays[child] = stays[child + 1] = True
    return stays, is_split
