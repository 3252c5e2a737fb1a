import numpy as np
import pytest
from support.toy_scouts import blank_scout

from organloc.core.geometry import Box
from organloc.core.protocols import Protocol
from organloc.core.results import OrganResult
from organloc.scout.planning import plan_scans

SCOUTS = {"ap": blank_scout("ap", centre=5.0), "lateral": blank_scout("lateral", centre=-30.0)}


def organ(low, high, cut=()):
    box = Box(low, high)
    return OrganResult("truncated" if cut else "complete", 1.0, box, box.grown(4), cut)


def chest(**changes):
    return {
        "lung_left": organ((10, -80, -130), (140, 100, 100)),
        "lung_right": organ((-120, -90, -110), (0, 100, 110)),
        "heart": organ((-30, -70, -80), (90, 30, 10)),
    } | changes


def test_the_chest_plan_runs_from_the_higher_apex_to_the_deeper_recess():
    plans, _ = plan_scans(chest(), SCOUTS)
    assert plans["chest"].to_dict() == {
        "organs": ["lung_left", "lung_right"],
        "z_min": -134,
        "z_max": 114,
        "length": 248,
        "fov_centre": [10, 5],
        "fov_size": [268, 198],
        "off_centre": [5, 35],
    }


def test_a_protocol_adds_its_own_margins_and_off_centring_is_the_patients():
    plans, _ = plan_scans(chest(), SCOUTS, {"aorta": Protocol("aorta", ("Heart",), {"superior": 50})})
    assert (plans["aorta"].z_min, plans["aorta"].z_max) == (-84, 64)
    assert plans["aorta"].off_centre == plans["chest"].off_centre


@pytest.mark.parametrize(
    ("lung", "reason"),
    [
        (OrganResult("absent", 0.0), "do not show lung_left"),
        (organ((10, -80, -130), (140, 100, 100), ("inferior",)), "lower end of lung_left"),
        (organ((10, -80, -130), (140, 100, 100), ("superior",)), "upper end of lung_left"),
    ],
)
def test_a_plan_without_support_is_none_with_the_reason(lung, reason):
    plans, findings = plan_scans(chest(lung_left=lung), SCOUTS)
    assert plans["chest"] is None and plans["cardiac"] is not None
    assert findings[0].code == "no_plan" and reason in findings[0].message


def test_a_model_without_the_organs_gives_no_plan():
    plans, (finding, *_) = plan_scans(chest(), SCOUTS)
    assert plans["upper_abdomen"] is None and "needs liver" in finding.message


def test_a_cut_side_keeps_the_plan_with_a_finding():
    plans, findings = plan_scans(chest(lung_left=organ((10, -80, -130), (140, 100, 100), ("left",))), SCOUTS)
    assert plans["chest"] is not None and findings[0].code == "field_of_view_cut"


def test_one_view_leaves_the_other_axis_null():
    plans, _ = plan_scans({"heart": organ((-30, np.nan, -80), (90, np.nan, 10))}, {"ap": SCOUTS["ap"]})
    plan = plans["cardiac"].to_dict()
    assert (plan["fov_centre"], plan["fov_size"], plan["off_centre"]) == ([30, None], [128, None], [25, None])
