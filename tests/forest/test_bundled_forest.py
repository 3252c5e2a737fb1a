import numpy as np
import pytest

import organloc
from organloc.core.structures import group
from organloc.models import bundled_path
from organloc.reading.example import example_labels, example_volume

ORGANS = group("default")


def test_the_bundled_forest_fits_in_15_mb():
    assert bundled_path("ct", "forest").stat().st_size < 15e6


def test_the_synthetic_torso_is_located():
    volume, labels = example_volume(), example_labels()
    result = organloc.locate(volume, method="forest")
    for number, organ in enumerate(ORGANS, 1):
        cells = np.argwhere(labels == number)
        reference = volume.grid.box_of(cells.min(axis=0), cells.max(axis=0) + 1)
        assert result[organ].status == "complete"
        assert np.abs(result[organ].box.walls - reference.walls).mean() < 12, organ


def test_a_real_head_holds_no_organ(real_data):
    result = organloc.locate(real_data / "dicom" / "head-tilted-uneven", method="forest")
    assert {organ.status for organ in result.organs.values()} == {"absent"}


@pytest.mark.parametrize("window", [(-1024, 3000), (-160, 240)])
def test_a_real_torso_is_located_in_any_window(real_data, window):
    volume = organloc.read_volume(real_data / "dicom" / "torso")
    result = organloc.locate(type(volume)(volume.voxels.clip(*window), volume.grid), method="forest")
    absent = {name for name, organ in result.organs.items() if organ.status == "absent"}
    assert absent <= {"gallbladder"}  # a small one, which the forest cannot tell from its surroundings


def test_arms_beside_the_body_do_not_hide_the_spleen(real_data):
    result = organloc.locate(real_data / "dicom" / "abdomen-jpeg2000", method="forest")
    assert result["spleen"].status == "truncated"
    assert 80 < result["spleen"].box.size[0] < 130
