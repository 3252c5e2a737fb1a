"""Trees of every shape give one row for each scan."""

import os
import shutil
import zipfile

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid
from support.archives import tiny_scan, torso, write_enhanced, write_nifti, write_series
from support.results import made_result
from support.toy_scouts import scouts_of, toy_pair

import organloc
from organloc.cohort.discovery import FolderDiscovery
from organloc.cohort.journal import open_journal
from organloc.export.dicom_scouts import write_scouts
from organloc.reading.example import example_labels, example_volume

pytestmark = pytest.mark.usefixtures("asked")


def found(folder):
    """The place and number of slices of each row, with the error in place of the number."""
    rows = organloc.index(folder).to_pylist()
    return sorted((os.path.relpath(row["path"], folder), row["error"] or row["size_k"]) for row in rows)


@pytest.fixture(scope="module")
def scouts():
    return organloc.simulate_scouts(example_volume()).views


def test_folders_files_zips_and_enhanced_files_at_any_depth(tmp_path):
    write_series(tmp_path / "a" / "b" / "c", name="IM{}".format)
    (tmp_path / "a" / "b" / "c" / "VERSION").write_text("1")
    write_nifti(tmp_path / "a" / "ct.NII.GZ", tiny_scan(15))
    write_enhanced(tmp_path / "one.dcm", tiny_scan(16))
    write_enhanced(tmp_path / "two.dcm", tiny_scan(17))
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for count in (18, 19):
            for file in write_series(tmp_path / ".hidden", tiny_scan(count)):
                archive.write(file, f"{count}/{file.name}")
    assert found(tmp_path) == [
        ("a/b/c", 14),
        ("a/ct.NII.GZ", 15),
        ("both.zip", 18),
        ("both.zip", 19),
        ("one.dcm", 16),
        ("two.dcm", 17),
    ]


def test_a_flat_folder_is_surveyed_in_batches_and_each_series_is_a_job(tmp_path, asked, monkeypatch):
    monkeypatch.setattr("organloc.cohort.discovery.SURVEY_BATCH", 16)
    monkeypatch.setattr("organloc.core.walk.ENTRIES_AT_ONCE", 7)
    for count in (14, 15, 16):
        write_series(tmp_path, tiny_scan(count), name=lambda k, count=count: f"{k:02}-{count}")
    rows = organloc.index(tmp_path).to_pylist()
    assert sorted(len(request.paths) for request in asked if type(request).__name__ == "IndexJob") == [
        14,
        15,
        16,
    ]
    assert max(len(request.paths) for request in asked if type(request).__name__ == "SurveyJob") == 16
    for row in rows:
        assert organloc.read_volume(row["path"], series=row["series"]).grid.shape[2] == row["size_k"]


def test_a_folder_of_one_series_has_only_a_few_headers_read_twice(tmp_path, asked):
    write_series(tmp_path, tiny_scan(40))
    assert found(tmp_path) == [(".", 40)]
    assert [(type(request).__name__, len(request.paths)) for request in asked] == [
        ("SurveyJob", 5),
        ("IndexJob", 40),
    ]


def test_a_series_spread_over_folders_is_one_row_and_a_copy_is_another(tmp_path):
    write_series(tmp_path / "first", tiny_scan(30), name=lambda k: f"{k % 3}/{k}")
    write_series(tmp_path / "whole")
    for name in ("first", "whole"):
        shutil.copytree(tmp_path / name, tmp_path / f"{name} copy")
    assert found(tmp_path) == [("first", 30), ("first copy", 30), ("whole", 14), ("whole copy", 14)]


def test_slices_that_hide_between_the_sampled_headers_join_their_series(tmp_path):
    write_series(tmp_path / "host", tiny_scan(40))
    write_series(tmp_path, name=lambda k: "host/002b" if k == 6 else f"guest/{k}")
    assert found(tmp_path) == [(".", 14), ("host", 40)]


@pytest.mark.parametrize("series_uid", ["", lambda k: generate_uid()], ids=["emptied", "new in each file"])
def test_without_uids_each_folder_is_a_series(series_uid, tmp_path):
    for name, count in (("a", 14), ("b", 15)):
        write_series(tmp_path / name, tiny_scan(count), SeriesInstanceUID=series_uid, StudyInstanceUID="")
    assert found(tmp_path) == [("a", 14), ("b", 15)]


def test_scouts_pair_up_by_study_across_series_and_folders(tmp_path, scouts):
    _, lateral = write_scouts(scouts, tmp_path / "apart" / "1")
    image = pydicom.dcmread(lateral)
    image.SeriesInstanceUID = generate_uid()
    os.renames(lateral, tmp_path / "apart" / "2" / "lateral.dcm")
    image.save_as(tmp_path / "apart" / "2" / "lateral.dcm")
    write_series(tmp_path / "beside")
    write_scouts({"ap": scouts["ap"]}, tmp_path / "beside")
    pair, volume, single = organloc.index(tmp_path).to_pylist()
    assert (pair["path"], pair["kind"], pair["views"]) == (str(tmp_path / "apart"), "scout", "ap lateral")
    assert (volume["kind"], single["views"]) == ("ct", "ap")
    assert (
        pair["plan_chest_z_max"] == organloc.locate_scout(pair["path"]).to_dict()["plans"]["chest"]["z_max"]
    )
    assert single["heart_y_max"] is None


def test_what_is_not_ct_is_counted_with_its_reason(tmp_path):
    write_series(tmp_path / "ct")
    write_series(tmp_path / "mr" / "t1", Modality="MR")
    write_series(tmp_path / "mr" / "t2", Modality="MR")
    write_series(tmp_path / "ct", tiny_scan(1), name="dose{}".format, ImagePositionPatient=None)
    write_nifti(tmp_path / "labels.nii.gz", (example_labels(), torso()[1]))
    organloc.export_result(made_result(), tmp_path / "earlier")
    table = organloc.index(tmp_path)
    skipped = organloc.index_summary(table)["skipped"]
    assert table["path"].to_pylist() == [str(tmp_path / "ct")]
    assert (skipped["MR, not CT"], skipped["a label map"], skipped["a confidence map"]) == (2, 1, 2)
    assert sum(skipped.values()) == 6


def test_each_bad_file_is_a_row_that_names_it(tmp_path):
    write_series(tmp_path / "good")
    (tmp_path / "good" / "stray.dcm").write_text("not an image")
    cut = write_series(tmp_path / "cut")[5]
    cut.write_bytes(cut.read_bytes()[:-100])
    (tmp_path / "noise.nii.gz").write_bytes(np.random.default_rng(0).bytes(999))
    (tmp_path / "empty.zip").touch()
    (tmp_path / "gone.nii").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.nii")
    rows = dict(found(tmp_path))
    assert rows.pop("good") == 14
    assert set(rows) == {"good/stray.dcm", "cut", "noise.nii.gz", "empty.zip", "gone.nii", "pipe.nii"}
    assert all(isinstance(error, str) for error in rows.values())
    assert str(cut) in rows["cut"]


def test_links_are_followed_once_and_loops_end(tmp_path):
    root = tmp_path / "root"
    write_series(root / "real")
    write_nifti(tmp_path / "elsewhere" / "inner" / "a.nii")
    write_nifti(tmp_path / "elsewhere" / "b.nii")
    write_nifti(tmp_path / "outside.nii")
    links = {"again": "real", "real/up": "..", "above": "..", "1": "../elsewhere/inner", "2": "../elsewhere"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    (tmp_path / "elsewhere" / "back").symlink_to(root)
    assert found(root) == [("1/a.nii", 14), ("2/b.nii", 14), ("real", 14)]


def test_a_folder_with_no_scans_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(organloc.InputError, match="holds no scans"):
        organloc.index(tmp_path)
    with pytest.raises(organloc.InputError, match="There is no folder"):
        organloc.index(tmp_path / "typo")


def test_the_work_on_a_flat_folder_grows_in_step_with_it(tmp_path):
    def survey(jobs):
        for batch, request in jobs:
            yield (
                batch,
                [[(f"slices:{path.rpartition('-')[2]}", path) for path in request.paths]],
            )

    def database_steps(series):
        folder, steps = tmp_path / str(series), []
        folder.mkdir()
        for number in range(10 * series):
            (folder / f"{number}-{number % series}").touch()
        with open_journal(None) as journal:
            journal.database.set_progress_handler(lambda: steps.append(None), 100)
            discovery = FolderDiscovery(folder, journal)
            discovery.list_all()
            discovery.prepare(survey, retry=False)
            assert len(list(discovery.bundles())) == series
        return len(steps)

    assert database_steps(100) < 12 * database_steps(10)


def test_scouts_are_paired_as_locate_scout_pairs_them(tmp_path):
    for path in write_scouts(scouts_of(toy_pair(0)), tmp_path / "scouts"):
        image = pydicom.dcmread(path)
        image.ImageType, image.StudyInstanceUID, image.SeriesInstanceUID = (
            ["ORIGINAL", "PRIMARY"],
            generate_uid(),
            generate_uid(),
        )
        image.save_as(path)
    assert organloc.index(tmp_path)["views"].to_pylist() == ["ap lateral"]
    assert list(organloc.locate_scout(tmp_path).scouts) == ["ap", "lateral"]
