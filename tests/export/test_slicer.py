import json

import jsonschema
import numpy as np
import pytest
from support.results import BOXES, made_result

import organloc
from organloc.reading.example import example_volume


def numbers(count, **limits):
    return {"type": "array", "items": {"type": "number", **limits}, "minItems": count, "maxItems": count}


def only(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


TEXT, FLAG, COLOUR = {"type": "string"}, {"type": "boolean"}, numbers(3, minimum=0, maximum=1)
# The rules of Slicer's markups schema 1.0.3 for the keys that we write, and no other keys.
POINT = only(id=TEXT, label=TEXT, description=TEXT, position=numbers(3), positionStatus={"const": "defined"})
MARKUP = only(
    type={"enum": ["ROI", "Fiducial"]},
    name=TEXT,
    coordinateSystem={"const": "LPS"},
    coordinateUnits={"const": "mm"},
    locked=FLAG,
    roiType={"const": "Box"},
    center=numbers(3),
    size=numbers(3, exclusiveMinimum=0),
    orientation=numbers(9),
    controlPoints={"type": "array", "items": POINT},
    display=only(
        color=COLOUR,
        selectedColor=COLOUR,
        handlesInteractive=FLAG,
        propertiesLabelVisibility=FLAG,
        pointLabelsVisibility=FLAG,
    ),
)
SCHEMA = only(**{"@schema": TEXT}, markups={"type": "array", "items": {**MARKUP, "required": ["type"]}})


def exported_markups(result, folder):
    (path,) = organloc.export_result(result, folder, "slicer")
    content = json.loads(path.read_text())
    jsonschema.validate(content, {**SCHEMA, "required": ["@schema", "markups"]})
    return {markup["name"]: markup for markup in content["markups"]}


def test_each_present_organ_is_an_roi(tmp_path):
    markups = exported_markups(made_result(), tmp_path)
    assert set(markups) == set(BOXES)
    for name, box in BOXES.items():
        centre, size = np.array(markups[name]["center"]), np.array(markups[name]["size"])
        np.testing.assert_allclose([centre - size / 2, centre + size / 2], box.walls)


def test_one_scout_gives_points_and_flat_boxes(tmp_path):
    result = organloc.locate_scout(organloc.simulate_scouts(example_volume()).views["lateral"])
    markups = exported_markups(result, tmp_path)
    points = markups["lateral landmarks"]["controlPoints"]
    expected = [(0, *landmark.position) for landmark in result.landmarks["lateral"]]
    assert len(points) == 13
    np.testing.assert_allclose([point["position"] for point in points], expected, atol=0.01)
    assert "ap landmarks" not in markups
    assert markups["heart"]["size"][0] == 1
    with pytest.raises(organloc.InputError, match="Scouts cannot be exported as maps"):
        organloc.export_result(result, tmp_path, "maps")
