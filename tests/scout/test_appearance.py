from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.toy_scouts import blank_scout, toy_pair

from organloc.scout.appearance import appearance_of


@pytest.fixture(scope="module")
def scout():
    return toy_pair(0).views["ap"].scout


def test_the_vendors_scale_makes_no_difference(scout):
    rescaled = replace(scout, values=scout.values * 17 - 1000)
    np.testing.assert_allclose(appearance_of(rescaled).bands, appearance_of(scout).bands, atol=1e-3)


def test_edge_enhancement_makes_little_difference(scout):
    enhanced = scout.values + 3 * (scout.values - ndimage.gaussian_filter(scout.values, 4))
    one, other = (appearance_of(replace(scout, values=values)).bands for values in (scout.values, enhanced))
    assert np.corrcoef(one.ravel(), other.ravel())[0, 1] > 0.9


def test_padding_makes_no_difference(scout):
    values = np.pad(scout.values, ((7, 90), (50, 0)), constant_values=np.nan)
    padded = appearance_of(
        replace(scout, values=values, origin=tuple(scout.position_of(np.array([-50, -7]))))
    )
    np.testing.assert_allclose(padded.bands, appearance_of(scout).bands, atol=1e-3)
    np.testing.assert_allclose(padded.origin, appearance_of(scout).origin)


def test_a_spot_keeps_its_position_whatever_the_pixel_size():
    scout = blank_scout("ap", values=np.zeros((550, 888), np.float32), spacing=(0.597, 0.545))
    scout.values[295:306, 595:606] = 1
    appearance = appearance_of(scout)
    bright = appearance.bands[..., 0].clip(0) ** 2
    found = appearance.position_of(np.array(ndimage.center_of_mass(bright))[::-1])
    np.testing.assert_allclose(found, scout.position_of(np.array([600, 300])), atol=0.5)


def test_a_flat_image_is_flat():
    assert not appearance_of(blank_scout("ap")).bands.any()
