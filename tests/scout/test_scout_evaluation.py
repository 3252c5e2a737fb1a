from dataclasses import replace

import numpy as np
import pytest
from support.bodies import torso_body
from support.toy_scouts import TEMPLATE, blank_scout, told, told_model

from organloc.core.geometry import Box
from organloc.models import bundled_path, read_model
from organloc.scout.consensus import VIEW_INDICES
from organloc.scout.model import ScoutModel
from organloc.training.scout import calibration
from organloc.training.scout.calibration import safe_margins
from organloc.training.scout.data import ScoutData
from organloc.training.scout.evaluation import evaluate
from organloc.training.scout.pair import LabelledPair, LabelledView

EXTENT = [(-50, -90), (50, 120)]
ORGANS = ("lung_left", "lung_right", "heart")
ANSWERS = {view: told(view, dict.fromkeys(ORGANS, EXTENT)) for view in VIEW_INDICES}


def pair(patient="a", *, shift=(0, 0), top=120, shown=True, pristine=False):
    shadows = dict.fromkeys(ORGANS, np.full((1, 1), shown))
    views = {
        view: LabelledView(blank_scout(view), TEMPLATE[own] + shift, shadows)
        for view, own in VIEW_INDICES.items()
    }
    boxes = dict.fromkeys(ORGANS, Box((-50, -50, -90), (50, 50, top)))
    return LabelledPair(patient, views, simulated=True, boxes=boxes, pristine=pristine)


def test_errors_are_pooled_with_pristine_chests_apart():
    pairs = [pair(shift=(3, 4), pristine=True), pair("b", shift=(9, 12), top=150)]
    table = evaluate(told_model(ANSWERS), pairs).to_dict()["Whole chests"]
    assert table["patients"] == {"simulated": 2, "of pristine chests": 1}
    assert (
        table["AP landmarks, mm"]
        == table["lateral landmarks, mm"]
        == {"simulated": 10, "of pristine chests": 5}
    )
    assert table["lung top, mm"]["simulated"] == 15
    assert table["heart box walls, mm"]["simulated"] == 2.5
    assert table["chest plan holds its organs, %"] == {"simulated": 50, "of pristine chests": 100}
    assert table["chest plan's spare length, mm"]["of pristine chests"] == 40


def test_a_miss_counts_against_the_model():
    figures = evaluate(told_model({}), [pair()]).to_dict()
    table = {name: row["simulated"] for name, row in figures["Whole chests"].items()}
    assert table["AP landmarks, mm"] == pytest.approx(np.linalg.norm(TEMPLATE[:21], axis=1).mean(), abs=0.5)
    assert table["lung top, mm"] == pytest.approx(80, abs=2)
    assert table["chest plan holds its organs, %"] == table["safe box holds its organ, %"] == 0
    assert figures["Status of the lungs"]["complete"]["called absent"] == 1


def test_wrong_statuses_and_invented_landmarks_are_counted():
    figures = evaluate(told_model(ANSWERS), [pair(shown=False), pair(top=300)]).to_dict()[
        "Status of the lungs"
    ]
    assert figures["absent"] == {
        "called complete": 1,
        "called truncated": 0,
        "called absent": 0,
        "false landmarks": 34,
    }
    assert (figures["truncated"]["called complete"], figures["truncated"]["false landmarks"]) == (1, 0)


def test_margins_hold_new_organs_in_95_percent_of_scans():
    random = np.random.default_rng(0)
    measured, new = random.standard_t(5, (2, 3000, 2, 3)) * [[1, 2, 6], [1, 2, 3]] + [[0, 0, 4], [0, 0, 0]]
    measured[::7, 0, 2] = np.nan
    margins = safe_margins(measured)
    assert (new <= margins).all(axis=(1, 2)).mean() == pytest.approx(0.95, abs=0.015)
    assert margins[0, 2] > margins[1, 2] > margins[1, 0]


def test_no_patient_is_in_two_folds():
    pairs = tuple(replace(pair(name), simulated=False) for name in "aabcdddefg")
    folds = ScoutData(marked=pairs).folds(4)
    assert sorted(patient for fold in folds for patient in fold.patients) == list("abcdefg")
    assert sum(len(fold.marked) for fold in folds) == len(pairs)


def test_the_bundled_aam_is_measured_and_calibrated_on_simulated_scouts(monkeypatch):
    monkeypatch.setattr(calibration, "FEWEST_BOXES", 1)
    inexact = replace(torso_body(), patient="inexact", exact_spacing=False)
    pairs = ScoutData((torso_body(), inexact)).test_pairs(per_case=3)
    stored = calibration.calibrated(read_model(bundled_path("scout", "aam"), task="scout"), pairs)
    assert stored.metadata["margins"].keys() == {"ap", "lateral", "ap+lateral"}
    table = evaluate(ScoutModel(stored), pairs).to_dict()["Whole chests"]
    assert table["patients"]["simulated"] == 1
    assert table["AP landmarks, mm"]["simulated"] < 15
    assert table["lung top, mm"]["simulated"] < 10
