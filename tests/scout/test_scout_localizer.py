import json

import numpy as np
import pytest
from support.toy_scouts import blank_scout, told, told_model

from organloc import InputError, locate_scout
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.models import StoredModel, bundled_path, read_model
from organloc.scout.boxes import shadow_of_box
from organloc.scout.localizer import analyse
from organloc.scout.model import load_model
from organloc.scout.projection import Fan

AP = {
    "lung_left": [(10, -90), (130, 120)],
    "lung_right": [(-130, -90), (-10, 120)],
    "heart": [(-50, -60), (80, 20)],
}
LATERAL = {
    "lung_left": [(-90, -100), (90, 120)],
    "lung_right": [(-90, -90), (90, 120)],
    "heart": [(-90, -60), (20, 20)],
}
BOTH = told_model({"ap": told("ap", AP), "lateral": told("lateral", LATERAL)})


def pair(ap=(-200, 200), lateral=(-200, 200)):
    return {"ap": blank_scout("ap", z=ap), "lateral": blank_scout("lateral", z=lateral)}


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("sides", [(-1, -1), (-1, 1), (1, -1), (1, 1)])
def test_magnification_is_undone_by_the_depth_from_the_other_view(sides):
    isocentre, middle, radius = (20.0, 150.0), (95.0, 60.0), 50
    grid = Raster(np.zeros((400, 400, 1), np.float32), Box((-200, -50, 0), (200, 350, 1)))
    grid.values[..., 0] = np.hypot(grid.centres(0)[:, None] - middle[0], grid.centres(1) - middle[1]) < radius
    scouts, estimates = {}, {}
    for view, centre, side in zip(("ap", "lateral"), isocentre, sides, strict=True):
        columns = centre + np.arange(-250, 250, 0.25)
        shaded = columns[Fan(view, isocentre, 550, side, columns).project(grid)[0] > 5]
        scouts[view] = blank_scout(view, half_width=400, centre=centre, source_side=side)
        estimates[view] = told(view, {"heart": [(shaded[0], -60), (shaded[-1], 20)]})
    box = analyse(told_model(estimates), scouts)["heart"].box
    np.testing.assert_allclose(box.walls, [(45, 10, -60), (145, 110, 20)], atol=2)
    assert np.abs(estimates["ap"].extents["heart"][:, 0] - (45, 145)).max() > 15
    np.testing.assert_allclose(shadow_of_box(box, "ap", scouts), estimates["ap"].extents["heart"], atol=0.1)


def test_a_whole_chest_is_complete_and_planned():
    result = analyse(BOTH, pair())
    assert [organ.status for organ in result.values()] == ["complete"] * 3
    assert result["left lung"].box.min[2] == -95
    assert result.plans["chest"].z_min < -95 < 120 < result.plans["chest"].z_max


def test_an_organ_that_runs_out_of_both_views_is_cut_at_the_longer_one():
    result = analyse(BOTH, pair(ap=(-200, 40), lateral=(-200, 100)))
    lung = result["lung_left"]
    assert (lung.status, lung.cut, lung.box.max[2]) == ("truncated", ("superior",), 100)
    assert result["heart"].status == "complete"
    assert result.plans["chest"] is None
    assert all(mark.inferred == (mark.position[1] > 40) for mark in result.landmarks["ap"])


def test_the_view_that_shows_an_end_supplies_it():
    lung = analyse(BOTH, pair(ap=(-200, 40)))["lung_left"]
    assert (lung.status, lung.box.max[2]) == ("complete", 120)


def test_padding_cuts_as_the_edge_of_the_image_does():
    scouts = pair()
    scouts["ap"].values[:, 110:] = np.nan
    assert analyse(BOTH, scouts)["lung_left"].cut == ("left",)


@pytest.mark.parametrize(("view", "unseen"), [("ap", 1), ("lateral", 0)])
def test_one_view_leaves_its_depth_null(view, unseen):
    result = analyse(BOTH, {view: blank_scout(view)})
    heart = result.to_dict()["organs"]["heart"]
    for walls in (
        heart["box"]["min"],
        heart["safe_box"]["max"],
        result.to_dict()["landmarks"][view][0]["mm"],
    ):
        assert [mm is None for mm in walls] == [axis == unseen for axis in range(3)]
    assert "one_view" in codes(result)


def test_a_doubtful_estimate_is_absent_and_has_no_landmarks():
    result = analyse(told_model({"ap": told("ap", AP, confidence=0.2)}), pair())
    assert {(organ.status, organ.box, organ.confidence) for organ in result.values()} == {
        ("absent", None, 0.2)
    }
    assert result.landmarks == {"ap": (), "lateral": ()}
    assert not any(result.plans.values())
    assert "no_organs" in codes(result)


def test_an_organ_beyond_the_image_is_absent():
    heart = analyse(BOTH, pair(ap=(60, 300), lateral=(60, 300)))["heart"]
    assert (heart.status, heart.confidence) == ("absent", 0)


def test_views_that_disagree_are_pointed_out():
    lower = {organ: np.subtract(extent, (0, 80)) for organ, extent in LATERAL.items()}
    model = told_model({"ap": told("ap", AP), "lateral": told("lateral", lower)})
    result = analyse(model, pair())
    assert "views_disagree" in codes(result)
    assert result.plans["chest"].z_min < -180 < 120 < result.plans["chest"].z_max
    assert "views_disagree" not in codes(analyse(BOTH, pair(ap=(-200, -20))))


def test_views_that_share_no_z_axis_are_not_averaged():
    far = {organ: np.add(extent, (0, 1000)) for organ, extent in LATERAL.items()}
    model = told_model({"ap": told("ap", AP), "lateral": told("lateral", far)})
    result = analyse(model, pair(lateral=(800, 1200)))
    np.testing.assert_array_equal(result["heart"].box.walls, [(-50, np.nan, -60), (80, np.nan, 20)])
    assert result["heart"].safe_box.max[2] == 40
    assert {"views_disagree", "one_view"} <= codes(result)


def test_margins_go_by_the_views_at_hand():
    model = BOTH.with_margins(
        {"ap+lateral": {"heart": np.full((2, 3), 3)}, "ap": {"heart": np.full((2, 3), 9)}}
    )
    assert analyse(model, pair())["heart"].safe_box.max[2] == 23
    assert analyse(model, {"ap": blank_scout("ap")})["heart"].safe_box.max[2] == 29


def test_the_json_has_landmarks_in_the_files_own_pixels():
    mirrored = blank_scout("ap", to_file_pixel=np.array([[-1.0, 0, 139], [0, 1, 0]]))
    content = json.loads(json.dumps(analyse(BOTH, pair() | {"ap": mirrored}).to_dict(), allow_nan=False))
    assert [len(content["landmarks"][view]) for view in ("ap", "lateral")] == [21, 13]
    assert content["landmarks"]["ap"][5] == {
        "number": 6,
        "name": "lung_top_right",
        "pixel": [84.5, 24.17],
        "mm": [-45, None, 125],
        "inferred": False,
    }
    assert {"z_min", "z_max"} <= content["plans"]["chest"].keys()
    assert content["outlines"]["lateral"].keys() == content["organs"].keys()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "No scouts"),
        (np.zeros((9, 9)), "all paths or all Scout"),
        ([blank_scout("ap"), "lateral.dcm"], "Scout and str"),
        ([blank_scout("ap"), blank_scout("ap")], "same view"),
        (blank_scout("ap", values=np.full((9, 9), np.nan)), "nothing but padding"),
    ],
)
def test_what_is_not_a_pair_of_scouts_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        locate_scout(source, method="aam")


def test_a_model_loads_once():
    assert load_model("aam") is load_model(path=bundled_path("scout", "aam"))


def test_a_wrong_method_or_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="Unknown method 'forest'"):
        load_model("forest")
    with pytest.raises(InputError, match="of the aam method"):
        load_model("network", bundled_path("scout", "aam"))
    with pytest.raises(InputError, match="Cannot read the model"):
        load_model(path=tmp_path / "none.npz")
    StoredModel("scout", "aam", {}, {}).save(tmp_path / "empty.npz")
    stored = read_model(bundled_path("scout", "aam"), task="scout")
    stored.arrays["detectors/ap/0/fine/features"][0, 3] = 100
    stored.save(tmp_path / "wild.npz")
    for name in ("empty.npz", "wild.npz"):
        with pytest.raises(InputError, match="damaged"):
            load_model(path=tmp_path / name)
