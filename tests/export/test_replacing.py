"""What may be written over: a file that the user named, or one of ours that is unchanged. Never an input."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pyarrow import parquet
from support.archives import torso, write_nifti, write_series
from support.toy_scouts import scouts_of, toy_pair

import organloc
from organloc.export import EXPORTS
from organloc.export.dicom_scouts import write_scouts

RELEASED = Path(__file__).parent.parent / "released/files"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    write_series(folder, torso())
    return organloc.locate(folder, organs="liver")


def resave_nifti(path):
    image = nibabel.load(path)
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj) * 0, None, image.header), path)


def resave_json(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"checked": True}, indent=2) + "\n")


def resave_dicom(path):
    dataset = pydicom.dcmread(path)
    dataset.SeriesNumber = 9003
    dataset.save_as(path)


EDITS = {
    "result.json": resave_json,
    "organs.mrk.json": lambda path: path.write_text(path.read_text().replace("liver", "lever")),
    "organ_labels.nii.gz": resave_nifti,
    "confidence_liver.nii.gz": resave_nifti,
    "organs.seg.dcm": resave_dicom,
    "organs.rtstruct.dcm": resave_dicom,
    "picture.png": lambda path: Image.open(path).copy().save(path),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_export_stops_the_whole_rerun(name, located, tmp_path):
    for _ in range(2):
        organloc.export_result(located, tmp_path, EXPORTS)
    EDITS[name](tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(organloc.InputError, match=f"{name}.*--overwrite"):
        organloc.export_result(located, tmp_path, EXPORTS)
    assert contents(tmp_path) == before
    organloc.export_result(located, tmp_path, EXPORTS, overwrite=True)
    assert contents(tmp_path)[name] != before[name]


def test_another_scans_exports_go_but_this_ones_and_the_users_stay(located, tmp_path):
    organloc.export_result(located, tmp_path, ["seg", "maps"])
    organloc.export_result(located, tmp_path, ["labels"])
    assert set(contents(tmp_path)) == {"organs.seg.dcm", "confidence_liver.nii.gz", "organ_labels.nii.gz"}
    resave_nifti(tmp_path / "organ_labels.nii.gz")
    voxels, grid = torso()
    organloc.export_result(
        organloc.locate(organloc.Volume(voxels + 1, grid), organs="heart"), tmp_path, "json"
    )
    assert set(contents(tmp_path)) == {"result.json", "organ_labels.nii.gz"}


def test_the_exports_of_the_last_release_are_ours_unless_edited(located, tmp_path):
    folder = shutil.copytree(RELEASED / "exports", tmp_path / "out")
    markups = folder / "organs.mrk.json"
    sound = markups.read_text()
    edited = json.loads(sound)
    edited["markups"][0]["size"][0] += 5
    markups.write_text(json.dumps(edited, indent=2) + "\n")
    with pytest.raises(organloc.InputError, match=r"organs\.mrk\.json"):
        organloc.export_result(located, folder, EXPORTS)
    markups.write_text(sound)
    written = organloc.export_result(located, folder, EXPORTS)
    assert set(contents(folder)) == {path.name for path in written}


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_crop_replaces_what_was_named_and_its_own_companions_only(ending, run, tmp_path):
    command = ("crop", "ct.nii", "--organ", "liver", "--with", "labels.nii", "-o", f"liver{ending}")
    shutil.copy("ct.nii", "labels.nii")
    Path(f"liver{ending}").write_text("named")
    assert [run(*command)[0] for _ in range(2)] == [0, 0]
    Path(f"liver_labels{ending}").write_text("drawn over a week")
    status, _, error = run(*command)
    assert (status, Path(f"liver_labels{ending}").read_text()) == (1, "drawn over a week")
    assert "--overwrite" in error and run(*command, "--overwrite")[0] == 0


@pytest.mark.parametrize("output", ["ct.nii", "new/../ct.nii", "link.nii"])
def test_an_input_is_never_replaced(output, run, tmp_path):
    Path("link.nii").symlink_to("ct.nii")
    before = contents(tmp_path)
    status, _, error = run("crop", "ct.nii", "--organ", "liver", "-o", output, "--overwrite")
    assert (status, contents(tmp_path)) == (1, before) and "the input" in error


def test_simulated_scouts_replace_no_real_one(run, tmp_path):
    assert [run("simulate", "ct.nii", "-o", "out")[0] for _ in range(2)] == [0, 0]
    shutil.copy(write_series(tmp_path / "real")[0], "out/ap.dcm")
    assert run("simulate", "ct.nii", "-o", "out")[0] == 1
    with pytest.raises(organloc.InputError, match=r"ap\.dcm"):
        write_scouts(scouts_of(toy_pair(0)), "out")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_unfinished_file_outlasts_a_rerun(how, run, tmp_path):
    script = (
        "import os, organloc.cli, organloc.core.files as files\n"
        f"files.seal = lambda *_: os.kill(os.getpid(), {int(how)})\norganloc.cli.main()"
    )
    command = ["crop", "ct.nii", "--organ", "liver", "-o", "liver.nii"]
    assert subprocess.run([sys.executable, "-c", script, *command]).returncode
    assert how == signal.SIGKILL or not list(tmp_path.glob(".partial*"))
    assert run(*command)[0] == 0 and not list(tmp_path.glob(".partial*"))


@pytest.mark.parametrize("name", ["index.csv", "index.parquet"])
def test_an_index_is_replaced_only_while_it_is_as_it_was_written(name, tmp_path):
    archive, table = tmp_path / "archive", tmp_path / name
    for scan in "ab":
        write_nifti(archive / scan / "ct.nii")
    organloc.index(archive, table, workers=1)
    Path(f"{table}.journal").unlink()
    written = organloc.index(archive, table, workers=1)

    shutil.copy(table, tmp_path / f"copy-{name}")
    with pytest.raises(organloc.InputError, match="--overwrite"):
        organloc.index(archive / "a", tmp_path / f"copy-{name}")
    assert not list(tmp_path.glob("copy-*.journal"))

    if name.endswith(".csv"):
        table.write_text(table.read_text().replace('"absent"', '"checked"', 1))
    else:
        parquet.write_table(written.add_column(1, "remark", [["good", None]]), table)
    edited = table.read_bytes()
    with pytest.raises(organloc.InputError, match="--overwrite"):
        organloc.index(archive, table)
    assert table.read_bytes() == edited
    organloc.index(archive, table, overwrite=True)
    assert table.read_bytes() != edited


def test_a_name_cannot_steer_the_terminal(run):
    Path("a\x1b]0;title\x07.nii").write_text("junk")
    assert "a\\x1b]0;title\\x07.nii" in run("locate", "a\x1b]0;title\x07.nii")[2]
