from dataclasses import replace

import numpy as np
import pytest
from support.toy_ct import QUICK, toy_scan

from organloc.ct.forest.features import probe
from organloc.ct.forest.tissue import tissue_image
from organloc.ct.forest.trees import Forest
from organloc.ct.forest.voters import body_points
from organloc.training.ct.forest.fitting import fit_forest, split_targets
from organloc.training.ct.forest.growing import grow_tree, route
from organloc.training.ct.forest.leaves import fit_gaussians, pruned
from organloc.training.ct.forest.samples import Samples, random_patches


@pytest.fixture(scope="module")
def voxels():
    """Voxels of one scan that learn one organ's walls: their probes, patches and samples."""
    scan, rng = toy_scan(0), np.random.default_rng(0)
    tissue, patches = tissue_image(scan.hu), random_patches(QUICK.local_step, rng)
    probes = probe(tissue, body_points(tissue, 4000, rng), patches, 3.0)
    walls = scan.references["plum"].box.walls
    flags = {"is_known": np.ones(6, bool), "is_inside": False, "is_near": True}
    return probes, patches, Samples.of_view(probes, walls=walls, patient=0, **flags)


def fitted(samples, patches, step, **changes):
    return fit_forest(samples, patches, replace(step, **changes), np.random.default_rng(0), "")


def test_a_tree_finds_the_feature_that_matters():
    table = np.random.default_rng(0).integers(0, 256, (2000, 16), dtype=np.uint8)
    table[:, 0] = 0
    targets = (table[:, 8:9] > 100).astype(np.float32)
    ends = route(table, grow_tree(table, targets, np.arange(2000), 8, 5, 16, 0))
    means = np.bincount(ends, targets[:, 0])[ends] / np.bincount(ends)[ends]
    assert np.abs(means - targets[:, 0]).mean() < 0.03


def test_running_a_tree_on_the_image_meets_the_leaves_that_were_fitted(voxels):
    probes, patches, samples = voxels
    forest = fitted(samples, patches, QUICK.local_step, least_leaf=15)
    for leaves in forest.leaves(probes):
        counts = np.bincount(leaves)[leaves]
        assert counts.min() >= 15
        offsets = samples.walls[0, 4] - samples.points[:, 1]
        error = np.bincount(leaves, offsets)[leaves] / counts - forest.means[4, leaves]
        assert (np.abs(error) <= 0.51 + 0.3 * 2 ** (forest.deviations[4, leaves] / 4)).all()


def test_depth_and_pruning_bound_a_tree(voxels):
    _, patches, samples = voxels
    assert (fitted(samples, patches, QUICK.local_step, depth=3).tree_sizes == 15).all()
    leaves = (fitted(samples, patches, QUICK.local_step, most_leaves=40).tree_sizes + 1) // 2
    assert 30 <= leaves.min() <= leaves.max() <= 40


def test_pruning_drops_the_split_that_gains_least():
    children = np.array([1, 3, 5, 0, 0, 0, 0], np.int32)
    stays, is_split = pruned(children, np.array([100.0, 30, 30, 14, 14, 5, 5]), 3)
    assert np.flatnonzero(stays).tolist() == [0, 1, 2, 5, 6]
    assert np.flatnonzero(is_split).tolist() == [0, 2]


def test_walls_that_a_scan_does_not_show_hardly_move_a_leaf():
    root, walls = np.zeros(1, np.int32), np.array([[10.0] * 6, [-30.0] * 6], np.float32)
    is_known = np.array([[True] * 6, [True] * 5 + [False]])
    ends, points, views = np.zeros(2, np.int32), np.zeros((2, 3), np.float32), np.arange(2)
    _, means, _ = fit_gaussians(root, ends, points, views, np.ones(2, bool), walls, is_known)
    np.testing.assert_allclose(means[0], [-10] * 5 + [10], atol=1)


def test_split_targets_are_decorrelated(voxels):
    correlations = np.corrcoef(split_targets(voxels[2], QUICK.local_step)[:, :6].T)
    np.testing.assert_allclose(correlations, np.eye(6), atol=1e-3)


@pytest.mark.parametrize("name", ["splits", "means", "is_split"])
def test_damaged_trees_are_refused_before_they_run(voxels, name):
    _, patches, samples = voxels
    arrays = fitted(samples, patches, QUICK.local_step, depth=3).to_arrays("f")
    damage = {"splits": lambda a: a + 999, "means": lambda a: a[:, 1:], "is_split": lambda a: a[::-1]}[name]
    with pytest.raises(ValueError, match="do not fit"):
        Forest.from_arrays({**arrays, f"f.{name}": damage(arrays[f"f.{name}"])}, "f")
