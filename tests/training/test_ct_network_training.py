"""Network training, on a toy: a bright ball and a dark one in a cube of tissue."""

import numpy as np
import pytest

import organloc
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.models.runtime import open_session
from organloc.training.ct.train import train_ct
from organloc.training.datasets.case import Case, Dataset, LabelledScan, Reference

torch = pytest.importorskip("torch")

from organloc.training.ct.network import placement, trainer  # noqa: E402
from organloc.training.ct.network.checkpoints import resumable_schedule  # noqa: E402
from organloc.training.ct.network.pool import ScanPool  # noqa: E402
from organloc.training.ct.network.rendering import render  # noqa: E402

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


def test_warped_labels_stay_on_their_organ():
    rng = np.random.default_rng(0)
    pool = ScanPool([toy_scan(0), toy_scan(1)], ORGANS, torch.device("cpu"))
    organ = np.zeros(12, int)
    batch = render(pool, placement.place_locally(pool, organ, np.full((2, 3), 48.0), 24, rng), organ, rng)
    inside = batch.known & (batch.share > 0.9)
    assert batch.hu[inside].median() > 130
    for axis, position in enumerate(batch.position):
        assert pool.walls[:, 0, 0, axis].min() < position[inside].min()
        assert pool.walls[:, 0, 1, axis].max() > position[inside].max()


def test_a_trained_network_finds_the_balls_from_masks_and_from_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "GLOBAL_SHAPE", (24, 24, 24))
    monkeypatch.setattr(trainer.steps, "crop_voxels", lambda size: 24)
    monkeypatch.setattr("organloc.ct.network.crop_voxels", lambda size: 24)
    monkeypatch.setattr(trainer.Effort, "default", lambda steps: trainer.Effort(steps, 1))
    cases = [
        Case(str(n), str(n), "train" if n < 3 else "validation", lambda n=n: toy_scan(n)) for n in range(4)
    ]
    train_ct(Dataset(ORGANS, tuple(cases)), method="network", steps=70).save(tmp_path / "model.npz")

    scan = toy_scan(9)
    result = organloc.locate(organloc.Volume(scan.hu.values, scan.hu.grid), model=tmp_path / "model.npz")
    for name in ORGANS:
        assert result[name].box.iou(scan.references[name].box) > 0.5


def test_a_stopped_run_goes_on_from_its_checkpoint(tmp_path):
    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    for done in resumable_schedule("net", first, 200, tmp_path):
        if done > 0.6:
            break
    assert next(resumable_schedule("net", second, 200, tmp_path)) == 0.5
    assert torch.equal(first.weight, second.weight)


def test_the_exported_graph_agrees_with_torch_at_another_size():
    torch.manual_seed(0)
    network, hu = trainer.LocalNetwork(3), torch.randn(2, 26, 20, 34) * 200
    network(hu, torch.tensor([0, 1]))  # moves the normalisation off its defaults
    expected = network.eval()(hu[:1], torch.tensor([2])).detach().numpy()
    session = open_session(trainer.graph_of(network, organ=torch.tensor([0])))
    (logits,) = session.run(None, {"hu": hu[:1].numpy(), "organ": np.array([2])})
    assert expected.std() > 0.05
    np.testing.assert_allclose(logits, expected, atol=0.01)
