"""The network before its refit, on real patients that it never saw."""

from pathlib import Path

import numpy as np
import pytest

from organloc.ct.model import load_model
from organloc.training.ct import variants
from organloc.training.ct.evaluation import evaluate_ct
from organloc.training.ct.measures import analysed
from organloc.training.datasets import read_dataset

HELD_OUT = Path(__file__).parents[2] / "benchmarks/models/ct-network-held-out.npz"


@pytest.fixture
def abdomens(real_data):
    validation = read_dataset(real_data / "ct").split("validation")
    return validation.where(lambda case: case.id.startswith("btcv"))


def test_the_papers_six_organs_are_found_closely(abdomens):
    figures = evaluate_ct(load_model(path=HELD_OUT), abdomens)
    six = figures["boxes"]["people"]["the paper's six"]
    assert figures["patients_trained_on"] == 0 and six["missed"] == 0
    assert six["mean"] < 3.5 and six["held"] > 0.9


@pytest.mark.parametrize("name", ["kidney_left", "kidney_right", "spleen"])
def test_a_removed_organ_is_absent(name, abdomens):
    for case in abdomens.cases:
        scan = variants.painted_out(case.load(), name, abdomens.organs, np.random.default_rng(0))
        assert analysed(load_model(path=HELD_OUT), scan.hu, [name]).organs[name].status == "absent"


def test_the_bundled_network_has_its_calibration():
    assert load_model().calibration == load_model(path=HELD_OUT).calibration
