import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import organloc
from organloc.cli import app
from organloc.core.geometry import LPS_TO_RAS
from organloc.core.volume import Volume
from organloc.export.dicom_scouts import write_scouts
from organloc.reading.dicom_scouts import read_scouts
from organloc.reading.example import example_volume


@pytest.fixture(scope="module")
def scouts():
    return organloc.simulate_scouts(example_volume()).views


def test_written_scouts_read_back_the_same(scouts, tmp_path):
    write_scouts(scouts, tmp_path)
    read = read_scouts(tmp_path)
    assert not read.findings
    for view, scout in scouts.items():
        again = read.views[view]
        np.testing.assert_allclose(again.values, scout.values, atol=0.02)
        for name in ("origin", "spacing", "centre", "source_distance", "source_side"):
            assert getattr(again, name) == pytest.approx(getattr(scout, name))


def test_a_marker_in_the_ct_shows_at_its_place():
    volume = example_volume()
    voxels = volume.voxels.copy()
    voxels[90:93, 50:53, 40:43] = 2000
    marked = organloc.simulate_scouts(Volume(voxels, volume.grid)).views["ap"]
    change = marked.values - organloc.simulate_scouts(volume).views["ap"].values
    pixel = np.array(np.unravel_index(change.argmax(), change.shape)[::-1])
    np.testing.assert_allclose(
        marked.position_of(pixel), volume.grid.index_to_world((91, 51, 41))[::2], atol=3
    )


def test_air_stays_empty_in_a_scan_clipped_to_a_window():
    volume = example_volume()
    clipped = organloc.simulate_scouts(Volume(volume.voxels.clip(-175, 250), volume.grid))
    assert "hu_clipped" in [finding.code for finding in clipped.findings]
    assert abs(clipped.views["lateral"].values[:, 110]).min() < 1


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_written_scouts_are_valid_dicom(scouts, tmp_path):
    for path in write_scouts(scouts, tmp_path):
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True)
        assert "CTImage" in report.stderr and "Error" not in report.stderr


def test_the_command_writes_one_series_of_two_localizers(tmp_path):
    volume = example_volume()
    nibabel.Nifti1Image(volume.voxels, LPS_TO_RAS @ volume.grid.affine).to_filename(tmp_path / "ct.nii")
    run = CliRunner().invoke(app, ["simulate", str(tmp_path / "ct.nii"), "-o", str(tmp_path / "new folder")])
    ap, lateral = map(pydicom.dcmread, run.stdout.splitlines())
    assert ap.ImageType[2] == lateral.ImageType[2] == "LOCALIZER"
    assert ap.SeriesInstanceUID == lateral.SeriesInstanceUID and ap.SOPInstanceUID != lateral.SOPInstanceUID
    assert ap.FrameOfReferenceUID == lateral.FrameOfReferenceUID


def test_neither_view_is_written_unless_both_can_be(scouts, tmp_path):
    (tmp_path / "lateral.dcm").mkdir()
    with pytest.raises(organloc.InputError, match="is a folder"):
        write_scouts(scouts, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["lateral.dcm"]


def test_scouts_of_a_dicom_ct_join_its_study(real_data, tmp_path):
    volume = organloc.read_volume(real_data / "dicom" / "abdomen-jpeg2000")
    findings = []
    paths = write_scouts(
        organloc.simulate_scouts(volume).views, tmp_path, volume=volume, on_finding=findings.append
    )
    source, written = pydicom.dcmread(volume.files[0]), pydicom.dcmread(paths[0])
    assert written.PatientID == source.PatientID
    assert written.StudyInstanceUID and [finding.code for finding in findings] == ["new_uids"]
