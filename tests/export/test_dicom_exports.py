import shutil
import subprocess
import zipfile

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from scipy import ndimage
from support import dicom
from support.archives import PATIENT, write_enhanced, write_series
from support.results import BOXES, GRIDS, made_result

from organloc import InputError, export_result, read_volume
from organloc.core.structures import structure
from organloc.dicom.rtstruct import _outlines

EXPORTS = ["labels", "seg", "rtstruct"]


def scan_on(name):
    return np.zeros(GRIDS[name].shape, np.int16), GRIDS[name]


def exported(source, folder, **options):
    """The labels as an array, the SEG, the RTSTRUCT, and the codes of the findings."""
    volume, findings = read_volume(source), []
    result = made_result(volume.grid, source=volume.source, **options)
    if "liver" in result:  # a hole, so that a slice has two outlines
        result["liver"].confidence_map.values[13:17, 12:16, 11:15] = 0
    labels, seg, rtstruct = export_result(result, folder, EXPORTS, on_finding=findings.append)
    codes = [finding.code for finding in findings]
    return (
        np.asarray(nibabel.load(labels).dataobj),
        highdicom.seg.segread(seg),
        pydicom.dcmread(rtstruct),
        codes,
    )


def inside(polygons, shape):
    """Which voxel centres an odd number of polygons hold."""
    i, j = np.indices(shape)[..., None]
    crossings = 0
    for polygon in polygons:
        (i0, j0), (i1, j1) = polygon.T, np.roll(polygon, 1, axis=0).T
        with np.errstate(all="ignore"):
            crossings += (((j0 > j) != (j1 > j)) & (i < i0 + (j - j0) * (i1 - i0) / (j1 - j0))).sum(axis=-1)
    return crossings % 2 == 1


@pytest.fixture(scope="module")
def axial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axial")
    files = write_series(folder / "ct", scan_on("axial"))
    return folder, pydicom.dcmread(files[0]), *exported(folder / "ct", folder / "out")


@pytest.mark.parametrize("name", ["axial", "oblique", "tilted", "uneven"])
def test_both_hold_the_label_map_slice_for_source_slice(name, tmp_path):
    files = write_series(tmp_path / "ct", scan_on(name), name=lambda k: f"{k * 11 % 37}")
    sources = [pydicom.dcmread(file) for file in files]
    uids = [source.SOPInstanceUID for source in sources]
    labels, seg, rtstruct, _ = exported(tmp_path / "ct", tmp_path / "out")

    pixels = seg.get_pixels_by_source_instance(
        uids, combine_segments=True, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(pixels.T, labels)
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = sources[
            uids.index(frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID)
        ]
        position = frame.PlanePositionSequence[0].ImagePositionPatient
        np.testing.assert_allclose(position, source.ImagePositionPatient, atol=1e-3)

    for roi in rtstruct.ROIContourSequence:
        for k, source in enumerate(sources):
            to_pixels = highdicom.spatial.ReferenceToPixelTransformer(
                source.ImagePositionPatient,
                source.ImageOrientationPatient,
                source.PixelSpacing,
                round_output=False,
            )
            polygons = [
                to_pixels(np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3)))
                for contour in roi.ContourSequence
                if contour.ContourImageSequence[0].ReferencedSOPInstanceUID == uids[k]
            ]
            assert all(np.abs(polygon[:, 2]).max() < 0.01 for polygon in polygons)
            held = inside([polygon[:, :2] for polygon in polygons], labels.shape[:2])
            np.testing.assert_array_equal(held, labels[..., k] == roi.ReferencedROINumber)


def test_both_keep_the_patient_and_study_and_name_the_series(axial):
    _, source, _, seg, rtstruct, findings = axial
    for written in (seg, rtstruct):
        for keyword in (*PATIENT, "StudyInstanceUID", "FrameOfReferenceUID"):
            assert str(written[keyword].value) == str(source[keyword].value)
        assert written.SeriesInstanceUID != source.SeriesInstanceUID
    (study,) = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence
    for series in (seg.ReferencedSeriesSequence[0], study.RTReferencedSeriesSequence[0]):
        assert series.SeriesInstanceUID == source.SeriesInstanceUID
    assert not findings


def test_organs_are_coded_coloured_and_marked_as_automatic(axial):
    *_, seg, rtstruct, _ = axial
    liver, kidney = map(seg.get_segment_description, seg.segment_numbers)
    codes = pydicom.sr.codes.SCT
    assert (liver.segmented_property_type, kidney.segmented_property_type) == (codes.Liver, codes.Kidney)
    assert kidney.algorithm_type.value == "AUTOMATIC"
    colour = highdicom.color.CIELabColor.from_dicom_value(liver.RecommendedDisplayCIELabValue).to_rgb()
    np.testing.assert_allclose(colour, structure("liver").rgb, atol=12)
    assert {roi.ROIGenerationAlgorithm for roi in rtstruct.StructureSetROISequence} == {"AUTOMATIC"}
    observed = rtstruct.RTROIObservationsSequence[1].RTROIIdentificationCodeSequence[0]
    for code in (kidney.SegmentedPropertyTypeCodeSequence[0], observed):
        assert code.CodeValue == codes.Kidney.value
        assert code.SegmentedPropertyTypeModifierCodeSequence[0].CodeValue == codes.Left.value


def test_gdcm_reads_the_seg(axial):
    folder, _, labels, seg, *_ = axial
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(folder / "out" / "organs.seg.dcm"))
    reader.ReadImageInformation()
    assert reader.GetSize() == (*labels.shape[:2], seg.NumberOfFrames)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("name", ["organs.seg.dcm", "organs.rtstruct.dcm"])
def test_a_validator_finds_no_error(name, axial):
    said = subprocess.run(["dciodvfy", axial[0] / "out" / name], capture_output=True, errors="replace")
    assert "Error" not in said.stderr
    assert said.returncode == 0


def test_frames_of_an_enhanced_file_in_a_zip_are_referred_to_by_number(tmp_path):
    file = write_enhanced(tmp_path / "ct.dcm", scan_on("axial"))
    with zipfile.ZipFile(tmp_path / "ct.zip", "w") as archive:
        archive.write(file, "ct.dcm")
    labels, seg, rtstruct, _ = exported(tmp_path / "ct.zip", tmp_path / "out")
    count = labels.shape[2]
    pixels = seg.get_pixels_by_source_frame(
        pydicom.dcmread(file).SOPInstanceUID,
        list(range(count, 0, -1)),
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )
    np.testing.assert_array_equal(pixels.T, labels)
    lowest = rtstruct.ROIContourSequence[0].ContourSequence[0].ContourImageSequence[0]
    assert lowest.ReferencedFrameNumber == count - np.flatnonzero((labels == 1).any(axis=(0, 1)))[0]


def test_emptied_uids_are_made_anew_with_a_finding(tmp_path):
    emptied = dict.fromkeys(
        ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID"), ""
    )
    write_series(tmp_path / "ct", scan_on("axial"), **emptied)
    _, seg, rtstruct, findings = exported(tmp_path / "ct", tmp_path / "out")
    assert findings == ["new_uids"]
    assert seg.StudyInstanceUID.is_valid
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (
        rtstruct.StudyInstanceUID,
        rtstruct.FrameOfReferenceUID,
    )


def test_a_users_organ_name_stays_one_valid_label(axial, tmp_path):
    name = "tumör\\" + "é" * 60
    _, seg, rtstruct, _ = exported(
        axial[0] / "ct", tmp_path, boxes={name: BOXES["liver"]}, absent=(), listed=[name]
    )
    label = seg.SegmentSequence[0].SegmentLabel
    assert label == rtstruct.StructureSetROISequence[0].ROIName
    assert label.startswith("tumör é")
    assert len(label.encode()) <= 64


def test_no_organ_or_another_volume_is_refused(axial, tmp_path):
    volume = read_volume(axial[0] / "ct")
    with pytest.raises(InputError, match="No organ was found"):
        export_result(made_result(volume.grid, {}, source=volume.source), tmp_path, "seg")
    with pytest.raises(InputError, match="not the volume that this result came from"):
        export_result(made_result(GRIDS["tilted"], source=volume.source), tmp_path, "rtstruct", volume=volume)


def test_holes_are_keyholes_so_that_each_contour_can_be_filled_alone():
    for seed in range(10):
        mask = ndimage.gaussian_filter(np.random.default_rng(seed).random((30, 40)), 0.8) > 0.45
        counts, (j, i) = np.zeros(mask.shape, int), np.indices(mask.shape)
        for polygon in _outlines(mask):
            crossings = np.zeros(mask.shape, int)
            for (x0, y0), (x1, y1) in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
                if y0 != y1:
                    crossings += ((y0 > j) != (y1 > j)) & (i < x0 + (j - y0) * (x1 - x0) / (y1 - y0))
            counts += crossings % 2
        assert (ndimage.binary_fill_holes(mask) > mask).any()
        np.testing.assert_array_equal(counts, mask)


def test_a_seg_is_lossy_if_any_image_is(tmp_path):
    lossy = {
        "LossyImageCompression": "01",
        "LossyImageCompressionRatio": 10,
        "LossyImageCompressionMethod": "ISO_15444_1",
    }
    grid = GRIDS["axial"]
    images = dicom.series_of(np.zeros(grid.shape, np.int16), grid.affine)
    images[5].update(lossy)
    (path,) = export_result(made_result(grid, source=read_volume(images).source), tmp_path, "seg")
    assert {keyword: pydicom.dcmread(path).get(keyword) for keyword in lossy} == lossy
