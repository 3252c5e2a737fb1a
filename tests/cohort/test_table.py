import csv
import os
from pathlib import Path

import pyarrow.parquet
import pytest
from support.archives import PATIENT, torso, write_nifti, write_series
from typer.testing import CliRunner

import organloc
from organloc.cli import app

pytestmark = pytest.mark.usefixtures("asked")


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_row_says_what_locate_and_audit_say(tmp_path):
    ct = write_nifti(tmp_path / "archive" / "ct.nii", torso())
    table = organloc.index(ct.parent, tmp_path / "index.parquet", protocol="Chest")
    assert pyarrow.parquet.read_table(tmp_path / "index.parquet").equals(table)

    (row,), result = table.to_pylist(), organloc.locate(ct)
    for name, organ in result.to_dict()["organs"].items():
        assert (row[f"{name}_status"], row[f"{name}_confidence"]) == (organ["status"], organ["confidence"])
        assert {end: [row[f"{name}_{axis}_{end}"] for axis in "xyz"] for end in ("min", "max")} == organ[
            "box"
        ]
    assert (row["path"], row["error"], row["organloc_format"]) == (str(ct), None, 1)
    assert (row["size_k"], row["spacing_k"]) == (result.grid.shape[2], result.grid.spacing[2])
    assert row["body_range"] == "head neck chest abdomen pelvis"
    audit = organloc.audit(result, "chest").to_dict()
    assert row["audit_inferior_excess_mm"] == audit["inferior"]["excess"] > 100
    assert row["audit_unneeded_share"] == audit["unneeded_share"]


def test_scans_of_the_same_name_get_files_of_their_own(tmp_path):
    archive = tmp_path / "archive"
    write_nifti(archive / "a" / "x" / "ct.nii", torso())
    write_nifti(archive / "b" / "x" / "ct.nii")
    write_series(archive / "flat", name="a{}".format, SeriesInstanceUID="1.2", AcquisitionNumber=1)
    write_series(archive / "flat", name="b{}".format, SeriesInstanceUID="1.2", AcquisitionNumber=2)
    rows = organloc.index(archive, archive / "index.csv", crop="Liver", export=["json", "seg"]).to_pylist()

    assert len({row["outputs"] for row in rows}) == 4
    assert all(Path(row["outputs"], "result.json").exists() and not row["error"] for row in rows)
    assert all("not_exported" in row["findings"] for row in rows)
    assert [bool(row["liver_crop"]) for row in rows] == [True, False, False, False]
    expected = organloc.crop(rows[0]["path"], "liver").volume.voxels
    assert (organloc.read_volume(rows[0]["liver_crop"]).voxels == expected).all()
    assert len(organloc.index(archive)) == 4  # the crop is not taken for a scan, by another index either


def test_text_stays_text_and_no_file_names_the_patient(tmp_path):
    archive = tmp_path / "archive"
    descriptions = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "müller ZOË MRN7734921 abdomen"]
    for number, description in enumerate(descriptions):
        write_series(archive / str(number), SeriesDescription=description)
    write_nifti(archive / 'q",\n=1+1.nii')
    write_nifti(archive / os.fsdecode(b"z\xe9.nii"))
    table = organloc.index(archive, tmp_path / "index.csv", report=tmp_path / "index.html", export="json")

    rows = csv_rows(tmp_path / "index.csv")
    assert [row["series_description"] for row in rows[:5]] == [
        *(f"'{text}" for text in descriptions[:4]),
        "… … … abdomen",
    ]
    assert [Path(row["path"]).name for row in rows[5:]] == ['q",\n=1+1.nii', r"z\xe9.nii"]
    assert (table["series_description"][0].as_py(), table["error"].null_count) == ("=1+1", 7)
    assert float(rows[0]["extent_x_min"]) == -1.5
    for file in tmp_path.glob("index.*"):
        for secret in ("ller", PATIENT["PatientID"], PATIENT["PatientBirthDate"]):
            assert secret.encode() not in file.read_bytes()


@pytest.mark.parametrize("name", ["mine.csv", "mine.parquet", "mine.html", "index.csv.journal"])
def test_a_file_that_is_not_ours_is_left_alone(name, tmp_path):
    write_nifti(tmp_path / "ct.nii")
    (tmp_path / name).write_text("path,error\nyears,of work\n")
    table = tmp_path / (name if name.endswith((".csv", ".parquet")) else "index.csv")
    with pytest.raises(organloc.InputError, match=name):
        organloc.index(tmp_path, table, report=tmp_path / "mine.html")
    assert (tmp_path / name).read_text() == "path,error\nyears,of work\n"


def test_our_table_is_left_alone_once_a_spreadsheet_has_saved_it(tmp_path):
    write_nifti(tmp_path / "ct.nii")
    for table in (tmp_path / "index.parquet", tmp_path / "index.csv") * 2:
        organloc.index(tmp_path, table)
    (row,) = csv_rows(table)
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([row, {**row, "notes": "checked by me"}.values()])
    with pytest.raises(organloc.InputError, match="--overwrite"):
        organloc.index(tmp_path, table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "index.xlsx"}, ".csv or .parquet"),
        ({"crop": "livr"}, "Did you mean liver"),
        ({"export": "pictures"}, "Did you mean picture"),
        ({"protocol": "chets"}, "Did you mean chest"),
        ({"margin": 5}, "needs an organ"),
        ({"workers": 0}, "at least one worker"),
        ({"timeout": float("nan")}, "timeout"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(organloc.InputError, match=message):
        organloc.index(tmp_path, **{"output": tmp_path / "index.csv"} | options)
    assert not list(tmp_path.iterdir())


def test_the_command_goes_on_past_a_bad_file_sums_up_and_exits_1(tmp_path):
    write_nifti(tmp_path / "good.nii")
    write_series(tmp_path / "mr", Modality="MR")
    command = ["index", str(tmp_path), "-o", str(tmp_path / "index.csv")]
    assert CliRunner().invoke(app, command).exit_code == 0
    (tmp_path / "bad.nii").write_text("no")
    ran = CliRunner().invoke(app, command)
    assert (ran.exit_code, ran.stdout) == (1, f"{tmp_path / 'index.csv'}\n")
    for told in ("bad.nii", "skipped 1: MR, not CT", "2 rows: 1 CT, 0 scout, 1 failed. Read 1 in"):
        assert told in ran.stderr
    assert [bool(row["error"]) for row in csv_rows(tmp_path / "index.csv")] == [True, False]
