"""Levels, poses and sizes, and scans that are not what their header says."""

import numpy as np
import pytest
from support import studies

import organloc
from organloc.core.geometry import Box, VoxelGrid
from organloc.core.source import Source
from organloc.core.structures import VERTEBRA_NAMES, group
from organloc.core.volume import Volume
from organloc.models import bundled_path
from organloc.reading.example import example_volume

ORGANS = group("default")
VOLUME = example_volume()


def volume_of(voxels, matrix=None):
    """On the example's grid, moved by ``matrix``."""
    moved = np.eye(4)
    moved[:3, :3] = np.eye(3) if matrix is None else matrix
    return Volume(voxels, VoxelGrid(voxels.shape, moved @ VOLUME.grid.affine))


def codes(result):
    return [finding.code for finding in result.findings]


def distance(result, matrix):
    """From the upright result's boxes, in its millimetres."""
    back = [Box.around(result[name].box.corners @ np.linalg.inv(matrix).T).walls for name in ORGANS]
    return np.abs(np.array(back) - [studies.whole()[name].box.walls for name in ORGANS]).mean()


def test_the_levels_run_down_the_spine_and_index_the_input():
    result = studies.whole()
    assert len(result) >= 60 and list(result.levels) == [name.split("_")[1] for name in VERTEBRA_NAMES]
    assert (np.diff([level.centre[2] for level in result.levels.values()]) < -8).all()
    level = result.levels["L3"]
    assert (
        level.slice == round(VOLUME.grid.world_to_index(np.array(level.centre))[2]) and level.confidence > 0.9
    )
    assert result.to_dict()["levels"]["L3"].keys() == {"centre", "slice", "confidence"}
    assert organloc.locate(VOLUME).levels is None


def test_a_stretch_with_no_anchor_names_its_levels_less_surely():
    z = studies.whole().levels["T6"].centre[2]
    levels = organloc.locate(studies.volume_of(studies.part(z - 40, z + 40)), organs="spine").levels
    assert (
        levels
        and max(level.confidence for level in levels.values()) < studies.whole().levels["L3"].confidence
    )


def test_a_woman_has_no_prostate():
    woman = Volume(VOLUME.voxels, VOLUME.grid, source=Source(sex="F"))
    assert organloc.locate(woman, organs="prostate")["prostate"].status == "absent"


QUARTER = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])


@pytest.mark.parametrize(
    "matrix", [QUARTER, QUARTER.T, 0.4 * np.eye(3), 1.4 * np.eye(3), np.eye(3)[[2, 1, 0]]]
)
def test_any_pose_size_and_order_of_the_axes_gives_the_same_boxes(matrix):
    assert distance(organloc.locate(volume_of(VOLUME.voxels, matrix)), matrix) < 1.5


@pytest.mark.parametrize("offset", [-8192, -1024, 32768])
def test_an_offset_is_taken_off(offset):
    result = organloc.locate(volume_of(VOLUME.voxels.astype(np.int32) + offset))
    assert "hu_shifted" in codes(result) and distance(result, np.eye(3)) < 0.5


@pytest.mark.parametrize("slices", [100, 220])
def test_legs_do_not_make_a_body_look_large_or_stretched(slices):
    legs = VOLUME.voxels[:, :, :1].repeat(slices, axis=2)
    result = organloc.locate(volume_of(np.concatenate([legs, VOLUME.voxels], axis=2)))
    expected = studies.whole()["liver"].box.walls + VOLUME.grid.spacing * (0, 0, slices)
    assert not result.findings and np.abs(result["liver"].box.walls - expected).mean() < 1.5


def test_a_wrong_slice_spacing_is_refused():
    with pytest.raises(organloc.InputError, match="spacing"):
        organloc.locate(volume_of(VOLUME.voxels, np.diag([1, 1, 1 / 3])))


def test_a_window_stored_as_bytes_is_refused():
    with pytest.raises(organloc.InputError, match=r"0\.\.255"):
        organloc.locate(volume_of(np.interp(VOLUME.voxels, (-1000, 600), (0, 255)).astype(np.uint8)))


def liver_slice():
    return round(VOLUME.grid.world_to_index(studies.whole()["liver"].box.centre)[2])


@pytest.mark.parametrize("blank", [-1024, -3024, 0, np.nan])
def test_padding_was_not_scanned(blank):
    voxels = VOLUME.voxels.astype(np.float32)
    voxels[:, :, : liver_slice()] = blank
    audit = organloc.audit(volume_of(voxels), "upper_abdomen")
    assert audit.result["liver"].cut == ("inferior",)
    assert (audit.verdict, audit.inferior.excess) == ("short", 0)


@pytest.mark.parametrize("missing", [1, 12])
def test_an_organ_with_a_gap_in_it_is_neither_complete_nor_covered(missing):
    kept = np.delete(np.arange(VOLUME.grid.shape[2]), np.arange(missing) - missing // 2 + liver_slice())
    grid = VoxelGrid((*VOLUME.grid.shape[:2], len(kept)), VOLUME.grid.affine, kept.astype(float))
    audit = organloc.audit(Volume(VOLUME.voxels[:, :, kept], grid), "upper_abdomen")
    assert (audit.result["liver"].status, audit.fault) == ("truncated", "slices missing")


def test_long_gaps_are_not_taken_for_an_unusual_size():
    kept = np.delete(np.arange(VOLUME.grid.shape[2]), np.r_[-25:0, 1:26] + liver_slice())
    grid = VoxelGrid((*VOLUME.grid.shape[:2], len(kept)), VOLUME.grid.affine, kept.astype(float))
    result = organloc.locate(Volume(VOLUME.voxels[:, :, kept], grid))
    assert codes(result) == [] and result["urinary_bladder"].status == "complete"


def test_an_organ_that_lies_wholly_beyond_the_scan_makes_it_short():
    audit = organloc.audit(studies.volume_of(studies.around("liver", above=30, below=10)), "abdomen_pelvis")
    assert (audit.verdict, audit.inferior.short, audit.superior.short) == ("short", True, False)


def test_a_thin_slab_keeps_the_organs_that_it_runs_through():
    result = organloc.locate(volume_of(VOLUME.voxels[:, :, liver_slice() - 3 : liver_slice() + 2]))
    assert result["liver"].cut == ("inferior", "superior") and not result["urinary_bladder"].box


def test_a_plastic_drum_and_a_slab_of_thigh_hold_no_organ():
    x, y = np.ogrid[-60:60, -60:60]
    ring = np.where((np.hypot(x, y) < 50) & (np.hypot(x, y) > 42), 100, -1000).astype(np.int16)
    noise = np.random.default_rng(0).normal(0, 10, (120, 120, 80)).astype(np.int16)
    assert not any(
        organ.box for organ in organloc.locate(volume_of(ring[..., None] + noise), organs="all").values()
    )
    assert not any(organ.box for organ in organloc.locate(volume_of(VOLUME.voxels[:, :, :7])).values())


def test_huge_voxels_are_refused_from_the_header():
    with pytest.raises(organloc.InputError, match="no patient's size"):
        organloc.locate(volume_of(VOLUME.voxels[::8, ::8, ::8], 60 * np.eye(3)))


def test_a_damaged_model_is_refused(tmp_path):
    arrays = dict(np.load(bundled_path("ct", "network")))
    np.savez(
        tmp_path / "model.npz",
        **{key: value if key == "header" else value[:9] for key, value in arrays.items()},
    )
    with pytest.raises(organloc.InputError, match="damaged"):
        organloc.locate(VOLUME, model=tmp_path / "model.npz")
