"""The bundled models on real scouts. The network saw all but the two with readings, without labels."""

import json
from dataclasses import replace

import pytest

from organloc import InputError, locate_scout
from organloc.core.geometry import Box
from organloc.reading.dicom_scouts import read_scouts
from organloc.scout.model import METHODS

each_method = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize("folder", ["philips-chest", "siemens-lateral"])
def test_the_aam_is_within_20_mm_of_the_readings(real_data, folder):
    result = locate_scout(real_data / "scouts" / folder, method="aam")
    boxes = {
        "lung": Box.union([result["lung_left"].box, result["lung_right"].box]),
        "heart": result["heart"].box,
    }
    for name, z in json.loads((real_data / "scouts/readings.json").read_bytes())[folder].items():
        organ, end = name.split("_")
        assert boxes[organ].walls[int(end == "top"), 2] == pytest.approx(z, abs=20), name
    assert result.plans["chest"] is not None


@pytest.mark.parametrize("view", ["ap", "lateral"])
@each_method
def test_either_view_alone_finds_the_chest(real_data, method, view):
    result = locate_scout(read_scouts(real_data / "scouts/philips-chest").views[view], method=method)
    assert result["lung_right"].status == "complete"
    assert result["lung_right"].box.max[2] == pytest.approx(400, abs=20)


@pytest.mark.parametrize(
    ("folder", "end"),
    [
        ("ge-neck", "inferior"),
        ("siemens-neck", "inferior"),
        ("siemens-abdomen", "superior"),
        ("siemens-prone-abdomen", "superior"),
    ],
)
@each_method
def test_part_of_a_chest_is_never_complete(real_data, method, folder, end):
    result = locate_scout(real_data / "scouts" / folder, method=method)
    for organ in ("lung_left", "lung_right", "heart"):
        assert result[organ].status == "absent" or end in result[organ].cut
    assert result.plans["chest"] is None
    beyond = {"inferior": "lung_corner", "superior": "lung_top"}[end]
    assert all(mark.inferred for mark in result.landmarks["ap"] if mark.name.startswith(beyond))


@each_method
def test_a_phantom_has_no_organs_and_no_landmarks(real_data, method):
    result = locate_scout(real_data / "scouts/ge-phantom", method=method)
    assert {organ.status for organ in result.values()} == {"absent"}
    assert not any(result.landmarks.values())


@each_method
def test_a_view_of_something_else_adds_nothing(real_data, method):
    ap = read_scouts(real_data / "scouts/philips-chest").views["ap"]
    phantom = read_scouts(real_data / "scouts/ge-phantom").views["lateral"]
    result = locate_scout([ap, replace(phantom, origin=(phantom.origin[0], 400.0))], method=method)
    assert not [mark for mark in result.landmarks["lateral"] if not mark.inferred]


@each_method
def test_axial_slices_are_refused(real_data, method):
    with pytest.raises(InputError, match=r"(?i)axial"):
        locate_scout(real_data / "dicom/abdomen-jpeg2000", method=method)
