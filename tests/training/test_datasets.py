import json

import numpy as np
import pytest
from support.scans import reordered, small_ct, write_nifti

from organloc import InputError, Volume
from organloc.core.geometry import VoxelGrid
from organloc.core.structures import group
from organloc.export.volumes import write_volume
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Reference

ORGANS = group("default")
CT, AFFINE = small_ct()
GRID = VoxelGrid(CT.shape, AFFINE)
BLOCKS = {1: ((5, 7, 2), (21, 18, 9)), 2: ((24, 20, 0), (33, 29, 5)), 3: ((21, 9, 4), (23, 12, 6))}
LABELS = np.zeros(CT.shape, np.uint8)
for value, (start, stop) in BLOCKS.items():
    LABELS[tuple(map(slice, start, stop))] = value
LIVER, KIDNEY = GRID.box_of(*BLOCKS[1]), GRID.box_of(*BLOCKS[2])
LIVER_AND_TUMOUR = GRID.box_of((5, 7, 2), (23, 18, 9))


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def manifest(folder, *cases, **fields):
    write_nifti(folder / "labels.nii.gz", LABELS, AFFINE)
    for number, _ in enumerate(cases):
        write_nifti(folder / f"{number}.nii", CT, AFFINE)
    listed = [{"image": f"{n}.nii", "labels": "labels.nii.gz", **case} for n, case in enumerate(cases)]
    ids = {"Liver": 1, "left kidney": 2, "spleen": 9}
    return write_json(folder / "cases.json", {"label_ids": ids, "cases": listed, **fields})


def assert_box(reference, box, cut=()):
    np.testing.assert_allclose(reference.box.walls, box.walls, atol=1e-3)
    assert reference.cut == cut


def assert_liver_and_kidney(dataset):
    scan = dataset.cases[0].load()
    assert_box(scan.references["liver"], LIVER)
    assert_box(scan.references["kidney_left"], KIDNEY, ("inferior",))
    assert scan.labels.shape == scan.hu.shape and scan.labels.dtype == np.uint8
    for name, box in {"liver": LIVER, "kidney_left": KIDNEY}.items():
        middle = tuple(scan.hu.grid.world_to_index(box.centre).round().astype(int))
        assert scan.labels[middle] == dataset.organs.index(name) + 1
    return scan


def test_a_manifest_of_masks_gives_full_resolution_boxes(tmp_path):
    path = manifest(tmp_path, {})
    for given in (path, tmp_path):
        dataset = read_dataset(given)
        assert dataset.organs == ("liver", "kidney_left", "spleen")
        assert assert_liver_and_kidney(dataset).references["spleen"] == Reference(None, "people", "people")


def test_labels_may_be_stored_along_other_axes_and_as_floats(tmp_path):
    path = manifest(tmp_path, {})
    expected = read_dataset(path).cases[0].load().labels
    voxels, affine = reordered(LABELS.astype(np.float32), AFFINE, (2, 0, 1), (True, False, True))
    write_nifti(tmp_path / "labels.nii.gz", voxels, affine)
    np.testing.assert_array_equal(assert_liver_and_kidney(read_dataset(path)).labels, expected)


def test_boxes_on_a_tilted_grid_hold_the_voxels_and_no_more(tmp_path):
    path, affine = manifest(tmp_path, {}), AFFINE.copy()
    affine[2, 1] = 0.5
    write_nifti(tmp_path / "0.nii", CT, affine)
    write_nifti(tmp_path / "labels.nii.gz", LABELS, affine)
    references = read_dataset(path).cases[0].load().references
    assert_box(references["kidney_left"], VoxelGrid(CT.shape, affine).box_of(*BLOCKS[2]), ("inferior",))


def test_choosing_organs_renumbers_the_labels(tmp_path):
    path = manifest(tmp_path, {})
    dataset = read_dataset(path, organs=["Kidney-Left", "LIVER"])
    assert dataset.organs == ("kidney_left", "liver")
    assert_liver_and_kidney(dataset)
    with pytest.raises(InputError, match="Did you mean liver"):
        read_dataset(path, organs="livre")


def test_partial_labels_and_stated_boxes(tmp_path):
    stated = {"liver": {"box": KIDNEY.to_dict(), "box_by": "people", "mask_by": "model"}, "heart": None}
    alone = {"labels": None, "organs": {"liver": {"box": LIVER.to_dict(), "box_by": "model"}}}
    dataset = read_dataset(manifest(tmp_path, {"organs": ["left kidney"]}, {"organs": stated}, alone))
    partial, mixed, boxed = (case.load() for case in dataset.cases)
    assert list(partial.references) == ["kidney_left"] and set(np.unique(partial.labels)) == {0, 2}
    assert_box(mixed.references["liver"], KIDNEY, ("inferior",))
    assert mixed.references["liver"].mask_by == "model" and mixed.references["heart"].box is None
    assert (boxed.references["liver"].box_by, boxed.references["liver"].mask_by) == ("model", None)
    assert not boxed.labels.any()


def test_boxes_in_ras(tmp_path):
    (right, front, bottom), (left, back, top) = LIVER.walls.tolist()
    box = {"min": [-left, -back, bottom], "max": [-right, -front, top]}
    path = manifest(tmp_path, {"organs": {"liver": {"box": box}}}, frame="RAS")
    assert_box(read_dataset(path).cases[0].load().references["liver"], LIVER)


def test_a_missing_split_is_drawn_by_patient_and_seeded(tmp_path):
    path = manifest(tmp_path, *({"patient": n // 2} for n in range(20)))

    def held_out(seed):
        return [case.patient for case in read_dataset(path, seed=seed).split("validation").cases]

    assert len(held_out(0)) == 4 and len(set(held_out(0))) == 2
    assert held_out(0) == held_out(0) != held_out(1)


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        (
            [{"patient": "a", "split": "train"}, {"patient": "a", "split": "val"}],
            "patient a is in both splits",
        ),
        ([{"split": "train"}, {"id": "b", "image": "0.nii", "split": "test"}], r"0\.nii is in both splits"),
        ([{"id": "a"}, {"id": "a"}], "listed twice"),
        ([{"split": "dev"}], "case 1: the split is 'dev'"),
        ([{"patinet": "a"}], "Did you mean 'patient'"),
        ([{"image": "lost.nii"}], r"lost\.nii, which does not exist"),
        ([{"organs": ["heart"]}], "neither a box nor a mask"),
        ([{"organs": {"liver": {"box": {"min": [0, 0], "max": [1, 1, 1]}}}}], "min must be 3 numbers"),
        ([{"organs": {"liver": {"box": {"min": [0, 5, 0], "max": [1, 1, 1]}}}}], "y runs from 5 to 1"),
        ([{"organs": {"liver": {"box": {"min": [5, 7, 2], "max": [21, 18, 9]}}}}], "outside the scan"),
        ([], "lists no labelled scans"),
    ],
)
def test_faults_in_a_manifest_are_named(cases, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_dataset(manifest(tmp_path, *cases)).cases[0].load()


def test_labels_on_another_grid_are_refused(tmp_path):
    path = manifest(tmp_path, {})
    write_nifti(tmp_path / "labels.nii.gz", LABELS, np.eye(4))
    with pytest.raises(InputError, match="not on the scan's grid"):
        read_dataset(path).cases[0].load()


@pytest.mark.parametrize("name", ["", "lost.json", "lost.csv", "boxes.xlsx"])
def test_what_is_no_data_set_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=name or "holds no data set"):
        read_dataset(tmp_path / name)


def test_totalsegmentator_merges_lobes_and_heart_parts(tmp_path):
    parts = {"liver": 1, "kidney_left": 2, "lung_upper_lobe_left": 1, "lung_lower_lobe_left": 3, "aorta": 9}
    parts |= {f"heart_{part}_{side}": 9 for part in ("atrium", "ventricle") for side in ("left", "right")}
    for scan in ("s0000", "s0001", "s0002"):
        write_nifti(tmp_path / scan / "ct.nii.gz", CT, AFFINE)
        for name, value in (parts | {"heart_myocardium": 2}).items():
            mask = (value == LABELS).astype(np.uint8)
            write_nifti(tmp_path / scan / "segmentations" / f"{name}.nii.gz", mask, AFFINE)
    (tmp_path / "meta.csv").write_text(
        "image_id;age;split\ns0000;60;train\ns0001;;val\ns0002;1;test\n", "utf-8-sig"
    )
    dataset = read_dataset(tmp_path, organs=["liver", "left kidney"])
    assert [case.split for case in dataset.cases] == ["train", "validation", "validation"]
    assert_liver_and_kidney(dataset)
    references = read_dataset(tmp_path).cases[0].load().references
    assert_box(references["lung_left"], LIVER_AND_TUMOUR)
    assert_box(references["heart"], KIDNEY, ("inferior",))
    assert references["aorta"].box is None


def test_of_totalsegmentators_many_structures_ours_are_the_default(tmp_path):
    (tmp_path / "s0000" / "segmentations").mkdir(parents=True)
    (tmp_path / "s0000" / "ct.nii.gz").touch()
    for name in ("aorta", *ORGANS):
        (tmp_path / "s0000" / "segmentations" / f"{name}.nii.gz").touch()
    assert read_dataset(tmp_path).organs == ORGANS
    assert read_dataset(tmp_path, organs=["aorta"]).organs == ("aorta",)


def nnunet(folder, description, channel):
    for name in ("case_1", "case_2"):
        write_nifti(folder / "imagesTr" / f"{name}{channel}.nii.gz", CT, AFFINE)
        write_nifti(folder / "labelsTr" / f"{name}.nii.gz", LABELS, AFFINE)
    (folder / "labelsTr" / "._case_1.nii.gz").touch()
    return write_json(folder / "dataset.json", description)


@pytest.mark.parametrize("channel", ["", "_0000"])
def test_the_decathlon_and_nnunet_1(channel, tmp_path):
    pairs = [{"image": f"./imagesTr/case_{n}.nii.gz", "label": f"./labelsTr/case_{n}.nii.gz"} for n in (1, 2)]
    labels = {"0": "background", "1": "liver", "2": "left kidney"}
    nnunet(tmp_path, {"modality": {"0": "CT"}, "labels": labels, "training": pairs, "test": ["x"]}, channel)
    dataset = read_dataset(tmp_path)
    assert sorted(case.split for case in dataset.cases) == ["train", "validation"]
    assert_liver_and_kidney(dataset)


def test_nnunet_2_with_its_ct_channel_and_its_first_fold(tmp_path):
    labels = {"background": 0, "liver": 1, "kidney_left": 2, "both": [1, 3]}
    nnunet(tmp_path, {"channel_names": {"0": "PET", "1": "CT"}, "labels": labels}, "_0001")
    write_json(tmp_path / "splits_final.json", [{"train": ["case_2"], "val": ["case_1"]}])
    dataset = read_dataset(tmp_path)
    assert [(case.id, case.split) for case in dataset.cases] == [
        ("case_1", "validation"),
        ("case_2", "train"),
    ]
    assert_box(assert_liver_and_kidney(dataset).references["both"], LIVER_AND_TUMOUR)


def test_a_tumour_is_part_of_its_only_organ(tmp_path):
    path = nnunet(tmp_path, {"labels": {"0": "background", "1": "liver", "3": "cancer"}}, "")
    assert_box(read_dataset(path, organs="liver").cases[0].load().references["liver"], LIVER_AND_TUMOUR)


HEADER = "image,organ,x_min,x_max,y_min,y_max,z_min,z_max"
TABLE = f"""{HEADER}
scans/é.nii,liver,-15.95,-1.55,40.1,55.5,-1396.25,-1378.75
scans/é.nii,kidney_left,1.15,9.25,58.3,70.9,-1410,-1388.75
scans/é.nii,spleen,,,,,,
"""
FORMS = {
    "clean": TABLE,
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": TABLE.replace("\n", "\r"),
    "tabs": TABLE.replace(",", "\t"),
    "german": "sep=;\n"
    + TABLE.replace(",", ";").replace(".", ",").replace(",nii", ".nii").replace("-1410", "-1.410"),
    "thousands": TABLE.replace("-1396.25", '"-1,396.25"').replace("-1410", '"-1,410"'),
    "typed": TABLE.replace(",", ", ")
    .replace("-", "−")
    .replace("kidney_left", "Left Kidney")
    .replace("5, ", "5 mm, "),
    "title, units and blank rows": "Boxes, final\n\n"
    + TABLE.replace("z_max\n", "z_max\n,,mm,mm,mm,mm,mm,mm\n,,,,\n"),
    "headings": TABLE.replace(HEADER, "File,Organ,X min (mm),X max (mm),ymin,ymax,Min Z,Max Z,Notes"),
    "merged cells": TABLE.replace("scans/é.nii,k", ",k").replace("scans/é.nii,s", ",s"),
    "n/a": TABLE.replace(",,,,,,", ",n/a" * 6),
    "joined twice": TABLE + TABLE,
}


def table(folder, content):
    affine = AFFINE.copy()
    affine[2, 3] = -1400
    write_nifti(folder / "scans" / "é.nii", CT, affine)
    (folder / "boxes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(folder / "boxes.csv")


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    (case,) = table(tmp_path, FORMS[form]).cases
    references = case.load().references
    shift = [[0, 0, 1000], [0, 0, -1000]]
    assert list(references) == ["liver", "kidney_left", "spleen"]
    assert_box(references["liver"], LIVER.grown(shift))
    assert_box(references["kidney_left"], KIDNEY.grown(shift), ("inferior",))
    assert references["spleen"] == Reference(None, "people", None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TABLE.replace("x_min", "x_min (cm)"), "no column x_min"),
        (TABLE.replace("40.1", ""), "line 2 has no y_min"),
        (TABLE.replace("40.1", "about 40"), "line 2, y_min: 'about 40' is not a number"),
        (TABLE.replace("40.1", "40,1"), "line 2 has more cells"),
        (TABLE.replace("40.1", "60"), "line 2: y runs from 60 to 55.5"),
        (TABLE.replace("kidney_left", "Liver"), "line 3 gives liver a second"),
        (f'{HEADER}\nscans/é.nii,liver,1,2,3,4,5,"1,250"', "'1,250' is ambiguous"),
        (TABLE.encode("cp1252"), "line 2 is not UTF-8"),
        (TABLE.encode("utf-16"), "not UTF-8"),
        ("", "no column image"),
    ],
)
def test_faults_in_a_table_are_named(content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, content)


def test_the_real_manifest(real_data):
    dataset = read_dataset(real_data / "ct")
    stated = json.loads((real_data / "ct" / "cases.json").read_bytes())["cases"][3]
    scan = dataset.cases[3].load()
    assert dataset.organs[:11] == ORGANS and dataset.organs[-1] == "vertebrae_L5"
    assert len(dataset.split("validation").cases) == 38
    assert scan.references["liver"].box.to_dict() == stated["organs"]["liver"]["box"]
    assert set(np.unique(scan.labels)) >= set(range(8))


def test_a_lung_and_its_lobes_each_keep_their_mask(tmp_path):
    voxels, affine = small_ct((12, 12, 12), (3, 3, 3))
    labels = np.zeros(voxels.shape, np.uint8)
    labels[2:6, 2:6, 6:9], labels[2:6, 2:6, 2:6] = 1, 2
    write_nifti(tmp_path / "ct.nii", voxels, affine), write_nifti(tmp_path / "labels.nii", labels, affine)
    ids = {"lung_upper_lobe_left": 1, "lung_lower_lobe_left": 2}
    (tmp_path / "cases.json").write_text(
        json.dumps({"label_ids": ids, "cases": [{"image": "ct.nii", "labels": "labels.nii"}]})
    )
    dataset = read_dataset(tmp_path)
    scan = dataset.cases[0].load()
    counts = {name: scan.mask(index).sum() for index, name in enumerate(dataset.organs)}
    assert counts == {"lung_upper_lobe_left": 48, "lung_lower_lobe_left": 64, "lung_left": 112}


def tiny_pair(folder, image, labels):
    voxels, affine = small_ct((12, 12, 12), (3, 3, 3))
    values = np.zeros(voxels.shape, np.uint8)
    values[2:4, 2:4, 2:4], values[8:10, 8:10, 8:10] = 1, 2
    for name, array in ((image, voxels), (labels, values)):
        (folder / name).parent.mkdir(exist_ok=True)
        write_volume(Volume.from_array(array, affine, world="LPS"), folder / name)


def test_nnunets_own_ids_variables_and_endings(tmp_path, monkeypatch):
    monkeypatch.setenv("nnUNet_raw", str(tmp_path))
    pairs = {name: {"images": [f"$nnUNet_raw/{name}/ct.nii"], "label": f"{name}/seg.nii"} for name in "ab"}
    for name in pairs:
        tiny_pair(tmp_path, f"{name}/ct.nii", f"{name}/seg.nii")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"liver": 1}, "dataset": pairs}))
    (tmp_path / "splits_final.json").write_text('[{"train": ["a"], "val": ["b"]}]')
    assert [(case.id, case.split) for case in read_dataset(tmp_path).cases] == [
        ("a", "train"),
        ("b", "validation"),
    ]

    tiny_pair(tmp_path, "imagesTr/b_0000.seg.nrrd", "labelsTr/b.seg.nrrd")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"liver": 1}, "file_ending": ".seg.nrrd"}))
    assert [case.id for case in read_dataset(tmp_path).cases] == ["b"]


def test_a_tumour_is_no_part_of_a_vessel_and_amoss_mr_is_passed_over(tmp_path):
    for name in ("amos_0001", "amos_0544"):
        tiny_pair(tmp_path, f"imagesTr/{name}.nii", f"labelsTr/{name}.nii")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"1": "Vessel", "2": "Tumour"}}))
    dataset = read_dataset(tmp_path)
    assert ([case.id for case in dataset.cases], dataset.not_ct) == (["amos_0001"], ("amos_0544",))
    assert dataset.cases[0].load().references["vessel"].box.size.tolist() == [6, 6, 6]


def test_a_patient_may_start_with_a_hash_and_ids_may_lose_their_zeros(tmp_path):
    for name in ("001", "002"):
        (tmp_path / name / "segmentations").mkdir(parents=True)
        (tmp_path / name / "ct.nii.gz").touch(), (tmp_path / name / "segmentations/liver.nii.gz").touch()
    (tmp_path / "meta.csv").write_text("patient;image_id;split\n# a remark\n#102;1;train\nB;2;test\n")
    cases = read_dataset(tmp_path).cases
    assert [(case.id, case.patient, case.split) for case in cases] == [
        ("001", "#102", "train"),
        ("002", "B", "validation"),
    ]
    (tmp_path / "meta.csv").write_text("image_id;split\n1;train\n2e+03;test\n")
    with pytest.raises(InputError, match="002 has no row"):
        read_dataset(tmp_path)
