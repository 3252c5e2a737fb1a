"""What holds for every format."""

import json
import shutil
import subprocess
import sys
from functools import partial

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid
from support.dicom import enhanced_of, save, series_of, write_series
from support.scans import AXIS_ORDERS, assert_same, nifti_of, reordered, seen

from organloc import InputError
from organloc.core.volume import Volume
from organloc.reading import open_volume, read_volume


def itk_image(voxels, affine):
    image = sitk.GetImageFromArray(voxels.T)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetOrigin(affine[:3, 3])
    image.SetDirection((affine[:3, :3] / spacing).ravel())
    return image


def itk_file(name, folder, voxels, affine):
    sitk.WriteImage(itk_image(voxels, affine), folder / name, useCompression=name.endswith(".nrrd"))
    return folder / name


def nifti_file(name, kind, folder, voxels, affine):
    nibabel.save(nifti_of(voxels, affine, kind), folder / name)
    return folder / name


def dicom_zip(folder, voxels, affine):
    return folder / shutil.make_archive(folder / "ct", "zip", write_series(folder / "ct", voxels, affine))


def enhanced(syntax, folder, voxels, affine):
    return save(enhanced_of(series_of(voxels, affine)), folder / "ct.dcm", syntax=syntax, fragments=2)


FILES = {
    "nii": partial(nifti_file, "ct.nii", nibabel.Nifti1Image),
    "nii.gz": partial(nifti_file, "ct.nii.gz", nibabel.Nifti1Image),
    "nifti-2": partial(nifti_file, "CT.NII", nibabel.Nifti2Image),
    "nifti-pair": partial(nifti_file, "ct.img", nibabel.Nifti1Pair),
    "nrrd": partial(itk_file, "ct.nrrd"),
    "mha": partial(itk_file, "ct.mha"),
    "mhd": partial(itk_file, "ct.mhd"),
    "dicom": write_series,
    "dicom-implicit": partial(write_series, syntax=uid.ImplicitVRLittleEndian),
    "dicom-big-endian": partial(write_series, syntax=uid.ExplicitVRBigEndian),
    "dicom-deflate": partial(write_series, syntax=uid.DeflatedExplicitVRLittleEndian),
    "dicom-rle": partial(write_series, syntax=uid.RLELossless),
    "dicom-jpeg-lossless": partial(write_series, syntax=uid.JPEGLosslessSV1),
    "dicom-jpeg-ls": partial(write_series, syntax=uid.JPEGLSLossless),
    "dicom-jpeg-2000": partial(write_series, syntax=uid.JPEG2000Lossless),
    "dicom-htj2k": partial(write_series, syntax=uid.HTJ2KLossless),
    "dicom-zip": dicom_zip,
    "enhanced": partial(enhanced, uid.ExplicitVRLittleEndian),
    "enhanced-implicit": partial(enhanced, uid.ImplicitVRLittleEndian),
    "enhanced-jpeg-ls": partial(enhanced, uid.JPEGLSLossless),
}
SOURCES = FILES | {
    "nibabel": lambda _, voxels, affine: nifti_of(voxels, affine),
    "simpleitk": lambda _, voxels, affine: itk_image(voxels, affine),
    "array": lambda _, voxels, affine: Volume.from_array(voxels, affine, world="LPS"),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Müller 扫描 (1)").mkdir()
    return tmp_path / "Müller 扫描 (1)"


@pytest.mark.parametrize("format", SOURCES)
def test_voxels_and_geometry_come_back(format, folder, ct, clean):
    source = SOURCES[format](folder, *ct)
    volume = read_volume(source)
    assert volume.voxels.dtype == np.int16
    np.testing.assert_array_equal(volume.voxels, ct[0])
    np.testing.assert_allclose(volume.grid.affine, ct[1], atol=1e-4)
    assert volume.findings == ()
    assert volume.source["shape"] == list(ct[0].shape)
    assert not any(secret in json.dumps(volume.source) for secret in ("Test^", "4711", "19500607"))
    assert_same(seen(source), clean)
    assert_same(seen(volume), clean)
    if format in FILES:
        assert volume.files and all(file.is_file() for file in volume.files)
        again = open_volume(volume.source["path"], series=volume.source.get("series"))
        np.testing.assert_array_equal(again.voxels, ct[0])


@pytest.mark.parametrize("format", ["nii.gz", "nrrd", "mha", "dicom", "enhanced", "nibabel", "simpleitk"])
@pytest.mark.parametrize("arrangement", [AXIS_ORDERS[n] for n in (1, 6, 21, 43)])
def test_the_order_and_direction_of_axes_do_not_matter(format, arrangement, folder, ct, clean):
    assert_same(seen(SOURCES[format](folder, *reordered(*ct, *arrangement))), clean)


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("kept", [0.2, 0.8])
def test_a_file_cut_short_is_refused_by_name(format, kept, folder, ct):
    source = FILES[format](folder, *ct)
    files = read_volume(source).files
    victim = files[len(files) // 2]
    victim.write_bytes(victim.read_bytes()[: int(kept * victim.stat().st_size)])
    with pytest.raises(InputError, match=victim.stem):
        read_volume(source)
    with pytest.raises(InputError, match=victim.stem):
        seen(source)


@pytest.mark.parametrize("format", SOURCES)
def test_a_single_slice_is_refused(format, folder, ct):
    with pytest.raises(InputError, match="single slice"):
        seen(SOURCES[format](folder, ct[0][:, :, :1], ct[1]))


@pytest.mark.parametrize("format", ["nii.gz", "nrrd", "mha", "nibabel", "simpleitk"])
def test_a_label_map_is_read_with_its_own_type(format, folder, ct):
    labels = np.digitize(ct[0], [-500, 0, 300]).astype(np.uint8)
    voxels = read_volume(SOURCES[format](folder, labels, ct[1])).voxels
    assert voxels.dtype == np.uint8
    np.testing.assert_array_equal(voxels, labels)


def test_reading_dicom_and_nifti_imports_no_slow_library(folder, ct):
    paths = [str(FILES[format](folder, *ct)) for format in ("dicom-jpeg-ls", "nii.gz")]
    script = f"""
import sys
from organloc.reading import open_volume
from organloc.reading.working_image import working_image
for path in {paths!a}:
    working_image(open_volume(path))
print(*{{"pydicom", "nibabel", "SimpleITK", "scipy", "numba"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((4, 4, 4)), "bare array has no spacing and no orientation"),
        (42, "Cannot read a volume from"),
        ("no-such-scan.nii.gz", "no file or folder no-such-scan"),
        ("", "empty name"),
        (__file__, "not a DICOM file"),
    ],
)
def test_what_is_no_volume_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        read_volume(source)


def test_an_affine_that_cannot_be_inverted_is_refused(ct):
    with pytest.raises(InputError, match="cannot be inverted"):
        Volume.from_array(ct[0], np.diag([1, 1, 0, 1]), world="LPS")


def test_frames_and_colour_in_itk_files(folder, ct, clean):
    frames = [itk_image(ct[0] // 2, ct[1]), itk_image(*ct)]
    for name, image in {"series.mha": sitk.JoinSeries(frames), "list.nrrd": sitk.Compose(frames)}.items():
        sitk.WriteImage(image, folder / name)
        with pytest.raises(InputError, match="Choose one with --frame"):
            read_volume(folder / name)
        assert_same(seen(folder / name, frame=1), clean)
    with pytest.raises(InputError, match="RGB"):
        read_volume(sitk.Image([8, 8, 8], sitk.sitkVectorUInt8, 3))


def test_nrrd_without_directions_is_refused(tmp_path):
    header = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nspacings: 1 1 1\nencoding: raw\n\n"
    (tmp_path / "ct.nrrd").write_bytes(header + bytes(8))
    with pytest.raises(InputError, match="no orientation"):
        read_volume(tmp_path / "ct.nrrd")


def test_a_sheared_nrrd_in_ras_is_placed_in_lps(tmp_path, ct):
    directions = np.array([[-0.9, 0, 0], [0, -1.3, 0.4], [0, 0, 2.5]])
    header = {"space": "right-anterior-superior", "space directions": directions, "space origin": [1, 2, 3]}
    nrrd.write(str(tmp_path / "ct.nrrd"), ct[0], header)
    affine = read_volume(tmp_path / "ct.nrrd").grid.affine
    np.testing.assert_allclose(affine[:3], [[0.9, 0, 0, -1], [0, 1.3, 0, -2], [0, 0.4, 2.5, 3]], atol=1e-6)
