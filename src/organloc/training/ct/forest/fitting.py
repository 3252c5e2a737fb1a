"""From training voxels to a forest: whitening, bagging, growing, Gaussian leaves and pruning."""

import numpy as np

from organloc.ct.forest.settings import StepSettings
from organloc.ct.forest.trees import DEVIATION_STEPS, SHARE_STEPS, Forest
from organloc.progress import tracked_map
from organloc.training.ct.forest.growing import grow_tree, route
from organloc.training.ct.forest.leaves import fit_gaussians, pruned, summed_upwards
from organloc.training.ct.forest.samples import Samples

MOST_COMPONENTS = 6
# Whitening lifts the weak directions, which tell patients apart more than places. This share of the
# third variance (the first three are a voxel's place), added to each, keeps them from ruling the splits.
WHITENING_FLOOR = 0.3
INSIDE_WEIGHT = 2.5  # of lying in the organ, beside the whitened offsets
IMPURITY_COST = 4.0  # likewise when pruning, beside the entropy of the offsets
CHUNK = 20_000  # voxels whose offsets are held at once


def fit_forest(
    samples: Samples, patches: np.ndarray, step: StepSettings, rng: np.random.Generator, description: str
) -> Forest:
    targets = split_targets(samples, step)
    trees = tracked_map(
        lambda seed: fit_tree(samples, targets, step, seed), rng.spawn(step.trees), description
    )
    is_split, splits, means, deviations, inside = (
        np.concatenate(part, axis=-1) for part in zip(*trees, strict=True)
    )
    sizes = np.array([len(tree[0]) for tree in trees])
    return Forest(patches, sizes, is_split, splits, means, deviations, inside)


def split_targets(samples: Samples, step: StepSettings) -> np.ndarray:
    """What the splits try to tell apart: the whitened offsets, and whether a voxel is in the organ."""
    views = samples.views

    def offsets(rows: np.ndarray) -> np.ndarray:
        voxels = np.tile(samples.points[rows], samples.walls.shape[1] // 3)
        return np.arcsinh((samples.walls[views[rows]] - voxels) / step.near_offset)

    near = np.flatnonzero(samples.is_near)
    targets = np.zeros((len(views), MOST_COMPONENTS + 1), np.float32)
    targets[:, -1] = INSIDE_WEIGHT * samples.is_inside
    if len(near) > MOST_COMPONENTS:
        some = offsets(near[:: 1 + len(near) // CHUNK])
        variances, directions = (part[..., -MOST_COMPONENTS:] for part in np.linalg.eigh(np.cov(some.T)))
        whitening = directions / np.sqrt(variances + WHITENING_FLOOR * variances[-3] + 1e-12)
        for rows in np.array_split(near, 1 + len(near) // CHUNK):
            targets[rows, :-1] = (offsets(rows) - some.mean(axis=0)) @ whitening
    return targets


def fit_tree(
    samples: Samples, targets: np.ndarray, step: StepSettings, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """One tree's part of each array of a ``Forest``.

    The splits see a bag of patients. The leaves see all, so their variances include errors on the others.
    """
    views = samples.views
    # Phantoms have negative numbers. They are bagged apart, so that no bag is without a real patient.
    patients = np.unique(samples.patients)
    bags = [rng.choice(group, len(group)) for group in (patients[patients >= 0], patients[patients < 0])]
    rows = np.flatnonzero(np.isin(samples.patients, np.concatenate(bags))[views])
    seed = rng.integers(2**31)
    nodes = grow_tree(samples.table, targets, rows, step.depth, step.least_leaf, step.tries, seed)

    children, ends = np.ascontiguousarray(nodes[:, 3]), route(samples.table, nodes)
    weights, means, variances = fit_gaussians(
        children, ends, samples.points, views, samples.is_near, samples.walls, samples.is_known
    )
    voxels = summed_upwards(children, np.bincount(ends, minlength=len(nodes)).astype(float))
    inside = summed_upwards(children, np.bincount(ends, samples.is_inside, len(nodes))) / voxels
    entropy = (weights * np.log(variances)).sum(axis=1) / 2 + IMPURITY_COST * voxels * inside * (1 - inside)
    stays, is_split = pruned(children, entropy, step.most_leaves)
    is_leaf = stays & ~is_split
    # A vague mean needs fewer digits, and the file is smaller for it.
    steps = 2 ** np.maximum(np.floor(np.log2(variances[is_leaf]) / 2) - 1, 0)
    return (
        is_split[stays],
        nodes[is_split, :3].T.astype(np.int16),
        (np.round(means[is_leaf] / steps) * steps).T.astype(np.int16),
        (np.log2(variances[is_leaf].T) * DEVIATION_STEPS / 2).round().astype(np.uint8),
        (inside[is_leaf] * SHARE_STEPS).round().astype(np.uint8),
    )
