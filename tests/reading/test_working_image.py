import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.dicom import write_series
from support.scans import AXIS_ORDERS, assert_same, codes, reordered, seen, small_ct, write_nifti

from organloc import InputError
from organloc.core import slabs
from organloc.core.geometry import VoxelGrid
from organloc.core.volume import Volume
from organloc.reading import read_volume
from organloc.reading.example import example_labels, example_volume
from organloc.reading.intensities import AIR, LabelMapError, NotCtError
from organloc.reading.working_image import DENSEST, working_labels

spacings = st.tuples(*[st.sampled_from([0.45, 0.625, 1.0, 1.2, 2.0, 5.0]) | st.floats(0.4, 6)] * 3)


def volume_of(voxels, affine):
    return Volume.from_array(voxels, affine, world="LPS")


def seen_array(voxels, affine):
    return seen(volume_of(voxels, affine))


@pytest.fixture(scope="module")
def torso():
    volume = example_volume()
    noise = np.random.default_rng(0).normal(0, 10, volume.grid.shape)
    return np.rint(volume.voxels + noise).clip(-1024).astype(np.int16), volume.grid.affine


@pytest.mark.parametrize("spacing", [(0.9, 1.4, 2.5), (0.7, 0.7, 0.5)])
@pytest.mark.parametrize("layout", [np.asarray, np.ascontiguousarray, np.asfortranarray])
def test_all_48_arrangements_give_the_identical_image(spacing, layout, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_VOXELS", 6000)
    ct = small_ct((41, 35, 23), spacing)
    labels = np.digitize(ct[0], [-500, 0, 300]).astype(np.uint8)
    expected, expected_labels = seen_array(*ct), working_labels(volume_of(labels, ct[1]))
    for arrangement in AXIS_ORDERS:
        voxels, affine = reordered(*ct, *arrangement)
        assert_same(seen_array(layout(voxels), affine), expected, mm=1e-6)
        moved = working_labels(volume_of(*reordered(labels, ct[1], *arrangement)))
        np.testing.assert_array_equal(moved.values, expected_labels.values)


def test_blocks_are_means_of_clamped_values():
    voxels, affine = small_ct((42, 36, 14), (1.0, 1.5, 2.5))
    voxels[:2], voxels[20, 20] = -3024, 30_000
    hu = seen_array(voxels, affine).hu
    means = voxels.clip(AIR, DENSEST).reshape(14, 3, 18, 2, 14).mean(axis=(1, 3))
    np.testing.assert_array_equal(hu.values, np.floor(means + 0.5))
    assert hu.values.dtype == np.int16 and hu.values.flags.c_contiguous
    np.testing.assert_allclose(hu.box.walls, VoxelGrid(voxels.shape, affine).box.walls)


def test_coarse_voxels_are_kept_as_they_are():
    voxels, affine = small_ct(spacing=(2.2, 3.0, 7.0))
    np.testing.assert_array_equal(seen_array(voxels, affine).hu.values, voxels.clip(AIR))


@given(
    spacing=spacings,
    angles=st.just((0, 0, 0)) | st.tuples(*[st.floats(-180, 180)] * 3),
    shear=st.just(0) | st.floats(-0.5, 0.5),
    arrangement=st.sampled_from(AXIS_ORDERS),
)
def test_a_ramp_keeps_its_place_on_any_grid(spacing, angles, shear, arrangement):
    affine = np.eye(4)
    rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    affine[:3, :3] = rotation @ [[1, 0, 0], [0, 1, shear], [0, 0, 1]] * spacing
    grid = VoxelGrid(tuple(np.ceil(36 / np.array(spacing)).astype(int)), affine)
    gradient, centre = np.array([4.0, -6.0, 8.0]), grid.box.centre

    def ramp(points):
        return (points - centre) @ gradient - 300

    voxels = ramp(grid.index_to_world(np.moveaxis(np.indices(grid.shape), 0, -1)))
    hu = seen_array(*reordered(voxels, affine, *arrangement)).hu
    points = hu.grid.index_to_world(np.moveaxis(np.indices(hu.shape), 0, -1))
    beyond = np.abs(grid.world_to_index(points) - np.subtract(grid.shape, 1) / 2) - np.divide(grid.shape, 2)
    beyond_mm = (beyond * spacing).max(axis=-1)
    assert np.abs(hu.values - ramp(points))[beyond_mm < -5].max() < 0.5 * np.linalg.norm(gradient)
    assert (hu.values[beyond_mm > 1] == AIR).all()
    assert (hu.spacing > 1.9).all() and hu.spacing.max() < max(4.2, 1.1 * max(grid.spacing))


@given(spacing=spacings, angles=st.tuples(*[st.floats(-180, 180)] * 3), shear=st.floats(-0.5, 0.5))
def test_any_affine_survives_dicom_and_nifti(spacing, angles, shear, tmp_path_factory):
    voxels, affine = small_ct((5, 4, 3))
    rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    affine[:3, :3] = rotation @ [[1, 0, 0], [0, 1, shear], [0, 0, 1]] * spacing
    folder = tmp_path_factory.mktemp("ct")
    for path in (
        write_series(folder / "dicom", voxels, affine),
        write_nifti(folder / "ct.nii", voxels, affine),
    ):
        volume = read_volume(path)
        np.testing.assert_array_equal(volume.voxels, voxels)
        np.testing.assert_allclose(volume.grid.affine, affine, atol=1e-4)


def test_cosines_slightly_off_orthonormal_change_no_voxel(ct, clean):
    affine = ct[1].copy()
    affine[:3, :3] += np.random.default_rng(0).normal(0, 3e-4, (3, 3))
    assert_same(seen_array(ct[0], affine), clean, mm=0.1)


def test_thin_slices_are_sampled_alike_in_every_format(tmp_path):
    ct = small_ct((20, 18, 47), (1.0, 1.0, 0.5))
    expected = seen_array(*ct)
    for name in ("ct.nii", "ct.nii.gz"):
        assert_same(seen(write_nifti(tmp_path / name, *ct)), expected)
    assert_same(seen(write_series(tmp_path / "dicom", *ct)), expected)


@pytest.mark.parametrize("outside", [-2048, -3024, -32768, np.nan, -np.inf])
def test_padding_is_air(outside, ct, clean):
    assert_same(seen_array(np.where(ct[0] <= AIR, outside, ct[0]), ct[1]), clean)


@pytest.mark.parametrize(
    ("shift", "floor", "dtype"),
    [(1024, -1024, "u2"), (1000, -1000, "u2"), (1000, -1024, "i2"), (1024, -1000, "f4"), (1024, -3024, "i2")],
)
def test_shifted_hu_are_undone_with_a_finding(shift, floor, dtype, torso):
    hu = torso[0].clip(floor)
    hu[:8, :8] = floor
    read = seen_array((hu + shift).astype(dtype), torso[1])
    assert_same(read, seen_array(hu, torso[1]))
    assert codes(read) == ["hu_shifted"]


@pytest.mark.parametrize(("factor", "shift"), [(0.25, 0), (0.5, 0), (2, 0), (2, 2048), (10, 0)])
def test_multiplied_values_are_refused(factor, shift, torso):
    with pytest.raises(InputError, match="rescaled"):
        seen_array(torso[0] * np.float32(factor) + shift, torso[1])


@pytest.mark.parametrize("window", [(-160, 240), (-175, 250), (-57, 164), (-17, 201), (0, 200), (-1000, 400)])
def test_a_window_is_accepted(window, torso):
    read = seen_array(torso[0].clip(*window), torso[1])
    assert codes(read) == [] and read.hu.values.max() == window[1]


def test_a_crop_without_air_is_accepted(torso):
    liver = np.argwhere(example_labels() == 1).mean(axis=0).astype(int)
    for reach in (2, 7):
        crop = torso[0][tuple(slice(at - reach, at + reach) for at in liver)]
        read = seen_array(crop, torso[1])
        assert codes(read) == [] and read.hu.values.min() > -500


def magnetic_resonance(hu):
    signal = np.interp(hu, [-1000, -500, -100, 0, 100, 400], [0, 30, 900, 350, 500, 100])
    return np.abs(signal + np.random.default_rng(0).normal(0, 15, hu.shape)).astype(np.int16)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda hu: (hu.clip(-160, 240) + 160) / 400, r"0\.\.1"),
        (lambda hu: ((hu.clip(-160, 240) + 160) / 400 * 255).astype(np.uint8), r"0\.\.255"),
        (lambda hu: (hu + 1024) / 4096 * 255, "Hounsfield"),
        (lambda hu: ((hu + 1024) / 16).astype(np.uint8), r"0\.\.255"),
        (lambda hu: (hu - hu.mean()) / hu.std(), "z-scored"),
        (lambda hu: hu / 1000, "normalised"),
        (magnetic_resonance, "MR"),
        (lambda hu: magnetic_resonance(hu) - np.int16(5), "MR"),
        (lambda hu: np.exp(hu.clip(max=300) / 120) * (hu > -500), "PET"),
        (lambda hu: np.exp(hu.clip(max=300) / 120) * (hu > -500) * 4000, "PET"),
        (lambda hu: hu * np.nan, "NaN"),
    ],
)
def test_other_values_are_refused_by_cause(spoil, cause, torso):
    with pytest.raises(NotCtError, match=cause) as refusal:
        seen_array(spoil(torso[0]), torso[1])
    assert not isinstance(refusal.value, LabelMapError)


@pytest.mark.parametrize("count", [1, 11, 117])
def test_a_label_map_is_refused(count):
    regions = np.random.default_rng(0).integers(0, count + 1, (8, 8, 8))
    with pytest.raises(LabelMapError):
        seen_array(np.kron(regions, np.ones((12, 12, 12), np.uint8)), np.eye(4))


def test_labels_go_by_majority_onto_the_grid_of_the_image(ct, clean):
    labels = np.zeros(ct[0].shape, np.uint8)
    labels[5:19, 10:20, 3:9] = 7  # the blocks along x start at voxel 1: 4 to 6 is two thirds inside
    shrunk = working_labels(volume_of(labels, ct[1]))
    assert shrunk.box == clean.hu.box
    found = np.argwhere(shrunk.values == 7)
    assert found.min(axis=0).tolist() == [1, 5, 3] and found.max(axis=0).tolist() == [5, 9, 8]


def test_the_input_is_left_as_it_was(ct):
    for voxels in (ct[0] + np.int16(1024), ct[0].astype(np.float32)):
        voxels.flags.writeable = False
        assert seen_array(voxels, ct[1]).hu.values.min() == AIR


def test_a_scan_far_too_large_for_a_patient_is_refused():
    with pytest.raises(InputError, match="no patient's size"):
        seen_array(*small_ct(spacing=(1, 1, 400)))
