"""``organloc train ct`` and ``organloc evaluate ct``, from files on disk to a model and its figures."""

import json
from functools import partial

import pytest
from support.archives import write_nifti
from support.toy_ct import QUICK, toy_scan

from organloc.models import read_model
from organloc.training.ct import forest


@pytest.fixture
def toy_data(tmp_path, monkeypatch):
    monkeypatch.setattr(forest, "train_forest", partial(forest.train_forest, settings=QUICK))
    cases = []
    for number in range(7):
        scan = toy_scan(number)
        write_nifti(tmp_path / f"data/{number}.nii", (scan.hu.values, scan.hu.grid))
        write_nifti(tmp_path / f"data/{number}-labels.nii", (scan.labels, scan.hu.grid))
        split = "train" if number < 5 else "validation"
        cases.append({"image": f"{number}.nii", "labels": f"{number}-labels.nii", "split": split})
    (tmp_path / "data/cases.json").write_text(
        json.dumps({"label_ids": {"plum": 1, "pear": 2}, "cases": cases})
    )


@pytest.mark.usefixtures("toy_data")
def test_a_trained_model_is_measured_and_stressed(run):
    assert run("train", "ct", "data", "-o", "model.npz")[0] == 0
    status, out, error = run("evaluate", "ct", "data", "--model", "model.npz", "--stress", "--json")
    figures = json.loads(out)
    assert (status, figures["patients"], figures["patients_trained_on"]) == (0, 2, 0)
    assert "flatter" not in error
    both = figures["boxes"]["people"]["all organs"]
    assert (both["count"], both["missed"]) == (4, 0) and 0 < both["mean"] < 5
    assert figures["stress"]["conditions"]["8 mm slices"]["people"]["all organs"]["mean"] < 6
    assert figures["stress"]["rates"]["status on random cuts, people"]["count"] == 32
    assert (
        "Wall distance (mm), references by people" in run("evaluate", "ct", "data", "--model", "model.npz")[1]
    )


@pytest.mark.usefixtures("toy_data")
def test_a_refitted_model_says_that_it_saw_the_validation_patients(run):
    assert run("train", "ct", "data", "-o", "model.npz", "--refit")[0] == 0
    assert set(read_model("model.npz", task="ct").metadata) & {"trained_on", "trained_on_scans"} == {
        "trained_on_scans"
    }
    assert "trained on 2 of these patients" in run("evaluate", "ct", "data", "--model", "model.npz")[2]
