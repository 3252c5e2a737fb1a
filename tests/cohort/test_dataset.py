"""From an index to an nnU-Net data set, and back."""

import json

import nibabel
import numpy as np
import pytest
from support import studies
from support.archives import write_nifti, write_series

import organloc
from organloc.core.errors import InputError
from organloc.training.datasets import read_dataset

LIVER, TUMOUR = 1, 7


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    voxels, grid = studies.abdomen()
    labels = (studies.abdomen(labels=True)[0] == LIVER).astype(np.uint8)
    x, y, z = np.argwhere(labels)[labels.sum() // 2]
    labels[x, y, z] = TUMOUR
    labels[x:, y, z - 1] = LIVER  # a lobe that reaches far past any box
    for name in ("one", "two", "unlabelled"):
        write_nifti(folder / "scans" / f"{name}.nii.gz", (voxels, grid))
    shared = studies.study()
    write_series(folder / "scans" / "three" / "thin", (voxels, grid), **shared)
    write_series(folder / "scans" / "three" / "thick", studies.thick((voxels, grid)), **shared)
    write_nifti(folder / "scans" / "chest.nii.gz", studies.chest(below=0))
    write_nifti(folder / "scans" / "block.nii.gz")
    for name in ("one", "two_seg", "three/thin"):
        write_nifti(folder / "labels" / f"{name}.nii.gz", (labels, grid))
    organloc.index(folder / "scans", folder / "index.csv", workers=1)
    return folder, labels


def test_crops_obey_nnunets_rules_and_go_back_exactly(cohort, run, tmp_path):
    folder, labels = cohort
    status, _, errors = run(
        "dataset", folder / "index.csv", "--organ", "liver", "--labels", folder / "labels", "-o", "set"
    )
    assert status == 0 and "unlabelled.nii.gz is missing" in errors
    for reason in ("the organ is absent", "the organ is truncated", "another reconstruction"):
        assert f"left out 1: {reason}" in errors

    described = json.loads((tmp_path / "set" / "dataset.json").read_text())
    assert (
        described["labels"] == {"background": 0, "liver": 1, "label_7": 2} and described["numTraining"] == 3
    )
    for path in (tmp_path / "set" / "labelsTr").iterdir():
        mask = nibabel.load(path)
        image = nibabel.load(tmp_path / "set" / "imagesTr" / path.name.replace(".nii", "_0000.nii"))
        assert mask.shape == image.shape != labels.shape and np.allclose(mask.affine, image.affine)
        assert np.bincount(np.ravel(mask.dataobj))[1:].tolist() == [(labels == LIVER).sum(), 1]
    splits = json.loads((tmp_path / "set" / "splits_final.json").read_text())
    assert sorted(len(fold["val"]) for fold in splits) == [1, 1, 1]
    assert len(read_dataset(tmp_path / "set").cases) == 3

    status, output, _ = run("uncrop", tmp_path / "set" / "labelsTr", "--dataset", "set", "-o", "whole")
    assert status == 0 and len(output.split()) == 3
    for path in output.split():
        restored = organloc.read_volume(path)
        np.testing.assert_array_equal(restored.voxels > 0, labels > 0)
        np.testing.assert_allclose(restored.grid.affine, studies.abdomen()[1].affine, atol=1e-3)


def test_a_rerun_writes_only_what_is_missing(cohort, tmp_path):
    table = cohort[0] / "index.csv"
    assert organloc.dataset(table, "liver", tmp_path / "set").written == 4
    next((tmp_path / "set" / "imagesTs").iterdir()).unlink()
    assert organloc.dataset(table, "liver", tmp_path / "set").written == 1


@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}, {"na_rep": "NaN"}]
)
def test_a_reviewed_table_that_pandas_saved(cohort, tmp_path, options):
    table = pytest.importorskip("pandas").read_csv(cohort[0] / "index.csv")
    table["review"] = np.where(table["path"].str.endswith("one.nii.gz"), "rejected", None)
    table.to_csv(tmp_path / "reviewed.csv", **options)
    summary = organloc.dataset(tmp_path / "reviewed.csv", "liver", tmp_path / "set")
    assert (len(summary.cases), summary.left_out["rejected"]) == (3, 1)


def test_a_mistyped_kind_is_named_and_not_left_out(cohort, tmp_path):
    table = pytest.importorskip("pandas").read_csv(cohort[0] / "index.csv")
    table.assign(kind="ct.").to_csv(tmp_path / "typed.csv", index=False)
    with pytest.raises(InputError, match=r"line 2: the kind is 'ct\.'"):
        organloc.dataset(tmp_path / "typed.csv", "liver", tmp_path / "set")


def test_two_label_files_for_one_scan_are_named(cohort, tmp_path):
    for name in ("first/one", "second/one", "two"):
        write_nifti(tmp_path / "labels" / f"{name}.nii", (cohort[1], studies.abdomen()[1]))
    summary = organloc.dataset(cohort[0] / "index.csv", "liver", tmp_path / "set", labels=tmp_path / "labels")
    assert len(summary.cases) == 1 and any("ambiguous" in message for message in summary.unpaired)


def test_a_users_own_data_set_is_not_replaced(cohort, tmp_path):
    (tmp_path / "dataset.json").write_text("{}")
    with pytest.raises(InputError, match="--overwrite"):
        organloc.dataset(cohort[0] / "index.csv", "liver", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["dataset.json"]
