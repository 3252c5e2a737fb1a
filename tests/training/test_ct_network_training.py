"""Network training, on a toy: a bright ball and a dark one in a cube of tissue."""

import numpy as np
import pytest
from support.bodies import labelled_scan

import organloc
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import group
from organloc.ct.model import CtModel
from organloc.reading.example import example_labels, example_volume
from organloc.training.ct.train import train_ct
from organloc.training.datasets.case import Case, Dataset, LabelledScan, Reference

torch = pytest.importorskip("torch")

from organloc.training.ct.network.checkpoints import resumable_schedule  # noqa: E402
from organloc.training.ct.network.trainer import NetworkTrainer  # noqa: E402

ORGANS = ("bright", "dark")


def toy_scan(seed):
    """The dark ball has a box but no mask."""
    rng = np.random.default_rng(seed)
    hu = Raster(rng.normal(40, 5, (40, 40, 40)).astype(np.int16), Box((0, 0, 0), (160, 160, 160)))
    points = hu.grid.index_to_world(np.moveaxis(np.indices(hu.shape), 0, -1))
    centres = rng.uniform(-8, 8, (2, 3)) + np.array([[45, 80, 80], [115, 80, 80]])
    balls = [np.linalg.norm(points - centre, axis=-1) < 24 for centre in centres]
    hu.values[balls[0]], hu.values[balls[1]], hu.values[:2] = 240, -140, -1000
    boxes = [Box.around([centre]).grown(24) for centre in centres]
    references = {
        "bright": Reference(boxes[0], "people", "people"),
        "dark": Reference(boxes[1], "people", None),
    }
    return LabelledScan(hu, balls[0].astype(np.uint8), references)


def toys():
    cases = [
        Case(str(n), str(n), "train" if n < 3 else "validation", lambda n=n: toy_scan(n)) for n in range(4)
    ]
    return Dataset(ORGANS, tuple(cases))


def test_new_structures_are_learnt_from_masks_and_boxes_and_the_rest_stay(tmp_path):
    train_ct(toys(), start="bundled", steps=80).save(tmp_path / "model.npz")

    scan = toy_scan(9)
    volume = organloc.Volume(scan.hu.values, scan.hu.grid)
    result = organloc.locate(volume, organs=ORGANS, model=tmp_path / "model.npz")
    for name in ORGANS:
        assert result[name].box.iou(scan.references[name].box) > 0.5
        assert (
            result[name].safe_box.grown(0.1).intersection(scan.references[name].box)
            == scan.references[name].box
        )
    assert "few_calibration_patients" in [finding.code for finding in result.findings]

    before, after = (
        organloc.locate(example_volume(), organs="liver", model=model)["liver"]
        for model in (None, tmp_path / "model.npz")
    )
    assert (before.box, before.safe_box) == (after.box, after.safe_box)


def test_stored_weights_come_back_as_they_were():
    bundled = CtModel.read("network").stored
    organs = ("liver", "spleen")
    scan = labelled_scan(Raster(example_volume().voxels, example_volume().grid.box), example_labels())
    dataset = Dataset(group("default"), (Case("body", "body", "train", lambda: scan),))
    again = CtModel(NetworkTrainer(dataset, start=bundled).stored()).method.estimate(scan.hu, organs)
    for name, estimate in CtModel(bundled).method.estimate(scan.hu, organs).items():
        assert np.abs(again[name].box.walls - estimate.box.walls).mean() < 1.5


def test_a_stopped_run_goes_on_from_its_checkpoint(tmp_path):
    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    for done in resumable_schedule("net", first, 200, tmp_path):
        if done > 0.6:
            break
    assert next(resumable_schedule("net", second, 200, tmp_path)) == 0.5
    assert torch.equal(first.weight, second.weight)
