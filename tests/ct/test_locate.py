"""What ``locate`` promises, shown on the synthetic body, on which no model trains."""

import json
import multiprocessing

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import organloc
from organloc.core.geometry import Box, VoxelGrid
from organloc.core.raster import Raster
from organloc.core.structures import group
from organloc.ct.estimate import Estimate
from organloc.ct.model import Calibration, CtModel
from organloc.models import StoredModel
from organloc.reading.example import example_labels, example_volume
from organloc.training.ct.measures import analysed
from organloc.training.ct.phantoms import phantom

ORGANS = group("default")
VOLUME, LABELS = example_volume(), example_labels()
TOLERANCE = {"network": 6, "forest": 12}  # mm, on average over the walls of all organs
each_method = pytest.mark.parametrize("method", TOLERANCE)


def true_box(name, labels=LABELS, grid=VOLUME.grid):
    indices = np.argwhere(labels == ORGANS.index(name) + 1)
    return grid.box_of(indices.min(axis=0), indices.max(axis=0) + 1)


def mean_error(result, labels=LABELS):
    return np.mean([np.abs(result[name].box.walls - true_box(name, labels).walls) for name in ORGANS])


def with_voxels(voxels, affine=VOLUME.grid.affine):
    return organloc.Volume(voxels, VoxelGrid(voxels.shape, affine))


@pytest.fixture(scope="module")
def whole():
    return organloc.locate(VOLUME)


@each_method
def test_every_organ_is_found_whole(method):
    result = organloc.locate(VOLUME, method=method)
    assert {organ.status for organ in result.values()} == {"complete"}
    assert mean_error(result) < TOLERANCE[method]
    assert result.body_range == ("head", "neck", "chest", "abdomen", "pelvis")
    assert result.findings == ()


def test_the_map_covers_the_organ(whole):
    found = whole["liver"].confidence_map.resampled(VOLUME.grid.box, LABELS.shape).values > 0.5
    assert (found & (LABELS == 1)).sum() / (found | (LABELS == 1)).sum() > 0.8


def test_the_safe_box_holds_the_box_and_voxels_index_it(whole):
    for organ in whole.values():
        assert organ.safe_box.intersection(organ.box) == organ.box != organ.safe_box
    kept = LABELS[whole.slices("liver", "left kidney")]
    assert np.isin(kept, (1, 2)).sum() == np.isin(LABELS, (1, 2)).sum()


def test_the_json_has_the_documented_keys(whole):
    stored = json.loads(json.dumps(whole.to_dict(), allow_nan=False))
    assert (stored["schema"], stored["frame"], stored["source"]["synthetic"]) == (1, "LPS", True)
    assert stored["organs"]["liver"].keys() == {
        "status",
        "confidence",
        "cut",
        "box",
        "safe_box",
        "voxels",
        "expected_error",
        "volume_ml",
        "mean_hu",
    }


def test_asking_for_one_organ_gives_the_same_box(whole):
    result = organloc.locate(VOLUME, organs="Left kidney")
    assert list(result) == ["kidney_left"]
    assert result["kidney_left"].box == whole["kidney_left"].box
    assert "liver" not in result


def test_the_order_of_the_axes_does_not_matter(whole):
    reorder = np.array([[0, -1, 0, LABELS.shape[0] - 1], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    result = organloc.locate(
        with_voxels(VOLUME.voxels[::-1].transpose(2, 0, 1), VOLUME.grid.affine @ reorder)
    )
    for name in ORGANS:
        np.testing.assert_allclose(result[name].box.walls, whole[name].box.walls, atol=0.1)


@each_method
def test_a_scan_that_ends_in_the_liver(method):
    top = int(VOLUME.grid.world_to_index(true_box("liver").centre)[2])
    volume = with_voxels(VOLUME.voxels[..., :top])
    result = organloc.locate(volume, method=method)
    liver = result["liver"]
    assert (liver.status, liver.cut) == ("truncated", ("superior",))
    assert liver.box.max[2] == liver.safe_box.max[2] == pytest.approx(volume.grid.box.max[2])
    assert (result["heart"].status, result["heart"].box) == ("absent", None)
    assert result["urinary_bladder"].status == "complete"
    assert "chest" not in result.body_range


def test_a_tilted_edge_cuts_too():
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("x", 12, degrees=True).as_matrix()
    top = int(VOLUME.grid.world_to_index(true_box("liver").centre)[2])
    result = organloc.locate(with_voxels(VOLUME.voxels[..., :top], tilt @ VOLUME.grid.affine))
    assert result["liver"].cut == ("superior",)
    assert result["urinary_bladder"].status == "complete"


def test_the_scan_circle_cuts_too():
    x, y = np.array(LABELS.shape[:2]) // 2
    square = VOLUME.voxels[x - 42 : x + 42, y - 42 : y + 42].copy()
    square[np.hypot(*np.ogrid[-41.5:42, -41.5:42]) > 42] = -3024
    result = organloc.locate(with_voxels(square))
    assert result["spleen"].status == "truncated"
    assert result["pancreas"].status == "complete"


@pytest.mark.parametrize("name", ["kidney_left", "kidney_right", "gallbladder"])
def test_an_organ_painted_out_is_absent(name):
    hole = ndimage.binary_dilation(ORGANS.index(name) + 1 == LABELS, iterations=2)
    result = organloc.locate(with_voxels(np.where(hole, -90, VOLUME.voxels).astype(np.int16)))
    assert [organ for organ in ORGANS if result[organ].status == "absent"] == [name]


@each_method
def test_heads_legs_and_phantoms_hold_no_organ(method):
    rng = np.random.default_rng(12345)
    for _ in range(4):
        image = phantom(ORGANS, rng).hu
        result = organloc.locate(organloc.Volume(image.values, image.grid), method=method)
        assert {organ.status for organ in result.values()} == {"absent"}


@each_method
@pytest.mark.parametrize(
    ("axes", "words"),
    [((2,), "upside down"), ((1,), "back to front"), ((0, 1), "left to right and back to front")],
)
def test_a_contradicting_header_is_named_and_the_boxes_follow_the_anatomy(method, axes, words):
    result = organloc.locate(with_voxels(np.flip(VOLUME.voxels, axes)), method=method)
    assert [words in finding.message for finding in result.findings] == [True]
    assert mean_error(result, np.flip(LABELS, axes)) < TOLERANCE[method]


def test_a_mirror_image_gives_no_confident_side():
    result = organloc.locate(with_voxels(VOLUME.voxels[::-1]))
    assert result["kidney_left"].confidence <= 0.5 < result["liver"].confidence


@each_method
def test_the_real_torso_has_all_its_organs(real_data, method):
    assert all(organ.box for organ in organloc.locate(real_data / "dicom/torso", method=method).values())


@each_method
def test_boxes_in_the_real_torso_agree_with_its_references(real_data, method):
    result = organloc.locate(real_data / "dicom/torso", method=method)
    cases = json.loads((real_data / "ct/cases.json").read_text())["cases"]
    references = next(case for case in cases if case["id"] == "mediastinal-0002")["organs"]
    errors = [
        np.abs(organ.box.walls - Box.from_dict(references[name]["box"]).walls)
        for name, organ in result.items()
        if organ.box
    ]
    assert len(errors) >= 10
    assert np.mean(errors) < 1.5 * TOLERANCE[method]


@each_method
def test_a_real_head_holds_no_organ(real_data, method):
    result = organloc.locate(real_data / "dicom/head-tilted-uneven", method=method)
    assert {organ.status for organ in result.values()} == {"absent"}
    assert result.body_range == ("head",)
    assert not any("contradicts" in finding.message for finding in result.findings)


def test_a_call_after_a_fork_gives_the_same_box(whole):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked = pool.apply_async(organloc.locate, [VOLUME]).get(timeout=120)
    assert forked["liver"].box == whole["liver"].box


class Overlapping:
    """Puts every structure in one place, and is surer of those on the left."""

    def estimate(self, image, organs):
        box = image.box.grown(-100)
        blob = Raster(np.ones((2, 2, 2), np.float32), box)
        evidence = {name: np.array([4.0 if name.endswith("left") else 2.0]) for name in organs}
        return {name: Estimate(box, box, np.ones((2, 3)), blob, evidence[name]) for name in organs}


def test_of_partners_in_one_place_the_likelier_stays_but_heart_chambers_may_overlap():
    names = ["kidney_left", "kidney_right", "heart_atrium_left", "heart_atrium_right"]
    calibration = Calibration([1.0], 0.0, 1.0, 1.0).to_dict()
    model = CtModel(StoredModel("ct", "told", {"organs": names, "calibration": calibration}, {}))
    vars(model)["method"] = Overlapping()
    organs = analysed(model, Raster(VOLUME.voxels, VOLUME.grid.box), names).organs
    assert [name for name in names if organs[name].status == "absent"] == ["kidney_right"]


def test_real_limbs_are_not_refused_and_hold_no_abdominal_organ(real_data):
    for path in sorted(real_data.glob("ct/sts-*/ct.nii.gz")):
        assert not any(organ.box for organ in organloc.locate(path, organs="kidneys").values()), path
