import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support.scans import assert_same, codes, seen, write_nifti

from organloc import InputError
from organloc.core.volume import Volume
from organloc.dicom.files import find_files
from organloc.dicom.pixels import Encoding, PixelReader, stored_values
from organloc.dicom.series import read_records
from organloc.reading import read_volume
from organloc.reading.dicom_scouts import read_scouts


def test_every_header_is_read_as_pydicom_reads_it(real_data):
    for file, tags, images, error in read_records(find_files([real_data / "dicom", real_data / "scouts"])):
        if file.name.endswith(".json"):
            continue
        expected = pydicom.dcmread(file.name, stop_before_pixels=True)
        assert not error and len(images) == expected.get("NumberOfFrames", 1)
        assert images[0].shape == (expected.Rows, expected.Columns)
        assert tags.text("SeriesInstanceUID") == (expected.SeriesInstanceUID or "")
        groups = expected.get("PerFrameFunctionalGroupsSequence")
        planes = [group.PlanePositionSequence[0] for group in groups] if groups else [expected]
        assert [image.position for image in images] == [tuple(one.ImagePositionPatient) for one in planes]


def test_every_transfer_syntax_decodes_to_the_same_slice(real_data):
    decoded = {}
    for _, tags, (image,), _ in read_records(find_files([real_data / "dicom" / "transfer-syntaxes"])):
        decoded[tags.text("TransferSyntaxUID")] = stored_values(
            [(PixelReader(image), 0)], Encoding.of(image)
        )[0]
    expected = pydicom.dcmread(
        next((real_data / "dicom" / "transfer-syntaxes").glob("*Implicit*"))
    ).pixel_array
    assert len(decoded) == 11
    for syntax, values in decoded.items():
        error = np.abs(values.astype(int) - expected)[expected >= 0].mean()
        assert error < 10 if syntax.endswith((".81", ".91")) else np.array_equal(values, expected)


def test_fragmented_and_run_length_frames_decode_alike(real_data):
    frames = [
        stored_values([(PixelReader(image), image.frame) for image in images], Encoding.of(images[0]))
        for _, _, images, _ in read_records(find_files([real_data / "dicom" / "enhanced"]))
    ]
    np.testing.assert_array_equal(*frames)
    assert (frames[0][0] != frames[0][1]).any()


def test_the_torso_is_read_as_simpleitk_reads_it_and_alike_as_nifti(real_data, tmp_path):
    folder = real_data / "dicom" / "torso"
    volume = read_volume(folder)
    expected = read_volume(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))
    assert np.array_equal(volume.voxels, expected.voxels)
    np.testing.assert_allclose(volume.grid.affine, expected.grid.affine, atol=1e-4)
    assert_same(seen(write_nifti(tmp_path / "ct.nii", volume.voxels, volume.grid.affine)), seen(folder))


@pytest.mark.parametrize(
    ("folder", "findings"),
    [
        ("abdomen-jpeg2000", []),
        ("head-tilted-uneven", ["uneven_slices"]),
        ("mixed-folder/TCGA-G4-6304", ["series_chosen", "slice_gap"]),
    ],
)
def test_the_other_series_read(folder, findings, real_data):
    read = seen(real_data / "dicom" / folder)
    assert codes(read) == findings and read.hu.values.min() == -1000 and read.hu.values.max() > -100


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("dicom/mixed-folder", "3 CT series"),
        ("dicom/mixed-folder/C3N-00953", "2 CT series"),
        ("dicom/transfer-syntaxes", "single slice"),
        ("dicom/enhanced", "perfusion"),
        ("scouts", "organloc scout"),
    ],
)
def test_the_rest_are_refused_for_a_true_reason(folder, cause, real_data):
    with pytest.raises(InputError, match=cause):
        seen(real_data / folder)


def test_every_training_scan_is_taken_as_it_is_and_a_shift_is_found(real_data):
    for path in sorted(real_data.glob("ct/*/ct.nii.gz")):
        image, read = nibabel.load(path), seen(path)
        voxels = np.asanyarray(image.dataobj)
        assert codes(read) == []
        if np.count_nonzero(image.affine[:3, :3].round(3)) == 3 and read.scanned.shape == voxels.shape:
            assert np.array_equal(read.hu.values, voxels[::-1, ::-1].clip(-1000, 2000))
        shifted = seen(Volume.from_array(voxels + np.int16(1024), image.affine, world="RAS"))
        assert np.abs(shifted.hu.values - read.hu.values).max() <= 24, path  # without air, 1000 or 1024


@pytest.mark.parametrize(
    ("folder", "centres"),
    [
        ("ge-neck", {"ap": 0, "lateral": 0}),
        ("ge-phantom", {"ap": 0, "lateral": 0}),
        ("philips-chest", {"ap": 0, "lateral": 143}),
        ("siemens-abdomen", {"ap": 0}),
        ("siemens-lateral", {"lateral": -180.5}),
        ("siemens-neck", {"ap": 0}),
        ("siemens-prone-abdomen", {"ap": 0}),
    ],
)
def test_real_scouts_are_centred_on_the_beam_and_free_of_padding(folder, centres, real_data):
    views = read_scouts(real_data / "scouts" / folder).views
    assert {view: scout.centre for view, scout in views.items()} == pytest.approx(centres, abs=1.1)
    for scout in views.values():
        assert scout.values.min() >= (-300 if folder.startswith("siemens") else -1024)
