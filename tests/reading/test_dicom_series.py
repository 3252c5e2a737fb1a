import pickle
import shutil
import zipfile

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.fileset import FileSet
from support.dicom import decimals, enhanced_of, image_of, save, save_all, series_of, write_series
from support.scans import assert_same, codes, reordered, seen, small_ct, write_nifti

from organloc import InputError
from organloc.core.volume import Volume
from organloc.dicom.series import find_series
from organloc.reading import open_volume, read_volume

CORONAL = (1, 0, 0, 0, 0, -1)
NO_UIDS = ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID", "SeriesNumber")


def localizer(**attributes):
    return image_of(np.zeros((35, 41)), (0, 0, 0), CORONAL, (1, 1), **attributes)


def dose_report():
    report = Dataset()
    report.SOPClassUID, report.SOPInstanceUID = uid.XRayRadiationDoseSRStorage, uid.generate_uid()
    report.Modality, report.ContentSequence = "SR", [Dataset()]
    return report


def dose_screen(**attributes):
    screen = localizer(ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"], **attributes)
    del screen.ImagePositionPatient, screen.ImageOrientationPatient
    return screen


def test_names_order_nesting_and_strays_do_not_matter(tmp_path, ct, clean):
    names = ["IM{}", "{}.DCM", "1.2.840.{}", "deep/er/{}.ima", "{}.img"]
    numbers = np.random.default_rng(0).permutation(14)
    paths = [
        save(image, tmp_path / names[n % 5].format(n))
        for n, image in zip(numbers, series_of(*ct, InstanceNumber=1), strict=True)
    ]
    for name in ("README.txt", ".DS_Store", "._0.dcm", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"\x08\0\1\0 not an image")
    (tmp_path / "empty").touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert_same(seen(tmp_path), clean)
    assert open_volume(tmp_path).files == tuple(paths)
    assert codes(seen(tmp_path)) == []


def test_a_dicomdir_or_its_folder(tmp_path, ct, clean):
    files = FileSet()
    for path in write_series(tmp_path / "loose", *ct, SpecificCharacterSet=None).iterdir():
        files.add(path)
    files.write(tmp_path / "disc")
    assert_same(seen(tmp_path / "disc" / "DICOMDIR"), clean)
    assert_same(seen(tmp_path / "disc"), clean)


def test_files_without_a_preamble(tmp_path, ct, clean):
    for number, image in enumerate(series_of(*ct)):
        pydicom.dcmwrite(tmp_path / str(number), image, implicit_vr=True, little_endian=True)
    assert_same(seen(tmp_path), clean)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_long_headers_and_nested_look_alikes(syntax, tmp_path, ct, clean):
    images = series_of(*ct)
    for image in images:
        icon = image_of(np.zeros((2, 2)), (9, 9, 9), CORONAL, (7, 7))
        icon.is_undefined_length_sequence_item = True
        image.private_block(0x0029, "VENDOR", create=True).add_new(0x10, "OB", bytes(70_000))
        image.IconImageSequence = [icon]
        image["IconImageSequence"].is_undefined_length = True
    assert_same(seen(save_all(images, tmp_path, syntax=syntax)), clean)


@pytest.mark.parametrize("inside_the_series", [False, True])
def test_localizers_and_dose_reports_are_passed_over(inside_the_series, tmp_path, ct, clean):
    images = series_of(*ct)
    same = {"SeriesInstanceUID": images[0].SeriesInstanceUID, "SeriesNumber": 2} if inside_the_series else {}
    extras = [localizer(**same), localizer(ImageType=None, **same), dose_screen(**same), dose_report()]
    read = seen(save_all(extras + images, tmp_path))
    assert_same(read, clean)
    assert codes(read) == ["series_chosen"]


def test_one_slice_means_its_whole_series(tmp_path, ct, clean, monkeypatch):
    save_all(series_of(*ct), tmp_path, prefix="a")
    save_all(series_of(ct[0] // 2, ct[1], SeriesNumber=3), tmp_path, prefix="b")
    assert_same(seen(tmp_path / "a0005.dcm"), clean)
    monkeypatch.chdir(tmp_path)
    assert_same(seen("a0005.dcm"), clean)


def test_several_series_are_listed_and_can_be_chosen(tmp_path, ct, clean):
    write_series(tmp_path / "a", ct[0] // 2, ct[1], SeriesNumber=2, SeriesDescription="Nativ")
    write_series(
        tmp_path / "b", *ct, SeriesNumber=3, SeriesDescription="Venös 3mm", SeriesInstanceUID="1.2.3"
    )
    with pytest.raises(InputError, match=r'(?s)--series.*2 "Nativ" \(14 slices\).*3 "Venös 3mm"'):
        read_volume(tmp_path)
    for wanted in (3, "3", "003", "1.2.3", "venös 3MM", "ven"):
        assert_same(seen(tmp_path, series=wanted), clean)
    with pytest.raises(InputError, match="no series '7'"):
        read_volume(tmp_path, series=7)


def test_the_axial_original_is_taken_before_reformats_and_bolus_tracking(tmp_path, ct, clean):
    write_series(tmp_path / "axial", *ct)
    write_series(tmp_path / "coronal", *reordered(*ct, (0, 2, 1), (0, 1, 0)), SeriesNumber=3)
    write_series(tmp_path / "mip", *ct, SeriesNumber=4, ImageType=["DERIVED", "SECONDARY", "MIP"])
    write_series(tmp_path / "bolus", *ct, SeriesNumber=5, ImagePositionPatient=[0, 0, 0])
    read = seen(tmp_path)
    assert_same(read, clean)
    assert "Used series 2 (14 slices), of 4 found" in read.findings[0].message


def test_two_patients_are_never_chosen_between_or_named(tmp_path, ct, clean):
    write_series(tmp_path / "a", *ct)
    write_series(
        tmp_path / "b", ct[0] // 2, ct[1], PatientID="OTHER-0815", ImageType=["DERIVED", "SECONDARY"]
    )
    with pytest.raises(InputError, match=r"(?s)2a .*patient 1.*2b .*patient 2") as refusal:
        read_volume(tmp_path)
    assert "4711" not in str(refusal.value) and "OTHER" not in str(refusal.value)
    assert_same(seen(tmp_path, series="2A"), clean)


@pytest.mark.parametrize(("numbered", "offset"), [(True, 0), (False, 0), (True, 1.1)])
def test_two_acquisitions_in_one_series_need_a_choice(numbered, offset, tmp_path, ct, clean):
    moved = ct[1].copy()
    moved[2, 3] += offset
    images = series_of(ct[0] // 2, moved, SeriesInstanceUID="1.2.3") + series_of(
        *ct, SeriesInstanceUID="1.2.3"
    )
    for number, image in enumerate(images):
        image.InstanceNumber, image.AcquisitionNumber = number, number // 14 if numbered else None
    save_all(images[::-1], tmp_path)
    with pytest.raises(InputError, match=r"(?s)--series.*2a.*2b"):
        read_volume(tmp_path)
    assert_same(seen(tmp_path, series="2b"), clean)
    assert_same(seen(tmp_path, frame=1), clean)


@pytest.mark.parametrize("slices_in_each", [1, 4])
def test_acquisitions_that_follow_one_another_are_one_volume(slices_in_each, tmp_path, ct, clean):
    images = series_of(*ct)
    for number, image in enumerate(images):
        image.AcquisitionNumber = number // slices_in_each
    assert_same(seen(save_all(images, tmp_path)), clean)


def test_copies_and_a_repeated_slice_are_left_out(tmp_path, ct, clean):
    write_series(tmp_path / "a", *ct, SeriesInstanceUID="1.2.3")
    shutil.copytree(tmp_path / "a", tmp_path / "a copy")
    save(series_of(*ct, SeriesInstanceUID="1.2.3", InstanceNumber=99)[4], tmp_path / "again.dcm")
    assert_same(seen(tmp_path), clean)
    assert codes(seen(tmp_path)) == ["repeated_slices"]


@pytest.mark.parametrize("replacement", [None, "", "fresh in each file"])
def test_without_uids_slices_are_grouped_by_folder_and_geometry(replacement, tmp_path, ct, clean):
    for name, voxels in {"a": ct[0], "b": ct[0] // 2}.items():
        images = series_of(voxels, ct[1], **dict.fromkeys(NO_UIDS, replacement and ""))
        for image in images if replacement else ():
            image.SeriesInstanceUID = uid.generate_uid()
        save_all([*images, localizer(**dict.fromkeys(NO_UIDS))], tmp_path / name)
    assert_same(seen(tmp_path / "a"), clean)
    assert [len(series.images) for series in find_series(tmp_path) if series.kind == "volume"] == [14, 14]


def test_rescaling_that_differs_by_slice(tmp_path, ct, clean):
    scales = [(1, -1024), (1, 0), (0.5, -2000), (0.25, 17.5)]
    variants = [
        series_of(*ct, RescaleSlope=a, RescaleIntercept=b, SeriesInstanceUID="1.2") for a, b in scales
    ]
    save_all([variants[k % 4][k] for k in range(14)], tmp_path)
    np.testing.assert_array_equal(read_volume(tmp_path).voxels, ct[0])
    assert_same(seen(tmp_path), clean)


def test_values_past_int16_make_the_volume_float(tmp_path, ct):
    hu = ct[0].astype(np.float32)
    hu[20, 20, 9] = 60_000
    np.testing.assert_array_equal(
        read_volume(write_series(tmp_path, hu, ct[1], PixelRepresentation=0)).voxels, hu
    )


@pytest.mark.parametrize(("signed", "padding"), [(1, -32768), (1, -2000), (0, 63536)])
def test_padding_values_are_air(signed, padding, tmp_path, ct, clean):
    images = series_of(np.where(ct[0] <= -1000, padding - 1024.0, ct[0]), ct[1], PixelRepresentation=signed)
    for image in images:
        image.add_new("PixelPaddingValue", "SS" if signed else "US", padding)
    assert_same(seen(save_all(images, tmp_path)), clean)
    assert read_volume(tmp_path).voxels.dtype == np.int16


@pytest.mark.parametrize(("signed", "intercept"), [(0, -1024), (1, 0)])
def test_unused_bits_are_ignored(signed, intercept, tmp_path, ct):
    images = series_of(*ct, BitsStored=12, HighBit=11, PixelRepresentation=signed, RescaleIntercept=intercept)
    for image in images:
        image.PixelData = (np.frombuffer(image.PixelData, "<u2") & 0x0FFF | 0x4000).tobytes()
    np.testing.assert_array_equal(read_volume(save_all(images, tmp_path)).voxels, ct[0])


def test_gantry_tilt_is_a_shear(tmp_path, ct):
    affine = ct[1].copy()
    affine[1:3, 1] = 1.4 * np.cos(0.3), 1.4 * np.sin(0.3)
    assert_same(
        seen(write_series(tmp_path, ct[0], affine)), seen(Volume.from_array(ct[0], affine, world="LPS")), hu=1
    )


def test_rounded_positions_are_even(tmp_path):
    ct = small_ct((20, 20, 41), (1, 1, 0.625))
    images = series_of(*ct)
    for image in images:
        image.ImagePositionPatient = decimals(np.round(image.ImagePositionPatient, 1))
    read = seen(save_all(images, tmp_path))
    assert_same(read, seen(Volume.from_array(*ct, world="LPS")))
    assert codes(read) == []


def test_a_missing_slice_is_interpolated_with_a_finding(tmp_path, ct, clean):
    (write_series(tmp_path, *ct) / "0005.dcm").unlink()
    read, volume = seen(tmp_path), read_volume(tmp_path)
    assert codes(read) == ["slice_gap"]
    np.testing.assert_allclose(volume.grid.index_to_world([0, 0, 5]), ct[1][:3] @ (0, 0, 6, 1))
    expected = clean.hu.values.copy()
    expected[..., 5] = (expected[..., 4] + expected[..., 6]) / 2
    np.testing.assert_allclose(read.hu.values, expected, atol=4)
    assert read.hu.box.walls == pytest.approx(clean.hu.box.walls)
    assert_same(seen(volume), read)


def test_uneven_slices_lie_where_their_headers_say(tmp_path):
    heights = np.r_[0:20, 20:80:5]
    voxels = np.broadcast_to(heights * 10 - 900, (6, 6, len(heights)))
    images = series_of(voxels, np.eye(4))
    for image, z in zip(images, heights, strict=True):
        image.ImagePositionPatient = [0, 0, int(z)]
    read = seen(save_all(images, tmp_path))
    np.testing.assert_allclose(read.hu.values[0, 0], read.hu.centres(2) * 10 - 900, atol=1)
    assert codes(read) == ["uneven_slices"]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Modality": "MR"}, "MR, not CT"),
        ({"Modality": "PT"}, "PET, not CT"),
        ({"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3}, "RGB"),
        ({"RescaleType": "Z_EFF"}, "not Hounsfield units"),
        ({"ImageOrientationPatient": None}, "ImageOrientationPatient"),
        ({"Rows": 36}, r"0000\.dcm is damaged or cut short: it holds 2,870 of 2,952 bytes"),
    ],
)
def test_other_series_are_refused_by_cause(attributes, cause, tmp_path, ct):
    with pytest.raises(InputError, match=cause):
        read_volume(write_series(tmp_path, *ct, **attributes))


def test_folders_without_a_volume_say_what_they_hold(tmp_path, ct):
    with pytest.raises(InputError, match="is empty"):
        read_volume(tmp_path)
    write_nifti(tmp_path / "ct.nii.gz", *ct)
    with pytest.raises(InputError, match=r"Give one file, such as .*ct\.nii\.gz"):
        read_volume(tmp_path)
    with pytest.raises(InputError, match="organloc scout"):
        read_volume(save_all([localizer()], tmp_path))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1])
def test_a_slice_cut_at_any_byte_is_refused_by_name(syntax, tmp_path):
    victim = write_series(tmp_path, *small_ct((8, 8, 5)), syntax=syntax) / "0002.dcm"
    content = victim.read_bytes()
    for length in range(0, len(content), 3):
        victim.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"0002\.dcm is damaged"):
            read_volume(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.RLELossless, uid.JPEG2000Lossless])
def test_a_corrupt_slice_is_read_or_refused_but_never_crashes(syntax, tmp_path):
    victim = write_series(tmp_path, *small_ct((8, 8, 3)), syntax=syntax) / "0001.dcm"
    content, random, refusals = victim.read_bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        spoilt = np.frombuffer(content, np.uint8).copy()
        spoilt[random.integers(len(spoilt), size=2)] = random.integers(256, size=2)
        victim.write_bytes(spoilt)
        try:
            seen(tmp_path)
        except InputError:
            refusals += 1
    assert 0 < refusals < 150


def test_damage_to_another_series_does_no_harm(tmp_path, ct, clean):
    other = save(localizer(), write_series(tmp_path, *ct) / "scout.dcm")
    other.write_bytes(other.read_bytes()[:-100])
    save(localizer(Modality="DX", Rows=5000, Columns=5000), tmp_path / "radiograph.dcm")
    (tmp_path / "notes.dcm").write_text("not an image")
    assert_same(seen(tmp_path), clean)
    assert "file_ignored" in codes(seen(tmp_path))


def test_series_can_be_sent_to_another_process_and_opened_there(tmp_path, ct, clean):
    save_all([*series_of(*ct), localizer(), dose_report()], tmp_path / "in")
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "in").iterdir():
            archive.write(path, f"study/{path.name}")
    scouts, series, skipped = pickle.loads(pickle.dumps(find_series(tmp_path / "in.zip")))
    assert (scouts.kind, series.kind, skipped.reason) == ("scouts", "volume", "not an image (SR)")
    assert_same(seen(series), clean)
    assert [image.tags.number("InstanceNumber") for image in series.images] == list(range(1, 15))


def test_frames_of_an_enhanced_file_are_put_in_order(tmp_path, ct, clean):
    path = save(enhanced_of(series_of(*ct)[::-1]), tmp_path / "ct.dcm")
    assert_same(seen(path), clean)
    assert [image.frame for image in open_volume(path).source.series.images] == list(range(13, -1, -1))


def test_data_sets_and_bytes_in_memory_are_a_series(tmp_path, ct, clean):
    images = series_of(*ct)
    assert_same(seen(images[::-1]), clean)
    assert_same(seen(enhanced_of(series_of(*ct))), clean)
    assert_same(seen([path.read_bytes() for path in save_all(images, tmp_path).iterdir()]), clean)


def test_a_source_cannot_be_changed(ct):
    source = read_volume(series_of(*ct)).source
    with pytest.raises(TypeError):
        source["path"] = "elsewhere"
    assert pickle.loads(pickle.dumps(source)) == source
