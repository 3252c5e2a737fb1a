import numpy as np
import pytest

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import group
from organloc.ct.model import load_model
from organloc.reading.example import example_labels, example_volume
from organloc.training.ct import variants
from organloc.training.ct.evaluation import Outcome, box_figures, outcomes_of
from organloc.training.ct.margins import Margins, WallErrors
from organloc.training.ct.measures import map_measures, wall_distance
from organloc.training.datasets.case import LabelledScan, Reference

ORGANS = group("default")
CUBE = Box((0, 0, 0), (10, 10, 10))
BY_PEOPLE = Reference(CUBE, "people", "people")


@pytest.fixture(scope="module")
def scan():
    volume, labels = example_volume(), example_labels()
    references = {}
    for label, name in enumerate(ORGANS, 1):
        indices = np.argwhere(labels == label)
        references[name] = Reference(volume.grid.box_of(indices.min(0), indices.max(0) + 1), "model", "model")
    return LabelledScan(Raster(volume.voxels, volume.grid.box), labels, references)


def test_walls_at_the_edge_of_the_scan_earn_nothing():
    reference = Reference(CUBE, "people", "people", ("superior", "inferior"))
    assert wall_distance(CUBE.grown((3, 3, 0)), reference) == 3


def test_map_measures_of_a_half_sure_shifted_map():
    mask = np.zeros((20, 20, 20), bool)
    mask[4:14, 4:14, 4:14] = True
    box = Box((0, 0, 0), (40, 40, 40))
    assert map_measures(Raster(mask * 1.0, box), Raster(mask, box)).contour_distance == 0
    measures = map_measures(Raster(np.roll(mask, 2, axis=0) * 0.6, box), Raster(mask, box))
    assert (measures.sensitivity, measures.precision) == pytest.approx((0.48, 0.8))
    assert 1 < measures.contour_distance < 4


def test_a_rare_organ_weighs_fully():
    outcomes = [Outcome("c", str(n), "liver", BY_PEOPLE, "complete", 1.0, 1.0, 0.9) for n in range(9)]
    outcomes.append(Outcome("c", "0", "stomach", BY_PEOPLE, "complete", 11.0, 11.0, 0.5))
    overall = box_figures(outcomes)["all organs"]
    assert (overall["mean"], overall["count"], overall["patients"]) == (6, 10, 9)


def test_a_missed_organ_counts_50_mm(scan):
    air = LabelledScan(
        Raster(np.full(scan.hu.shape, -1000, np.int16), scan.hu.box), scan.labels, scan.references
    )
    liver = box_figures(outcomes_of(load_model(), air, ORGANS, "case", "patient"))["liver"]
    assert (liver["missed"], liver["iou"]) == (1, 0)
    assert liver["mean"] == 50


def test_conformal_margins_cover_new_errors_and_follow_the_spread():
    rng = np.random.default_rng(0)
    spreads = rng.uniform(1, 10, (2300, 2, 3))
    errors = [
        WallErrors(str(n), "liver", 1.0, rng.normal(0, spread), spread) for n, spread in enumerate(spreads)
    ]
    margins = Margins.fitted(errors[:300])
    held = np.mean([(error.shortfall <= margins.of(error)).all() for error in errors[300:]])
    assert 0.94 < held < 0.995
    few = Margins.fitted(errors[:2])
    assert np.mean([(error.shortfall <= few.of(error)).all() for error in errors[300:]]) > 0.95


def test_a_cut_scan_has_the_right_references(scan):
    walls = scan.hu.box.walls
    walls[1, 2] = scan.references["liver"].box.centre[2]
    cut = variants.cropped(scan, Box.from_walls(walls), ORGANS)
    assert cut.references["liver"].cut == ("superior",)
    assert cut.references["heart"].box is None
    assert cut.references["urinary_bladder"] == scan.references["urinary_bladder"]
