import json
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK
from support.results import BOXES, GRIDS, confidence_at, expected_labels, made_result, voxel_centres

from organloc import export_result
from organloc.core.geometry import LPS_TO_RAS, VoxelGrid
from organloc.core.results import OrganResult

VALUES = {"liver": 1, "kidney_left": 2}


@pytest.mark.parametrize("name", GRIDS)
def test_labels_and_maps_lie_on_the_inputs_grid(name, tmp_path):
    grid = GRIDS[name]
    export_result(made_result(grid), tmp_path, ["labels", "maps"], on_finding=lambda finding: None)

    labels = nibabel.load(tmp_path / "organ_labels.nii.gz")
    expected, clear = expected_labels(grid, VALUES)
    assert labels.get_data_dtype() == np.uint8
    np.testing.assert_allclose(LPS_TO_RAS @ labels.affine, grid.affine, atol=1e-4)
    np.testing.assert_array_equal(np.asarray(labels.dataobj)[clear], expected[clear])

    liver = nibabel.load(tmp_path / "confidence_liver.nii.gz").get_fdata()
    assert (liver.min(), liver.max()) == (0, 1)
    assert np.abs(liver - confidence_at(voxel_centres(grid), BOXES["liver"])).max() < 0.06


@pytest.mark.parametrize("name", ["axial", "permuted", "oblique"])
def test_itk_finds_each_organ_where_its_box_is(name, tmp_path):
    export_result(made_result(GRIDS[name]), tmp_path, ["labels", "maps"])
    shapes = SimpleITK.LabelShapeStatisticsImageFilter()
    shapes.Execute(SimpleITK.ReadImage(tmp_path / "organ_labels.nii.gz"))
    for organ, value in VALUES.items():
        np.testing.assert_allclose(shapes.GetCentroid(value), BOXES[organ].centre, atol=0.3)
        confidence = SimpleITK.ReadImage(tmp_path / f"confidence_{organ}.nii.gz")
        assert confidence[confidence.TransformPhysicalPointToIndex(BOXES[organ].centre)] == 1


def test_a_sheared_grid_gets_no_qform_that_would_contradict_it(tmp_path):
    for name, code in (("tilted", 0), ("oblique", 1)):
        (path,) = export_result(made_result(GRIDS[name]), tmp_path / name, "labels")
        assert nibabel.load(path).header["qform_code"] == code


def test_uneven_slices_are_reported_and_their_true_positions_kept(tmp_path):
    grid = GRIDS["uneven"]
    with pytest.warns(UserWarning, match="up to 12.8 mm off"):
        export_result(made_result(grid), tmp_path, ["labels", "json"])
    (extension,) = nibabel.load(tmp_path / "organ_labels.nii.gz").header.extensions
    notes = json.loads(extension.get_content())
    np.testing.assert_allclose(notes["slice_origins_lps"], voxel_centres(grid)[0, 0], atol=1e-3)
    assert notes["labels"] == {**VALUES, "spleen": 4}
    assert json.loads((tmp_path / "result.json").read_text())["findings"][0]["code"] == "uneven_output"


def test_a_label_keeps_its_value_when_other_organs_are_not_asked_for(tmp_path):
    (path,) = export_result(made_result(boxes={"kidney_left": BOXES["kidney_left"]}), tmp_path, "labels")
    assert np.unique(nibabel.load(path).dataobj).tolist() == [0, 2]


def test_an_unsure_organ_is_labelled_but_loses_an_overlap(tmp_path):
    result = made_result(boxes={"liver": BOXES["liver"], "stomach": BOXES["liver"].grown(8)})
    unsure: OrganResult = result["stomach"]
    unsure.confidence_map.values[...] *= 0.3
    (path,) = export_result(result, tmp_path, "labels")
    labels = np.asarray(nibabel.load(path).dataobj)
    expected, clear = expected_labels(result.grid, {"liver": 1})
    np.testing.assert_array_equal((labels == 1)[clear], expected[clear])
    assert (labels == 6).sum() > 1000


def test_a_large_grid_is_never_held_whole(tmp_path):
    affine = np.diag([0.4, 0.4, 0.4, 1.0])
    affine[:3, 3] = -60
    result = made_result(VoxelGrid((300, 300, 300), affine))
    export_result(made_result(), tmp_path, "labels")  # imports are not what is measured
    tracemalloc.start()
    export_result(result, tmp_path, ["labels", "maps"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300**3 / 4
