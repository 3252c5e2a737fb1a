import numpy as np
import pytest

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.scout import ACROSS_AXIS
from organloc.scout.projection import Fan

COLUMNS = np.arange(-250, 250, 0.5)


def ball(centre, radius):
    volume = Raster(np.zeros((150, 150, 70), np.float32), Box((-150, -150, -70), (150, 150, 70)))
    x, y, z = np.meshgrid(*(volume.centres(axis) - centre[axis] for axis in range(3)), indexing="ij")
    volume.values[:] = np.clip((radius - np.sqrt(x**2 + y**2 + z**2)) / 2 + 0.5, 0, 1)
    return volume


def test_a_ray_through_a_ball_measures_its_diameter():
    image = Fan("ap", (0, 0), 570, -1, COLUMNS).project(ball((0, 0, 0), 50))
    assert image.max() == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize("view", ["ap", "lateral"])
@pytest.mark.parametrize("side", [-1, 1])
def test_depth_magnifies_across_the_table_but_not_along_it(view, side):
    centre, isocentre = np.array([70.0, -90.0, 21.0]), (10, -20)
    across, along = ACROSS_AXIS[view], 1 - ACROSS_AXIS[view]
    volume = ball(centre, 20)
    image = Fan(view, isocentre, 570, side, COLUMNS).project(volume)
    scale = 570 / (570 - side * (centre[along] - isocentre[along]))
    expected = isocentre[across] + (centre[across] - isocentre[across]) * scale
    assert np.average(COLUMNS, weights=image.sum(axis=0)) == pytest.approx(expected, abs=0.2)
    assert np.average(volume.centres(2)[::-1], weights=image.sum(axis=1)) == pytest.approx(21, abs=0.01)
    assert np.ptp(COLUMNS[image.max(axis=0) > 20]) == pytest.approx(2 * np.sqrt(300) * scale, abs=1.5)
