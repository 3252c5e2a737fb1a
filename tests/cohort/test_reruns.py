"""A second run reads only what has changed."""

import errno
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import SimpleITK
from support.archives import tiny_scan, write_nifti, write_series

import organloc
from organloc.cohort.journal import open_journal
from organloc.models import bundled_path, read_model


@pytest.fixture
def archive(tmp_path):
    write_series(tmp_path / "archive" / "series")
    write_nifti(tmp_path / "archive" / "ct.nii")
    return tmp_path / "archive"


@pytest.fixture
def rerun(archive, asked):
    """Indexes the archive into a table inside it; returns the names of the scans read, and of the rows."""

    def run(**options):
        asked.clear()
        table = organloc.index(archive, archive / "index.csv", **options)
        read = {Path(path).relative_to(archive).parts[0] for request in asked for path in request.paths}
        return sorted(read), [Path(path).name for path in table["path"].to_pylist()]

    return run


BOTH = ["ct.nii", "series"]


def test_nothing_new_reads_nothing_and_gives_the_same_table(archive, rerun):
    assert rerun(export="labels") == (BOTH, BOTH)
    table = (archive / "index.csv").read_bytes()
    (archive / "series" / "notes.txt").write_text("looked at on Monday")
    assert rerun(export="labels", report=archive / "index.html") == ([], BOTH)
    assert (archive / "index.csv").read_bytes() == table


def test_changed_new_and_deleted_files(archive, rerun):
    rerun()
    write_nifti(archive / "ct.nii", tiny_scan(20))
    assert rerun() == (["ct.nii"], BOTH)
    (archive / "series" / "000.dcm").unlink()
    write_nifti(archive / "new.nii")
    assert rerun() == (["new.nii", "series"], ["ct.nii", "new.nii", "series"])
    shutil.rmtree(archive / "series")
    assert rerun() == ([], ["ct.nii", "new.nii"])


def test_a_changed_model_or_option_reads_the_volumes_again(archive, rerun, tmp_path):
    write_series(archive / "mr", Modality="MR")
    model = read_model(bundled_path("ct", "network"), task="ct")
    shutil.copy(bundled_path("ct", "network"), tmp_path / "model.npz")
    rerun()
    assert rerun(model=tmp_path / "model.npz")[0] == []
    replace(model, metadata={**model.metadata, "trained_on": []}).save(tmp_path / "model.npz")
    assert rerun(model=tmp_path / "model.npz")[0] == BOTH
    assert rerun(model=tmp_path / "model.npz", protocol="chest")[0] == BOTH


def test_a_lost_export_is_written_again(archive, rerun):
    rerun(export="json")
    (lost,) = archive.glob("index_files/*series*/result.json")
    lost.unlink()
    assert rerun(export="json")[0] == ["series"]
    assert lost.exists()


def test_the_data_file_of_a_detached_header_counts_as_part_of_it(archive, rerun):
    image = SimpleITK.ReadImage(archive / "ct.nii")
    SimpleITK.WriteImage(image, archive / "split.mhd")
    rerun()
    (archive / "split.raw").write_bytes((archive / "split.raw").read_bytes())
    assert "split.mhd" in rerun()[0]


def test_a_bad_file_is_tried_again_only_on_request_but_a_full_disk_always(archive, rerun, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    (archive / "bad.nii").write_text("no")
    with monkeypatch.context() as patch:
        patch.setattr("organloc.pipeline.export_result", full)
        rerun(export="json")
    assert rerun(export="json")[0] == BOTH
    assert rerun(export="json", retry=True)[0] == ["bad.nii"]


def test_the_index_of_one_folder_is_not_lost_to_another_or_to_an_empty_mount(archive, asked, tmp_path):
    table = tmp_path / "index.csv"
    organloc.index(archive, table)
    before = table.read_bytes()
    with pytest.raises(organloc.InputError, match="is the index of"):
        organloc.index(archive / "series", table)
    archive.rename(tmp_path / "unmounted")
    archive.mkdir()
    with pytest.raises(organloc.InputError, match="holds no scans"):
        organloc.index(archive, table)
    assert table.read_bytes() == before


def test_two_runs_cannot_share_a_table(archive, rerun):
    rerun()
    with open_journal(archive / "index.csv.journal"), pytest.raises(organloc.InputError, match="Another run"):
        rerun()
