import gzip

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.scans import assert_same, codes, nifti_of, seen, write_nifti

from organloc import InputError
from organloc.core.geometry import LPS_TO_RAS
from organloc.reading import read_volume
from organloc.reading.nifti_header import NiftiHeader


def saved(image, folder, name="ct.nii.gz"):
    nibabel.save(image, folder / name)
    return folder / name


@given(
    angles=st.tuples(*[st.sampled_from([0, 90, 180]) | st.integers(-170, 170)] * 3),
    spacing=st.tuples(*[st.floats(0.3, 6)] * 3),
    mirror=st.sampled_from([1, -1]),
    kind=st.sampled_from([nibabel.Nifti1Header, nibabel.Nifti2Header]),
    order=st.sampled_from("<>"),
)
def test_a_qform_is_read_as_nibabel_reads_it(angles, spacing, mirror, kind, order):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing * (1, 1, mirror)
    affine[:3, 3] = (10, -20, 300)
    header = kind(endianness=order)
    header.set_qform(affine, 1)
    read, _ = NiftiHeader.parse(header.binaryblock, "").placement()
    np.testing.assert_allclose(read, LPS_TO_RAS @ header.get_qform(), atol=5e-3)


@pytest.mark.parametrize(("qform", "sform"), [(1, 0), (0, 1), (1, 2)])
def test_either_form_is_enough(qform, sform, tmp_path, ct, clean):
    image = nibabel.Nifti1Image(ct[0], None)
    image.set_qform(LPS_TO_RAS @ ct[1] if qform else None, qform)
    image.set_sform(LPS_TO_RAS @ ct[1] if sform else None, sform)
    read = seen(saved(image, tmp_path))
    assert_same(read, clean)
    assert codes(read) == []


def test_the_sform_wins_a_disagreement_with_a_finding(tmp_path, ct, clean):
    image = nifti_of(*ct)
    image.set_qform(ct[1], 1)
    path = saved(image, tmp_path)
    for source in (path, nibabel.load(path)):
        assert_same(seen(source), clean)
        assert codes(seen(source)) == ["qform_sform_disagree"]


def test_no_orientation_is_refused(tmp_path, ct):
    unplaced = nibabel.Nifti1Image(ct[0], None)
    path, analyze = saved(unplaced, tmp_path), saved(nibabel.AnalyzeImage(*ct), tmp_path, "old.hdr")
    for source in (unplaced, path, nibabel.load(path), analyze, nibabel.load(analyze)):
        with pytest.raises(InputError, match="no orientation"):
            read_volume(source)


@pytest.mark.parametrize(("unit", "per_mm"), [("meter", 1e-3), ("micron", 1e3), ("unknown", 1)])
def test_units_become_millimetres(unit, per_mm, tmp_path, ct, clean):
    image = nifti_of(ct[0], np.diag([per_mm] * 3 + [1]) @ ct[1])
    image.header.set_xyzt_units(unit, "sec")
    assert_same(seen(saved(image, tmp_path)), clean)
    assert_same(seen(image), clean)


@pytest.mark.parametrize("per_mm", [1e-3, 1e3])
def test_units_that_the_header_does_not_own_to_are_refused(per_mm, ct):
    with pytest.raises(InputError, match="units"):
        seen(nifti_of(ct[0], np.diag([per_mm] * 3 + [1]) @ ct[1]))


def test_a_singleton_axis_is_dropped_and_several_frames_need_a_choice(tmp_path, ct, clean):
    assert_same(seen(write_nifti(tmp_path / "one.nii", ct[0][..., None, None], ct[1])), clean)
    assert_same(seen(nifti_of(ct[0][..., None], ct[1])), clean)
    path = write_nifti(tmp_path / "three.nii.gz", np.stack([ct[0] // 2, ct[0], ct[0] // 3], -1), ct[1])
    for source in (path, nibabel.load(path)):
        assert_same(seen(source, frame=1), clean)
        with pytest.raises(InputError, match="--frame, from 0 to 2"):
            read_volume(source)
        with pytest.raises(InputError, match="no frame 3"):
            read_volume(source, frame=3)


@pytest.mark.parametrize(
    ("dtype", "slope", "intercept", "read_as"),
    [
        ("<u2", 1, -1024, "i2"),
        (">u2", 1, -32768, "i2"),
        ("<i2", 0.5, 0, "f4"),
        ("<i2", -1, 0, "f4"),
        (">i2", 1, 0, "i2"),
        ("<i4", 1, -100_000, "f4"),
        (">f4", 1, 0, "f4"),
        ("<f8", 2, 10, "f4"),
        ("<i8", 0, 0, "i8"),
    ],
)
def test_any_stored_type_and_scaling(dtype, slope, intercept, read_as, tmp_path, ct, clean):
    header = nifti_of(*ct).header.as_byteswapped(dtype[0])
    header.set_data_dtype(dtype)
    header["scl_slope"], header["scl_inter"], header["vox_offset"] = slope, intercept, 400
    stored = ((ct[0] - float(intercept)) / (slope or 1)).astype(dtype)
    (tmp_path / "ct.nii").write_bytes(header.binaryblock.ljust(400, b"\0") + stored.tobytes("F"))
    voxels = read_volume(tmp_path / "ct.nii").voxels
    assert voxels.dtype == read_as
    np.testing.assert_array_equal(voxels, ct[0])
    assert_same(seen(tmp_path / "ct.nii"), clean)


def test_gzip_is_told_by_content_not_by_name(tmp_path, ct, clean):
    content = nifti_of(*ct).to_bytes()
    blocks = gzip.compress(content[:5000]) + gzip.compress(content[5000:])
    for name, data in {"a.nii.gz": content, "b.nii": gzip.compress(content), "c.nii (1).gz": blocks}.items():
        (tmp_path / name).write_bytes(data)
        assert_same(seen(tmp_path / name), clean)


def test_a_flipped_bit_fails_the_checksum(tmp_path, ct):
    content = bytearray(gzip.compress(nifti_of(*ct).to_bytes(), compresslevel=0))
    content[20_000] ^= 4
    (tmp_path / "ct.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"ct\.nii\.gz is damaged"):
        seen(tmp_path / "ct.nii.gz")


def test_rgb_is_refused(tmp_path, ct):
    colour = np.zeros((4, 4, 4), [("R", "u1"), ("G", "u1"), ("B", "u1")])
    for source in (write_nifti(tmp_path / "ct.nii", colour, ct[1]), nifti_of(colour, ct[1])):
        with pytest.raises(InputError, match="RGB"):
            read_volume(source)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "no valid header"), (b"version https://git-lfs.github.com/spec/v1", "Git LFS")],
)
def test_what_only_has_the_name_is_refused(content, cause, tmp_path):
    (tmp_path / "ct.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path / "ct.nii.gz")
