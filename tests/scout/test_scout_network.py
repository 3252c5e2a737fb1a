import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import organloc
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.reading.example import example_labels, example_volume
from organloc.scout.network.canvas import Canvas
from organloc.scout.network.decoding import Maps, find_extent, find_landmarks, find_outline

LUNGS = ("lung_left", "lung_right")


@pytest.fixture(scope="module")
def scouts():
    return organloc.simulate_scouts(example_volume()).views


@pytest.fixture(scope="module")
def result(scouts):
    return located(scouts)


def located(scouts):
    return organloc.locate_scout(scouts, method="network")


def lung_ends(result):
    return Box.union(result[lung].box for lung in LUNGS).walls[:, 2]


def true_lung_ends():
    z = Raster(example_labels(), example_volume().grid.box).centres(2)
    return z[np.isin(example_labels(), (8, 9)).any(axis=(0, 1))][[0, -1]] + np.array([-2, 2])


def rows_of(scout, low, high):
    first, last = np.maximum(scout.pixel_of(np.array([[0, high], [0, low]]))[:, 1].astype(int), 0)
    origin = tuple(scout.position_of(np.array([0, first])))
    return replace(scout, values=scout.values[first:last], origin=origin)


def test_the_lungs_are_found_and_the_plan_holds_them(result):
    low, high = true_lung_ends()
    assert list(lung_ends(result)) == [pytest.approx(low, abs=15), pytest.approx(high, abs=5)]
    assert result.plans["chest"].z_min < low and result.plans["chest"].z_max > high
    assert [len(marks) for marks in result.landmarks.values()] == [21, 13]
    assert (
        result["lung_right"].box.centre[0] < result["heart"].box.centre[0] < result["lung_left"].box.centre[0]
    )


@pytest.mark.parametrize("view", ["ap", "lateral"])
def test_either_view_works_alone(scouts, view):
    assert lung_ends(located(scouts[view])) == pytest.approx(true_lung_ends(), abs=15)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_lung_nearer_to_the_tube_gets_the_wider_shadow(scouts, side):
    result = located(replace(scouts["lateral"], source_side=side))
    assert side * (result["lung_left"].box.size[1] - result["lung_right"].box.size[1]) > 0


def test_the_scale_of_values_and_the_origin_change_nothing(scouts, result):
    moved = {
        view: replace(each, values=each.values * 7 - 1000, origin=(each.origin[0], each.origin[1] + 500.7))
        for view, each in scouts.items()
    }
    assert lung_ends(located(moved)) - 500.7 == pytest.approx(lung_ends(result), abs=0.1)


def test_strong_halos_move_the_lung_ends_little(scouts, result):
    enhanced = {
        view: replace(each, values=4 * each.values - 3 * ndimage.gaussian_filter(each.values, 8))
        for view, each in scouts.items()
    }
    assert lung_ends(located(enhanced)) == pytest.approx(lung_ends(result), abs=6)


def test_views_that_start_apart_are_lined_up(scouts, result):
    low, high = true_lung_ends()
    shorter = located(scouts | {"lateral": rows_of(scouts["lateral"], low - 60, high - 77)})
    assert lung_ends(shorter) == pytest.approx(lung_ends(result), abs=6)


def test_lung_bases_alone_are_truncated_and_give_no_plan(scouts):
    low, _ = true_lung_ends()
    bases = located({view: rows_of(each, low - 200, low + 110) for view, each in scouts.items()})
    assert all(bases[lung].cut == ("superior",) for lung in LUNGS) and bases.plans["chest"] is None
    top = bases.landmarks["ap"][5]
    assert top.inferred and top.position[1] > low + 110


def test_a_pelvis_a_blank_and_noise_show_no_lungs(scouts):
    low, _ = true_lung_ends()
    ap = scouts["ap"]
    noise = np.random.default_rng(0).normal(size=ap.values.shape).astype(np.float32)
    for scout in (
        rows_of(ap, low - 400, low - 150),
        replace(ap, values=noise * 0 + 5),
        replace(ap, values=noise),
    ):
        result = located(scout)
        assert {result[organ].status for organ in (*LUNGS, "heart")} == {"absent"}
        assert not result.landmarks["ap"]


def test_an_impossible_pixel_size_is_refused(scouts):
    with pytest.raises(organloc.InputError, match="PixelSpacing"):
        located(replace(scouts["ap"], spacing=(1000.0, 1000.0)))


def test_maps_are_read_to_a_fraction_of_a_cell():
    peak, gone = np.array([0, 0, 0.5, 0.5, 0, 0]), np.full(6, 0.01)
    mask = np.full((1, 6, 6), -1.0)
    mask[0, 2:, 1:4] = 1
    both = np.array([peak, peak])
    maps = Maps(
        Canvas((0, 100), (12, 12)), both, np.array([peak, gone]), both, np.array([gone, peak]), mask, peak
    )
    np.testing.assert_allclose(find_landmarks(maps, 2), [[18, 82], [np.nan, np.nan]])
    outline = find_outline(maps, 0)
    assert outline[:, 1].max() == 88
    assert find_extent(maps, 0, outline, np.array([[0, 64], [36, 100]])).tolist() == [[9, 64], [21, 82]]


def test_a_real_lateral_alone_errs_only_outwards(real_data):
    """The shoulders hide its lung apices: see the limit in docs/accuracy.md."""
    readings = json.loads((real_data / "scouts" / "readings.json").read_text())["siemens-lateral"]
    bottom, top = lung_ends(located(real_data / "scouts/siemens-lateral"))
    assert 0 <= readings["lung_bottom"] - bottom < 15 and 0 <= top - readings["lung_top"] < 25


def test_a_real_pair_agrees_with_its_readings(real_data):
    readings = json.loads((real_data / "scouts" / "readings.json").read_text())["philips-chest"]
    result = located(real_data / "scouts/philips-chest")
    ends = [*lung_ends(result), *result["heart"].box.walls[:, 2]]
    found = dict(zip(("lung_bottom", "lung_top", "heart_bottom", "heart_top"), ends, strict=True))
    assert np.mean([abs(found[name] - z) for name, z in readings.items()]) <= 12


@pytest.mark.parametrize(
    ("folder", "cut"),
    [
        ("ge-neck", "inferior"),
        ("siemens-neck", "inferior"),
        ("siemens-abdomen", "superior"),
        ("siemens-prone-abdomen", "superior"),
        ("ge-phantom", None),
    ],
)
def test_real_scouts_of_other_regions_give_no_chest_plan(real_data, folder, cut):
    result = located(real_data / "scouts" / folder)
    assert [result[lung].cut for lung in LUNGS] == [(cut,) if cut else ()] * 2
    assert result.plans["chest"] is None and result.plans["cardiac"] is None
