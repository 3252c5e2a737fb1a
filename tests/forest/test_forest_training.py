from dataclasses import replace

import numpy as np
import pytest
from support.toy_ct import QUICK, dataset_of, toy_scan

from organloc.core.errors import InputError
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.forest import ForestMethod
from organloc.ct.forest.voters import within
from organloc.ct.model import Calibration, load_model
from organloc.models import read_model
from organloc.threads import set_threads
from organloc.training.ct.forest import search, train_forest
from organloc.training.ct.forest.augmentation import Warp, random_view
from organloc.training.ct.forest.sampling import Sampler
from organloc.training.ct.forest.shapes import OrganShape
from organloc.training.ct.forest.survey import survey
from organloc.training.ct.forest.walls import own_walls
from organloc.training.ct.train import finished
from organloc.training.datasets.case import Dataset


@pytest.fixture(scope="module")
def scans():
    return [toy_scan(seed) for seed in range(5)]


@pytest.fixture(scope="module")
def stored(scans):
    return train_forest(dataset_of(scans), settings=QUICK)


def errors(stored, box="box"):
    """Wall distances (scans, organs, 2, 3) on new scans."""
    method, scans = ForestMethod(stored), [toy_scan(seed) for seed in range(100, 104)]
    return np.abs(
        [
            [
                getattr(estimate, box).walls - scan.references[name].box.walls
                for name, estimate in method.estimate(scan.hu, method.organs).items()
            ]
            for scan in scans
        ]
    )


def test_the_local_step_improves_on_the_global_one(stored):
    local = errors(stored).mean()
    assert local < 2.5
    assert local < 0.8 * errors(stored, "global_box").mean()


def test_boxes_alone_are_enough():
    dataset = dataset_of([toy_scan(seed, masks=False) for seed in range(5)])
    assert errors(train_forest(dataset, settings=QUICK)).mean() < 3


def test_no_scan_need_have_every_organ_labelled():
    dataset = dataset_of([toy_scan(seed, labelled=[("plum", "pear")[seed % 2]]) for seed in range(8)])
    assert errors(train_forest(dataset, settings=QUICK)).mean() < 3


def test_cut_organs_teach_no_false_wall():
    scans = [toy_scan(seed, top=90.0 if seed < 3 else 34.0) for seed in range(9)]
    assert scans[-1].references["plum"].cut == ("superior",)
    assert errors(train_forest(dataset_of(scans), settings=QUICK))[:, 0, 1, 2].mean() < 4


def test_the_sides_of_a_sliver_are_not_the_organs():
    walls = np.array([[[[0.0, 0, 0], [50, 50, top]]] for top in (100, 100, 90, 20)])
    is_cut = np.zeros(walls.shape, bool)
    is_cut[2:, 0, 1, 2] = True
    known = np.isfinite(own_walls(walls, is_cut)).reshape(4, 6)
    assert known[2].tolist() == [True, True, True, True, True, False]
    assert known[3].tolist() == [False, False, True, False, False, False]


def test_one_scan_and_one_organ_train():
    scan = toy_scan(0, labelled=["plum"])
    stored = train_forest(dataset_of([scan]), settings=replace(QUICK, views=4))
    assert stored.metadata["organs"] == ["plum"]
    assert (
        ForestMethod(stored).estimate(scan.hu, ["plum", "pear"])["plum"].box.iou(scan.references["plum"].box)
        > 0.6
    )


def test_an_organ_that_one_scan_in_many_shows_is_learnt():
    lacking = toy_scan(1, top=-8.0)
    assert lacking.references["plum"].box is None
    scan = toy_scan(0)
    method = ForestMethod(train_forest(dataset_of([scan] + [lacking] * 60), settings=QUICK))
    assert method.estimate(scan.hu, ["plum"])["plum"].box.iou(scan.references["plum"].box) > 0.6


def test_a_data_set_without_boxes_is_refused():
    with pytest.raises(InputError, match="nothing to learn"):
        train_forest(dataset_of([toy_scan(0, labelled=[])]))


def test_a_seed_gives_one_model_on_any_number_of_threads(stored, scans):
    set_threads(1)
    try:
        again = train_forest(dataset_of(scans), settings=QUICK)
    finally:
        set_threads(None)
    for name, array in stored.arrays.items():
        np.testing.assert_array_equal(again.arrays[name], array)


def test_a_saved_model_finds_the_same(stored, tmp_path):
    stored.save(tmp_path / "model.npz")
    loaded = read_model(tmp_path / "model.npz", task="ct")
    np.testing.assert_array_equal(errors(loaded), errors(stored))


def test_a_model_with_a_part_missing_is_refused(stored, tmp_path):
    del (arrays := dict(stored.arrays))["local1.means"]
    finished(replace(stored, arrays=arrays), Calibration([1], 0, 1, 1), Dataset((), ())).save(
        tmp_path / "m.npz"
    )
    with pytest.raises(InputError, match="damaged"):
        load_model(path=tmp_path / "m.npz")


def test_boxes_move_with_the_scan(stored):
    hu, method, shift = toy_scan(100).hu, ForestMethod(stored), np.array([333.3, -71.7, 1234.5])
    here = method.estimate(hu, ["plum"])["plum"]
    there = method.estimate(Raster(hu.values, Box.from_walls(hu.box.walls + shift)), ["plum"])["plum"]
    np.testing.assert_allclose(there.box.walls - shift, here.box.walls, atol=0.01)


def test_an_organ_is_found_the_same_alone_as_among_others(stored):
    hu, method = toy_scan(100).hu, ForestMethod(stored)
    assert method.estimate(hu, ["pear"])["pear"].box == method.estimate(hu, ["plum", "pear"])["pear"].box


def test_air_holds_nothing(stored):
    air = Raster(np.full((30, 30, 30), -1000, np.int16), Box((0, 0, 0), (90, 90, 90)))
    assert ForestMethod(stored).estimate(air, ["plum"]) == {}


def test_more_scans_take_no_more_voxels(scans):
    dataset = dataset_of(scans * 12)
    patches = np.array([[[-6.0] * 3, [6.0] * 3]])
    samples = Sampler(dataset, survey(dataset), QUICK).for_global_step(patches, np.random.default_rng(0))
    assert len(set(samples.patients[samples.patients >= 0])) == 60
    assert len(samples.table) < 1.1 * QUICK.global_step.samples


@pytest.mark.parametrize("seed", range(5))
def test_a_warp_moves_the_walls_with_the_image(seed, monkeypatch):
    for chance in ("ARMS", "CUT", "NARROW", "CLIP", "THICK"):
        monkeypatch.setattr(f"organloc.training.ct.forest.augmentation.{chance}_CHANCE", 0)
    scan, rng = toy_scan(seed), np.random.default_rng(seed)
    warp = Warp.random(scan.hu.box.centre, rng)
    view = random_view(scan, warp, rng)
    shape = OrganShape(scan, "pear", 1, scan.references["pear"].box.walls, np.ones((2, 3), bool))
    points = view.grid.index_to_world(np.argwhere(view.values < 32))
    dark = within(Box.from_walls(shape.walls_in(warp)).grown(5), points)
    np.testing.assert_allclose(Box.around(dark).grown(1.5).walls, shape.walls_in(warp), atol=4.5)


def test_the_search_keeps_each_best_value_for_the_next_parameter():
    def error(settings):
        return abs(settings.local_step.depth - 7) + abs(settings.views - settings.local_step.depth)

    grid = {"local_step.depth": (5, 7, 9), "views": (5, 7, 18)}
    best = search.greedy_search(replace(QUICK, views=7), grid, error)
    assert (best.local_step.depth, best.views) == (7, 7)


def test_folds_part_patients_not_scans(scans):
    dataset = dataset_of(scans * 2)
    dataset = replace(
        dataset, cases=tuple(replace(c, patient=f"p{n % 5}") for n, c in enumerate(dataset.cases))
    )
    folds = search.patient_folds(dataset, seed=0)
    assert sorted(c.id for _, held_out in folds for c in held_out.cases) == sorted(
        c.id for c in dataset.cases
    )
    for training, held_out in folds:
        assert not {c.patient for c in training.cases} & {c.patient for c in held_out.cases}


def test_the_search_leaves_a_bad_start(scans, monkeypatch):
    monkeypatch.setattr(search, "TRAINING_GRID", {"local_step.depth": (12,)})
    monkeypatch.setattr(search, "VOTING_GRID", {"local_step.best_share": (0.07,)})
    start = replace(QUICK, views=8, local_step=replace(QUICK.local_step, depth=1, best_share=1.0))
    found = train_forest(dataset_of(scans), settings=start, search=True).metadata["settings"]["local_step"]
    assert (found["depth"], found["best_share"]) == (12, 0.07)


def test_the_search_needs_three_patients(scans):
    with pytest.raises(InputError, match="3 training patients"):
        train_forest(dataset_of(scans[:2]), search=True)


def test_the_search_grids_name_real_settings():
    for name, values in {**search.TRAINING_GRID, **search.VOTING_GRID}.items():
        assert len({search.changed(QUICK, name, value) for value in values}) == len(values)
