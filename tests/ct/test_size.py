import numpy as np
import pytest

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.contrast import by_rule
from organloc.ct.size import conversion_factor, size_of

NAN = float("nan")


def phantom(width, depth, *, hu=0, centre=(0, 0), field=498, table=True, lung=0):
    """An elliptic cylinder on a table, averaged from 1 mm pixels to 3 mm."""
    x, y = np.ogrid[:field, :field]
    x, y = x - (field - 1) / 2 - centre[0], y - (field - 1) / 2 - centre[1]
    values = np.where(np.hypot(2 * x / width, 2 * y / depth) < 1, hu, -1000.0)
    values[np.hypot(x, y) < lung / 2] = -800
    values[table & (np.abs(x) < 200) & (np.abs(y - depth / 2 - 14) < 4)] = 200
    values = values.reshape(field // 3, 3, field // 3, 3).mean(axis=(1, 3)).round().astype(np.int16)
    return Raster(
        np.repeat(values[..., None], 10, 2), Box((-field / 2, -field / 2, 0), (field / 2, field / 2, 30))
    )


@pytest.mark.parametrize(("width", "depth"), [(100, 100), (160, 160), (320, 320), (360, 220), (440, 300)])
def test_water_has_the_diameter_of_its_area(width, depth):
    size = size_of(phantom(width, depth, centre=(12, -25)))
    assert size.water_equivalent_diameter == pytest.approx(np.sqrt(width * depth), rel=0.01)
    assert size.centre == pytest.approx((12, -25), abs=1) and not size.truncated


def test_other_matter_counts_by_its_attenuation():
    assert size_of(phantom(320, 320, hu=120)).diameters == pytest.approx(320 * np.sqrt(1.12), rel=0.01)
    assert size_of(phantom(300, 300, lung=200)).diameters == pytest.approx(
        np.sqrt(300**2 - 0.8 * 200**2), rel=0.01
    )


def test_a_field_of_view_that_cuts_the_body_is_flagged():
    assert size_of(phantom(360, 220, field=330)).truncated


# AAPM report 204, tables 1D and 2D.
@pytest.mark.parametrize(
    ("phantom_cm", "diameter", "factor"),
    [
        (32, 100, 2.57),
        (32, 200, 1.78),
        (32, 300, 1.23),
        (32, 400, 0.85),
        (16, 100, 1.27),
        (16, 200, 0.86),
        (16, 300, 0.59),
    ],
)
def test_the_conversion_factors_are_the_published_ones(phantom_cm, diameter, factor):
    assert conversion_factor(diameter, phantom_cm) == pytest.approx(factor, rel=0.01)


@pytest.mark.parametrize(
    ("hu", "expected"),
    [  # aorta, heart, its brightest part, portal vein, kidneys
        ((42, 40, 55, 45, 32), ("none", "")),
        ((310, 280, 340, 90, 150), ("enhanced", "arterial")),
        ((160, 150, 170, 175, 180), ("enhanced", "portal")),
        ((95, 90, 100, 100, 130), ("enhanced", "late")),
        ((150, 140, 170, NAN, NAN), ("enhanced", "")),
        ((78, NAN, NAN, NAN, NAN), ("", "")),
        ((NAN,) * 5, ("", "")),
    ],
)
def test_the_rule_for_contrast(hu, expected):
    assert by_rule(*hu) == expected
