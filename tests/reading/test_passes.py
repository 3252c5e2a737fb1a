"""Passes over one part of the body are never mixed, and forms of DICOM that are rare but valid are read."""

import gzip
import tarfile

import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.filewriter import dcmwrite
from support.dicom import enhanced_of, save, save_all, series_of
from support.scans import assert_same, seen

import organloc
from organloc import InputError, read_volume

PHASES = {
    "NominalPercentageOfCardiacPhase": ([0.0, 30.0, 60.0], "cardiac phase 30%"),
    "NominalPercentageOfRespiratoryPhase": ([0.0, 50.0, 90.0], "respiratory phase 50%"),
    "TemporalPositionIdentifier": ([1, 2, 10], "time point 2"),
    "TriggerTime": ([90, 400, 1000], "400 ms after the trigger"),
    "AcquisitionTime": (["101500", "101530", "101800"], "2b"),
    "ScanOptions": (["TP30PC", "TP40PC", "TP70PC"], "2b"),
}


def phases_of(ct, offset=0.0):
    """Three passes, each 100 HU above the one before."""
    passes = []
    for number in range(3):
        affine = ct[1].copy()
        affine[2, 3] += number * offset
        passes.append(series_of(ct[0] + 100 * number, affine, SeriesInstanceUID="1.2.3"))
    return passes


def shuffled(passes):
    images = [image for one in passes for image in one]
    images = [images[n] for n in np.random.default_rng(0).permutation(len(images))]
    for number, image in enumerate(images, 1):
        image.InstanceNumber = number
    return images


def assert_apart(path, ct, named):
    with pytest.raises(InputError, match=f"(?s)3 CT series.*{named}"):
        read_volume(path)
    for frame in range(3):
        np.testing.assert_array_equal(read_volume(path, frame=frame).voxels, ct[0] + 100 * frame)


@pytest.mark.parametrize("offset", [0, 0.8])
@pytest.mark.parametrize("keyword", PHASES)
def test_phases_are_told_apart_however_they_are_numbered(keyword, offset, ct, tmp_path):
    passes, (values, named) = phases_of(ct, offset), PHASES[keyword]
    for images, value in zip(passes, values, strict=True):
        for image in images:
            setattr(image, keyword, value)
    assert_apart(save_all(shuffled(passes), tmp_path), ct, named)


def test_a_trigger_time_that_differs_by_beat_still_orders_the_phases(ct, tmp_path):
    passes = phases_of(ct)
    for phase, images in enumerate(passes):
        for k, image in enumerate(images):
            image.TriggerTime = (phase + 1) * (250 + 7 * (k // 4))
    assert_apart(save_all(shuffled(passes), tmp_path), ct, "pass 2")


@pytest.mark.parametrize(
    ("keyword", "named"),
    [
        ("StackID", "stack 2"),
        ("TemporalPositionIndex", "time point 2"),
        ("FrameAcquisitionNumber", "acquisition 2"),
        ("DimensionIndexValues", "index 2"),
    ],
)
def test_the_passes_of_an_enhanced_file_are_told_apart(keyword, named, ct, tmp_path):
    passes = phases_of(ct, 0.8)
    numbers = {id(image): (n, k) for n, images in enumerate(passes, 1) for k, image in enumerate(images, 1)}
    images = shuffled(passes)
    whole = enhanced_of(images)
    for image, groups in zip(images, whole.PerFrameFunctionalGroupsSequence, strict=True):
        number, k = numbers[id(image)]
        groups.FrameContentSequence = [Dataset()]
        setattr(
            groups.FrameContentSequence[0],
            keyword,
            {"StackID": str(number), "DimensionIndexValues": [k, number]}.get(keyword, number),
        )
    assert_apart(save(whole, tmp_path / "ct.dcm"), ct, named)


def test_times_that_alternate_within_one_pass_do_not_split_it(ct, clean, tmp_path):
    images = series_of(*ct)
    for image, second in zip(images, "01100101110010", strict=True):
        image.ContentTime = f"10150{second}"
    assert_same(seen(save_all(images, tmp_path)), clean)


def test_a_part_of_a_concatenation_stands_for_the_whole(ct, clean, tmp_path):
    images = series_of(*ct)
    for number, part in enumerate(map(enhanced_of, (images[:6], images[6:])), 1):
        part.ConcatenationUID, part.InConcatenationNumber, part.InConcatenationTotalNumber = (
            "1.2.3",
            number,
            2,
        )
        save(part, tmp_path / f"{number}.dcm")
    assert_same(seen(tmp_path / "1.dcm"), clean)
    (tmp_path / "2.dcm").unlink()
    with pytest.raises(InputError, match="other parts"):
        read_volume(tmp_path / "1.dcm")


@pytest.mark.parametrize(
    ("word", "unit"),
    [("MAT_FRACTIONAL", "US"), ("MAT_VALUE_BASED", "US"), ("NONE", "PCT"), ("NONE", "mg/ml")],
)
def test_a_spectral_map_is_no_ct(word, unit, ct, tmp_path):
    save_all(series_of(*ct, ImageType=["ORIGINAL", "PRIMARY", "AXIAL", word], RescaleType=unit), tmp_path)
    with pytest.raises(InputError, match="not Hounsfield units"):
        read_volume(tmp_path)


def high_bit(image):
    image.PixelData = (image.pixel_array.astype("<u2") << 4).tobytes()
    image.PixelRepresentation, image.BitsStored = 0, 12


def look_up_table(image):
    image.PixelData = (4095 - image.pixel_array).astype("<u2").tobytes()
    image.ModalityLUTSequence = [Dataset()]
    image.ModalityLUTSequence[0].add_new("LUTDescriptor", "US", [4096, 0, 16])
    image.ModalityLUTSequence[0].add_new("LUTData", "OW", np.arange(4096, dtype="<u2")[::-1].tobytes())


def padding_range(image):
    stored = image.pixel_array.astype("<u2")
    image.PixelData, image.PixelRepresentation = np.where(stored <= 24, 65535 - stored, stored).tobytes(), 0
    image.add_new("PixelPaddingValue", "US", 65535)
    image.add_new("PixelPaddingRangeLimit", "US", 65000)


@pytest.mark.parametrize("change", [high_bit, look_up_table, padding_range])
def test_rarer_encodings_give_the_same_image(change, ct, clean, tmp_path):
    save_all(series_of(*ct), tmp_path)
    images = [dcmread(path) for path in sorted(tmp_path.iterdir())]
    for image in images:
        change(image)
    assert_same(seen(save_all(images, tmp_path)), clean)


def test_big_endian_without_file_meta(ct, clean, tmp_path):
    for number, image in enumerate(series_of(*ct)):
        image.PixelData = np.frombuffer(image.PixelData, "u2").byteswap().tobytes()
        dcmwrite(tmp_path / str(number), image, implicit_vr=False, little_endian=False)
    assert_same(seen(tmp_path), clean)


@pytest.mark.parametrize("mode", ["tar", "tar.gz", "tar.bz2", "tar.xz"])
def test_a_tar_archive_is_read_and_indexed_unless_cut_short(mode, ct, clean, tmp_path):
    (tmp_path / "archive").mkdir()
    path = tmp_path / f"archive/study.{mode}"
    with tarfile.open(path, "w:" + mode[4:]) as archive:
        archive.add(save_all(series_of(*ct), tmp_path / "loose"), "study")
    assert_same(seen(path), clean)
    if mode == "tar.gz":
        assert organloc.index(path.parent, workers=1)["size_k"].to_pylist() == [14]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 1024 * 512])
    with pytest.raises(InputError, match="Is it complete"):
        read_volume(path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless])
def test_gzipped_slices_beside_a_link_to_itself(syntax, ct, clean, tmp_path):
    for path in list(save_all(series_of(*ct), tmp_path, syntax=syntax).iterdir()):
        path.rename(f"{path}.gz").write_bytes(gzip.compress(path.with_suffix(".dcm.gz").read_bytes()))
    (tmp_path / "self").symlink_to("self")
    assert_same(seen(tmp_path), clean)
    assert_same(seen(tmp_path / "0003.dcm.gz"), clean)


@pytest.mark.parametrize(
    ("name", "identifier", "typed", "kept"),
    [
        ("Doe^Jane", "4471923", "dob 19570314", "dob …"),
        ("Doe^Jane", "4471923", "abd 14.03.1957, 3/14/57, 14 Mar 1957", "abd …, …, …"),
        ("Doe^Jane", "4471923", "MRN4471923", "MRN…"),
        ("Doe^Jane", "0004471923", "id 447-1923", "id …"),
        ("Doe^Jane", "AB-471", "ab471 chest", "… chest"),
        ("Doe^Jane", "1", "JaneDoe JDOE doejane abd", "… … … abd"),
        ("Wu^Li", "1", "Wu Li liver", "… … liver"),
        ("Smith-Jones^Ann", "1", "Mrs Smith Jones scanned", "Mrs … … scanned"),
        ("Müller^Jörg", "1", "Mueller Joerg MULLER", "… … …"),
        ("Mueller^Soeren", "1", "Müller Søren", "… …"),
        ("山田^太郎", "1", "山田様 胸部", "…様 胸部"),
        (
            "Chester^Al",
            "12",
            "Chest 1.25/0.6 B31f 120 kV AX 5.0 Axial",
            "Chest 1.25/0.6 B31f 120 kV AX 5.0 Axial",
        ),
    ],
)
def test_a_description_names_no_patient(name, identifier, typed, kept, ct):
    images = series_of(*ct, PatientName=name, PatientID=identifier, SeriesDescription=typed)
    assert read_volume(images).source["series_description"] == kept


@pytest.mark.parametrize("option", [{"series": "9"}, {"frame": 1}])
def test_a_volume_has_no_other_series_or_frame(option, ct):
    with pytest.raises(InputError, match="already"):
        organloc.locate(read_volume(series_of(*ct)), **option)
