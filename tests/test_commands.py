"""The command as a user meets it: streams, exit statuses and files."""

import json

import pytest


def test_the_demo_draws_both_pictures_and_says_that_it_is_synthetic(run, tmp_path):
    status, out, _ = run("demo")
    assert status == 0
    assert "synthetic" in out
    assert len(list(tmp_path.glob("organloc-demo/*/picture.png"))) == 2
    assert json.loads((tmp_path / "organloc-demo/scouts/result.json").read_text())["plans"]["chest"]


def test_json_is_alone_on_standard_output(run, tmp_path):
    status, out, _ = run("locate", "ct.nii", "--json", "--organ", "Liver", "-o", "out")
    assert status == 0
    assert json.loads(out) == json.loads((tmp_path / "out/result.json").read_text())
    written = {file.name for file in (tmp_path / "out").iterdir()}
    assert written == {"result.json", "picture.png", "confidence_liver.nii.gz"}


@pytest.mark.parametrize(
    ("arguments", "expected", "words"),
    [
        (["locate", "nothing.nii"], 1, "nothing.nii"),
        (["locate", "ct.nii", "--organ", "livr"], 1, "Did you mean liver"),
        (["locate", "ct.nii", "--model", "ct.nii"], 1, "not an organloc model"),
        (["train", "ct", ".", "-o", "ct.nii"], 1, "Will not write over"),
        (["locate", "ct.nii", "--export", "labels"], 2, "-o DIR"),
        (["locate", "ct.nii", "--method", "magic"], 2, "magic"),
    ],
)
def test_refusals_name_their_cause(run, arguments, expected, words):
    status, out, error = run(*arguments)
    assert (status, out) == (expected, "")
    assert words in error
