import numpy as np
import pytest

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.network.walls import main_blob

VIEW = Box((0, 0, 0), (120, 120, 120))
ORGAN = Box((31.0, 40.5, 22.2), (77.3, 90.0, 70.9))


def logits_of(box, *, fade=2.0):
    """Logits that cross zero at the walls of ``box``, on 4 mm voxels."""
    centres = np.moveaxis(np.indices((30, 30, 30)) * 4 + 2.0, 0, -1)
    return Raster(np.minimum(centres - box.min, box.max - centres).min(axis=-1) / fade, VIEW)


def test_walls_are_found_to_a_fraction_of_a_voxel():
    np.testing.assert_allclose(main_blob(logits_of(ORGAN), VIEW).box.walls, ORGAN.walls, atol=0.3)


def test_a_stray_speck_is_left_out():
    logits = logits_of(ORGAN)
    logits.values[26:28, 15:17, 10:12] = 20
    assert main_blob(logits, VIEW).box.max[0] == pytest.approx(ORGAN.max[0], abs=0.3)


def test_a_vaguer_map_has_a_larger_spread():
    sharp, vague = (main_blob(logits_of(ORGAN, fade=fade), VIEW).spread for fade in (1, 3))
    assert (vague > 2 * sharp).all()


def test_a_wall_may_lie_past_the_scan_but_the_peak_may_not():
    assert main_blob(logits_of(ORGAN), Box((0, 0, 0), (120, 120, 60))).box.max[2] > 70
    assert main_blob(logits_of(ORGAN), Box((0, 0, 0), (120, 120, 16))).peak < 0
