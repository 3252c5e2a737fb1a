"""Scouts of nothing, scouts that lie the wrong way round, and the plans beyond the chest."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support import studies

from organloc import locate_scout
from organloc.core.geometry import Box
from organloc.core.protocols import load_protocols
from organloc.scout.model import METHODS

each_method = pytest.mark.parametrize("method", METHODS)


def flipped(**axes):
    return {
        view: replace(scout, values=np.flip(scout.values, axes.get(view, ())))
        for view, scout in studies.simulated_scouts().items()
    }


@each_method
def test_noise_holds_no_organ(method):
    rng = np.random.default_rng(0)
    for width in (0, 1, 4, 12):
        noise = {
            view: replace(scout, values=ndimage.gaussian_filter(rng.random((500, 500), np.float32), width))
            for view, scout in flipped().items()
        }
        assert not any(organ.box for organ in locate_scout(noise, method=method).values())


@each_method
def test_an_upside_down_pair_is_named_and_the_plan_follows_the_anatomy(method):
    upright, result = (locate_scout(each, method=method) for each in (flipped(), flipped(ap=0, lateral=0)))
    assert any("upside down" in finding.message for finding in result.findings)
    assert not any(finding.code == "orientation_contradicted" for finding in upright.findings)
    ends = sum(result.source["views"]["ap"]["z_range"])
    plan, expected = result.plans["cardiac"], upright.plans["cardiac"]
    assert (ends - plan.z_max, ends - plan.z_min) == pytest.approx((expected.z_min, expected.z_max), abs=0.5)


@each_method
def test_a_mirrored_view_gives_no_confident_side(method):
    upright, result = (locate_scout(each, method=method) for each in (flipped(), flipped(ap=1)))
    assert any("left to right" in finding.message for finding in result.findings)
    assert result["lung_left"].confidence == 0.5
    middle = result.scouts["ap"].centre
    assert result["heart"].box.centre[0] - middle == pytest.approx(
        middle - upright["heart"].box.centre[0], abs=2
    )


@pytest.mark.parametrize("name", ["abdomen_pelvis", "chest_abdomen_pelvis", "lumbar_spine", "neck"])
def test_a_plan_holds_the_organs_of_the_ct(name):
    plan = locate_scout(flipped()).plans[name]
    target = Box.union(studies.whole()[organ].box for organ in load_protocols()[name].organs)
    assert 0 < target.min[2] - plan.z_min < 70 and 0 < plan.z_max - target.max[2] < 70


def test_the_distance_from_the_centre_of_rotation_is_printed(run):
    assert run("simulate", "ct.nii", "-o", "scouts")[0] == 0
    assert "the centre of rotation." in run("scout", "scouts")[1]
