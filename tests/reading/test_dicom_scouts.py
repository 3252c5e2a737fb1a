import json

import numpy as np
import pytest
from support.dicom import enhanced_of, image_of, save, save_all, series_of
from support.scans import codes

from organloc import InputError
from organloc.reading.dicom_scouts import read_scouts

ROWS, COLUMNS, SPACING = 30, 24, (2.0, 1.5)
PICTURE = np.random.default_rng(0).integers(-60, 200, (ROWS, COLUMNS))
CORNERS = {"ap": (-17.25, -150.0, 80.0), "lateral": (0.0, -167.25, 10.0)}
ACROSS = {"ap": (1, 0, 0), "lateral": (0, 1, 0)}


def scout(
    view="ap", *, values=PICTURE, mirrored=False, upside_down=False, transposed=False, pad=0, **attributes
):
    """The same picture in the same place, however it is stored."""
    along_row, down, spacing = np.array(ACROSS[view]), np.array([0, 0, -1]), SPACING
    (top, _), (left, _) = padding = np.broadcast_to(pad, (2, 2))
    corner = CORNERS[view] - down * spacing[0] * top - along_row * spacing[1] * left
    values = np.pad(values, padding, constant_values=-1024)
    if mirrored:
        corner = corner + along_row * spacing[1] * (values.shape[1] - 1)
        values, along_row = values[:, ::-1], -along_row
    if upside_down:
        corner = corner + down * spacing[0] * (len(values) - 1)
        values, down = values[::-1], -down
    if transposed:
        values, along_row, down, spacing = values.T, down, along_row, spacing[::-1]
    return image_of(values, corner, [*along_row, *down], spacing, **attributes)


def only(image, folder):
    (view,) = read_scouts(save(image, folder / "scout.dcm")).views.values()
    return view


@pytest.mark.parametrize("view", ["ap", "lateral"])
@pytest.mark.parametrize("storage", range(8))
@pytest.mark.parametrize("pad", [0, ((3, 40), (0, 9))])
def test_storage_and_padding_do_not_matter(view, storage, pad, tmp_path):
    image = scout(view, mirrored=storage & 1, upside_down=storage & 2, transposed=storage & 4, pad=pad)
    read = only(image, tmp_path)
    assert read.view == view and read.values.dtype == np.float32
    np.testing.assert_array_equal(read.values, PICTURE)
    assert read.origin == pytest.approx({"ap": (-17.25, 80), "lateral": (-167.25, 10)}[view])
    assert read.spacing == SPACING[::-1]
    assert read.centre == pytest.approx({"ap": 0, "lateral": -150}[view])
    column, row = (read.to_file_pixel @ (5, 7, 1)).astype(int)
    assert image.pixel_array[row, column] - 1024 == PICTURE[7, 5]


def test_monochrome1_is_inverted(tmp_path):
    read = only(scout(values=-PICTURE, pad=2, PhotometricInterpretation="MONOCHROME1"), tmp_path)
    np.testing.assert_array_equal(read.values, PICTURE)


def test_a_named_padding_value_is_nan_wherever_it_is(tmp_path):
    values = PICTURE.copy()
    values[:4, :5] = -1024
    image = scout(values=values)
    image.add_new("PixelPaddingValue", "SS", 0)
    np.testing.assert_array_equal(np.isnan(only(image, tmp_path).values), values == -1024)


def test_flat_air_is_not_padding(tmp_path):
    values = np.pad(np.tile(np.linspace(-1024, 1500, 20).round(), (10, 1)), 3, constant_values=-1024)
    np.testing.assert_array_equal(only(scout(values=values), tmp_path).values, values)


@pytest.mark.parametrize(
    ("view", "attributes", "side"),
    [
        ("ap", {}, -1),
        ("ap", {"PatientPosition": "FFP", "mirrored": True}, 1),
        ("ap", {"PatientPosition": None, "mirrored": True}, 1),
        ("ap", {"ViewPosition": "PA"}, 1),
        ("ap", {"TubeAngle": 180.0}, 1),
        ("ap", {"PatientPosition": "HFDL"}, -1),
        ("lateral", {}, 1),
        ("lateral", {"mirrored": True}, 1),
        ("lateral", {"PatientPosition": "FFS"}, -1),
        ("lateral", {"TubeAngle": 270.0}, -1),
        ("lateral", {"PatientPosition": "HFDL"}, -1),
    ],
)
def test_the_side_of_the_tube(view, attributes, side, tmp_path):
    assert only(scout(view, **attributes), tmp_path).source_side == side


def test_stated_beam_geometry_is_used(tmp_path):
    read = only(scout(DistanceSourceToPatient=541, DataCollectionCenterPatient=[4.0, -150.0, 0.0]), tmp_path)
    assert (read.source_distance, read.centre) == (541, 4)
    assert only(scout(), tmp_path).source_distance == 570


def test_a_pair_as_files_as_a_folder_among_slices_and_as_two_frames(tmp_path, ct):
    def pair():
        return [scout("lateral", FrameOfReferenceUID=None), scout("ap", FrameOfReferenceUID=None)]

    folder = save_all([*pair(), *series_of(*ct)], tmp_path / "study")
    enhanced = save(enhanced_of(pair()), tmp_path / "enhanced.dcm")
    for source in (folder, [folder / "0000.dcm", str(folder / "0001.dcm")], enhanced):
        read = read_scouts(source)
        assert {view: one.origin[1] for view, one in read.views.items()} == {"ap": 80, "lateral": 10}
        assert codes(read) == [] and "4711" not in json.dumps(read.source)
    assert read_scouts(folder).files == (folder / "0001.dcm", folder / "0000.dcm")


def test_of_several_the_latest_long_one_is_used(tmp_path):
    candidates = [
        scout(values=PICTURE + 1, AcquisitionTime="080000"),
        scout(AcquisitionTime="080100"),
        scout(values=PICTURE[:9], AcquisitionTime="080200"),
        scout(values=PICTURE + 2, AcquisitionTime="080300", ImageType=["DERIVED", "SECONDARY", "LOCALIZER"]),
    ]
    read = read_scouts(save_all(candidates, tmp_path))
    np.testing.assert_array_equal(read.views["ap"].values, PICTURE)
    assert codes(read) == ["scout_chosen"]


def test_views_from_different_frames_of_reference_get_a_finding(tmp_path):
    read = read_scouts(save_all([scout(), scout("lateral", FrameOfReferenceUID="1.2.3")], tmp_path))
    assert codes(read) == ["scout_frames_differ"]


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (lambda ct: series_of(*ct), "axial slices.*organloc locate"),
        (lambda ct: series_of(*ct)[:1], "axial slices"),
        (lambda _: [scout(), scout("lateral", PatientID="other")], "2 patients"),
        (lambda _: [scout(), scout(StudyInstanceUID="1.2.3")], "2 studies"),
        (lambda _: [scout(Modality="MR")], "MR, not CT"),
        (lambda _: [scout(ImageOrientationPatient=[0.8, 0.6, 0, 0, 0, -1])], "oblique"),
        (lambda _: [scout(ImagePositionPatient=None)], "ImagePositionPatient"),
        (lambda _: [scout(values=PICTURE * 0)], "blank"),
        (lambda _: [scout(), scout("lateral", Rows=99)], r"0001\.dcm is damaged"),
        (lambda _: [], "no DICOM"),
    ],
)
def test_refusals_name_the_cause(images, cause, tmp_path, ct):
    with pytest.raises(InputError, match=cause):
        read_scouts(save_all(images(ct), tmp_path))
