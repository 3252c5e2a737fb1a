"""A month's mixed archive, from the files to the figures of the report."""

import json
from dataclasses import replace

import pytest
from support import studies
from support.archives import write_series

import organloc
from organloc.cohort.studies import study_pairs
from organloc.scout.localizer import analyse
from organloc.scout.model import ScoutModel, load_model
from organloc.training.scout.calibration import calibrated


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("month")
    shared = studies.write_study(folder / "planned", studies.chest(below=60), PatientID="A1")
    write_series(folder / "planned" / "thick", studies.thick(studies.chest(below=60)), **shared)
    write_series(
        folder / "cut", studies.chest(below=-40), **studies.study(PatientID="B2", StudyDate="20260402")
    )
    write_series(
        folder / "abdomen", studies.abdomen(), **studies.study(PatientID="A1", ProtocolName="LIVER_3ph")
    )
    write_series(folder / "phantom", **studies.study())
    return folder


def indexed(archive, **options):
    table = organloc.index(archive, **options)
    rows = {row["path"].removeprefix(f"{archive}/"): row for row in table.to_pylist()}
    return rows, organloc.index_summary(table).get("audit")


@pytest.mark.usefixtures("asked")
def test_each_acquisition_is_audited_once_by_its_own_protocol(archive):
    rows, summary = indexed(archive, protocol="auto")
    thin, thick, scouts = (rows[f"planned/{name}"] for name in ("ct", "thick", "scouts"))
    assert thin["acquisition"] == thick["acquisition"] != rows["cut"]["acquisition"]
    assert (thin["audit_counted"], thick["audit_counted"]) == (True, False)
    assert (rows["abdomen"]["audit_protocol"], rows["abdomen"]["audit_chosen_by"]) == (
        "upper_abdomen",
        "anatomy",
    )
    assert rows["cut"]["audit_fault"] == "organ cut"
    assert summary["left_out"] == {"another reconstruction of an acquisition": 1, "fits no protocol": 1}
    chest = summary["by_protocol"][0]
    assert (chest["protocol"], chest["scans"], chest["cut_short"]) == ("chest", 2, 1)
    assert chest["inferior_excess_mm_median"] == pytest.approx(60, abs=6)
    assert [row["month"] for row in summary["by_month"]] == ["2026-03", "2026-04", "2026-03"]

    assert thin["excess_dlp"] == pytest.approx(thin["audit_excess_mm"], rel=0.01)  # at 10 mGy
    assert 12 < thin["ssde"] < 20 and abs(thin["off_centre_x"]) < 15
    assert thin["audit_plan_z_min"] == scouts["plan_chest_z_min"] > thin["audit_z_min"]
    assert scouts["lung_left_status"] is None


@pytest.mark.usefixtures("asked")
def test_one_protocol_leaves_other_regions_out(archive):
    _, summary = indexed(archive, protocol="chest")
    assert (summary["counted"], summary["left_out"]["of another region"]) == (2, 2)


@pytest.mark.usefixtures("asked")
def test_a_sites_rule_on_the_header_goes_before_the_anatomy(archive, tmp_path):
    (tmp_path / "site.toml").write_text('[liver]\norgans = ["liver"]\nProtocolName = "liver*"\n')
    rows, _ = indexed(archive, protocol=["chest", "liver", "upper_abdomen"], protocols=tmp_path / "site.toml")
    assert (rows["abdomen"]["audit_protocol"], rows["abdomen"]["audit_chosen_by"]) == ("liver", "header")


@pytest.mark.usefixtures("asked")
def test_the_columns_that_scans_are_chosen_by(archive):
    rows, _ = indexed(archive, organs="aorta")
    row = rows["abdomen"]
    assert (row["scanner"], row["kvp"], row["ctdi_vol"], row["study_month"]) == (
        "Acme One",
        120,
        10,
        "2026-03",
    )
    assert row["patient_key"] == rows["planned/ct"]["patient_key"] != rows["cut"]["patient_key"]
    assert row["patient_key"] != indexed(archive)[0]["abdomen"]["patient_key"]  # the secret is the journal's
    assert row["L3_z"] == pytest.approx(studies.whole().levels["L3"].centre[2], abs=4)
    assert row["level_top"].startswith("T") and row["level_bottom"].startswith("L")
    assert 1000 < row["liver_ml"] < 2200 and row["aorta_status"] == "truncated"
    assert rows["planned/ct"]["kidney_right_ml"] is None  # it is cut


def test_the_command_draws_one_scans_audit(archive, run, tmp_path):
    status, output, _ = run("audit", archive / "cut", "--protocol", "auto", "--json", "-o", "out")
    assert (status, json.loads(output)["protocol"]) == (0, "chest")
    assert (tmp_path / "out" / "audit.png").read_bytes().startswith(b"\x89PNG")


def test_studies_measure_the_planner_with_no_marking(archive, run):
    status, output, errors = run("evaluate", "scout", archive, "--json")
    figures = json.loads(output)
    assert status == 0 and "found in each CT" in errors
    assert figures["Plans"]["chest"]["pairs"] == 1 and figures["Whole chests"]["lung top, mm"]["real"] < 10
    status, _, errors = run("evaluate", "scout", archive, "--recalibrate", "ours.npz")
    assert status == 1 and "20 studies" in errors


def test_a_site_whose_lungs_reach_lower_gets_longer_plans(archive):
    (pair,) = study_pairs(archive, ("lung_left", "lung_right"))
    deeper = {name: box.grown([[0, 0, 40], [0, 0, 0]]) for name, box in pair.boxes.items()}
    model = ScoutModel(calibrated(load_model().stored, [replace(pair, boxes=deeper)] * 20))
    before, after = (analyse(each, studies.simulated_scouts()) for each in (load_model(), model))
    assert after.plans["chest"].z_min <= deeper["lung_left"].min[2] + 0.5 < before.plans["chest"].z_min
    assert after.plans["cardiac"].z_min == before.plans["cardiac"].z_min
