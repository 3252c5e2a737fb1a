"""``scout``, ``train scout`` and ``evaluate scout``, on DICOM files."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support.toy_scouts import scouts_of, toy_pair
from typer.testing import CliRunner

from organloc import InputError, locate_scout, simulate_scouts
from organloc.cli import app
from organloc.export.dicom_scouts import write_scouts
from organloc.models import read_model
from organloc.reading.example import example_volume
from organloc.scout.appearance import appearance_of
from organloc.scout.landmarks import NAMES
from organloc.training.scout import cross_validation, data
from organloc.training.scout.aam import steps
from organloc.training.scout.aam.train import train_aam
from organloc.training.scout.detectors import boosting
from organloc.training.scout.marked import read_marked
from organloc.training.scout.variation import varied_pairs


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_patient(folder, seed, *, skipped=()):
    pair = toy_pair(seed)
    write_scouts(scouts_of(pair), folder)
    for view, labelled in pair.views.items():
        points = [
            {"label": f"F-{number}", "position": [across, 0, z] if view == "ap" else [0, across, z]}
            for number, (across, z) in enumerate(labelled.landmarks.tolist(), 1)
            if number not in skipped
        ]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
        (folder / f"{view}.mrk.json").write_text(json.dumps({"markups": [markup]}))


@pytest.fixture(scope="module")
def torso(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torso")
    write_scouts(simulate_scouts(example_volume()).views, folder)
    return folder


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    for seed in range(6):
        write_patient(folder / f"patient {seed}", seed, skipped=[seed + 1])
    (folder / "patient 0/lateral.mrk.json").unlink()
    return folder


@pytest.fixture(scope="module")
def own_model(marked, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "mine.npz"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data, "MOST_PAIRS_PER_CASE", 6)
        patch.setattr(boosting, "STAGE_FEATURES", 100)
        patch.setattr(boosting, "STAGE_NEGATIVES", 500)
        patch.setattr(steps, "STARTS", 400)
        for level in steps.LEVELS:
            patch.setitem(steps.LEVELS, level, steps.Level(spacing=12, reach=60))
        assert run("train", "scout", marked, "-o", path).exit_code == 0
    return path


def test_scout_prints_json_alone_and_writes_its_files(torso, tmp_path):
    outcome = run("scout", torso, "--method", "aam", "--json", "-o", tmp_path, "--export", "slicer")
    content = json.loads(outcome.stdout)
    assert content == json.loads((tmp_path / "result.json").read_bytes())
    assert content == locate_scout(torso, method="aam").to_dict()
    for view, names in NAMES.items():
        assert [mark["name"] for mark in content["landmarks"][view]] == list(names)
    assert content["organs"]["heart"]["status"] == "complete"
    assert content["organs"]["lung_right"]["box"]["min"][0] < content["organs"]["lung_left"]["box"]["min"][0]
    assert Image.open(tmp_path / "picture.png").width > 800
    assert (tmp_path / "organs.mrk.json").exists()


def test_scout_prints_a_table_with_a_users_protocol(torso, tmp_path):
    (tmp_path / "mine.toml").write_text('[left]\norgans = ["lung_left", "heart"]\n')
    lines = run("scout", torso, "--method", "aam", "--protocols", tmp_path / "mine.toml").stdout.splitlines()
    assert {"heart", "chest", "left", "lateral"} <= {line.split()[0] for line in lines if line}


@pytest.mark.parametrize(
    "arguments",
    [
        ("scout", "x", "--method", "forest"),
        ("scout", "x", "--export", "slicer"),
        ("train", "scout", "x", "-o", "y", "--minutes", "3"),
        ("evaluate", "scout", "x", "--folds", "4", "--method", "network"),
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert run(*arguments).exit_code == 2


def test_marked_scouts_keep_their_gaps(marked):
    first, second, *_ = read_marked(marked)
    assert (first.patient, list(first.views)) == ("patient 0", ["ap"])
    expected = toy_pair(1).views["lateral"].landmarks
    expected[1] = np.nan
    np.testing.assert_allclose(second.views["lateral"].landmarks, expected)


def test_landmarks_from_another_examination_are_refused(tmp_path):
    write_patient(tmp_path, 0)
    far = {"type": "Fiducial", "controlPoints": [{"label": "1", "position": [0, 0, 5000]}]}
    (tmp_path / "ap.mrk.json").write_text(json.dumps({"markups": [far]}))
    with pytest.raises(InputError, match="No ap landmark"):
        read_marked(tmp_path)


def test_variation_moves_the_landmarks_with_the_image():
    pair = toy_pair(0)
    scout, spot = pair.views["ap"].scout, pair.views["ap"].landmarks[13]
    positions = scout.position_of(np.indices(scout.values.shape)[::-1].transpose(1, 2, 0))
    scout.values[:] = 1 + np.exp(-((positions - spot) ** 2).sum(axis=-1) / 50)
    varied = [each.views["ap"] for each in varied_pairs([pair], per_pair=4, seed=0)]
    for each in varied:
        brightest = np.unravel_index(np.nanargmax(each.scout.values), each.scout.values.shape)[::-1]
        assert np.linalg.norm(each.scout.position_of(np.array(brightest)) - each.landmarks[13]) < 3
        assert np.isfinite(appearance_of(each.scout).bands).all()
    assert np.ptp([each.landmarks[2] for each in varied], axis=0).min() > 3


def test_a_model_from_marked_scouts_works_on_new_patients(own_model, tmp_path):
    for seed in (50, 51):
        write_patient(tmp_path / str(seed), seed)
    outcome = run("evaluate", "scout", tmp_path, "--model", own_model, "--json")
    figures = json.loads(outcome.stdout)["Whole chests"]
    assert figures["patients"] == {"real": 2}
    assert figures["AP landmarks, mm"]["real"] < 5
    assert figures["lateral landmarks, mm"]["real"] < 5
    assert "trained on" not in outcome.stderr


def test_evaluating_on_training_patients_is_pointed_out(own_model, marked, tmp_path):
    shutil.copytree(marked / "patient 3", tmp_path / "patient 3")
    assert "trained on 1 of these" in run("evaluate", "scout", tmp_path, "--model", own_model).stderr


def test_cross_validation_never_trains_on_its_test_patients(own_model, marked, monkeypatch):
    trained_on = []

    def train(pairs, seed):
        trained_on.append({pair.patient for pair in pairs})
        return read_model(own_model, task="scout")

    monkeypatch.setattr(cross_validation, "train_aam", train)
    monkeypatch.setattr(data, "MOST_PAIRS_PER_CASE", 2)
    evaluation = cross_validation.cross_validate(data.ScoutData.read(marked), folds=3)
    tested = np.reshape([outcome.patient for outcome in evaluation.outcomes], (3, 2))
    for fold, patients in enumerate(trained_on):
        assert patients == set(tested.ravel()) - set(tested[fold])
    ablation = evaluation.to_dict()["Ablation: mean landmark error, mm"]
    assert len(ablation) == 5
    assert all(error < 8 for row in ablation.values() for error in row.values())


def test_training_names_the_landmarks_that_it_lacks():
    pairs = [toy_pair(seed) for seed in range(3)]
    pairs[0].views["lateral"].landmarks[[3, 8]] = np.nan
    with pytest.raises(InputError, match="lateral landmarks are too rare: 4, 9"):
        train_aam(pairs)


def test_scouts_without_landmarks_are_refused_with_the_way_out(torso):
    with pytest.raises(InputError, match=r"landmarks beside it, as a \.mrk\.json"):
        data.ScoutData.read(torso)
