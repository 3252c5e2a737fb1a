import json

import numpy as np
import pytest
from support.toy_scouts import TEMPLATE, blank_scout, told, told_model

from organloc import InputError
from organloc.export import export_result
from organloc.scout.localizer import analyse
from organloc.training.scout.markups import read_landmarks

VIEWS = ("ap", "lateral")


def write(path, points, *, encoding="utf-8", **markup):
    controls = [{"label": label, "position": position} for label, position in points.items()]
    content = {
        "markups": [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": controls} | markup]
    }
    path.write_text(json.dumps(content), encoding=encoding)
    return [path]


@pytest.mark.parametrize(
    "label",
    [
        "6",
        "06",
        "AP-6",
        "ap6",
        "F-6",
        "F_1-6",
        "lung_top_right",
        "Right lung top",
        "6 lung top R",
        "AP lung-top-right",
    ],
)
def test_a_label_is_a_number_or_a_name(tmp_path, label):
    found = read_landmarks(
        write(tmp_path / "F.mrk.json", {label: [-45, 143, 400], "3": [-130, 143, 200]}), VIEWS
    )
    np.testing.assert_array_equal(found["ap"][[5, 2]], [(-45, 400), (-130, 200)])
    assert np.isnan(found["ap"][:, 0]).sum() == 19
    assert np.isnan(found["lateral"]).all()


@pytest.mark.parametrize(
    ("factors", "markup"),
    [
        ((-1, -1, 1), {"coordinateSystem": "RAS"}),
        (1000, {"coordinateUnits": "um"}),
        (1, {"coordinateUnits": ["mm", "UCUM", "millimeter"]}),
        (1, {"encoding": "utf-8-sig"}),
    ],
)
def test_frames_and_units_give_the_same_positions(tmp_path, factors, markup):
    points = {
        "1": np.multiply((5, 90, -80), factors).tolist(),
        "5": np.multiply((5, 30, 120), factors).tolist(),
    }
    found = read_landmarks(write(tmp_path / "F.mrk.json", points, **markup), VIEWS)
    np.testing.assert_allclose(found["lateral"][[0, 4]], [(90, -80), (30, 120)])


def test_a_lone_point_takes_its_view_from_the_files_name_or_the_only_scout(tmp_path):
    point = {"heart top": [1, 2, 3]}
    assert read_landmarks(write(tmp_path / "P1_LAT.mrk.json", point), VIEWS)["lateral"][5].tolist() == [2, 3]
    assert read_landmarks(write(tmp_path / "F.mrk.json", point), ["ap"])["ap"][13].tolist() == [1, 3]


def test_one_list_may_hold_both_views(tmp_path):
    found = read_landmarks(write(tmp_path / "F.mrk.json", {"AP 1": [9, 0, 3], "Lat 1": [0, 7, 3]}), VIEWS)
    assert (found["ap"][0].tolist(), found["lateral"][0].tolist()) == ([9, 3], [7, 3])


def test_skipped_points_stay_unknown(tmp_path):
    controls = [
        {"label": "1", "position": "", "positionStatus": "missing"},
        {"label": "2", "position": [0, 0, 0], "positionStatus": "undefined"},
        {"label": "3", "position": [1, 2, 3], "positionStatus": "defined"},
    ]
    found = read_landmarks(write(tmp_path / "ap.mrk.json", {}, controlPoints=controls), VIEWS)
    assert np.flatnonzero(np.isfinite(found["ap"][:, 0])).tolist() == [2]


def test_our_own_export_reads_back(tmp_path):
    model = told_model({view: told(view, {"heart": [(-50, -60), (80, 20)]}) for view in VIEWS})
    files = export_result(analyse(model, {view: blank_scout(view) for view in VIEWS}), tmp_path, ["slicer"])
    np.testing.assert_allclose(np.vstack(list(read_landmarks(files, VIEWS).values())), TEMPLATE)


@pytest.mark.parametrize(
    ("name", "points", "message"),
    [
        ("F", {"5": [1, 2, 3]}, "Cannot tell which view"),
        ("ap", {"0": [1, 2, 3]}, "from 1 to 21"),
        ("ap", {"lung top rihgt": [1, 2, 3]}, "Did you mean lung_top_right"),
        ("ap", {"6": [1, 2, 3], "lung_top_right": [50, 2, 3]}, "placed twice"),
        ("ap", {"7 lung_top_right": [1, 2, 3]}, "is number 6"),
        ("ap", {"6": [1, 2]}, "not a 3D Slicer point list"),
    ],
)
def test_an_unclear_point_is_refused_with_its_file(tmp_path, name, points, message):
    with pytest.raises(InputError, match=f"{name}.mrk.json.*{message}"):
        read_landmarks(write(tmp_path / f"{name}.mrk.json", points), VIEWS)
