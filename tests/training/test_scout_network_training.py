from dataclasses import replace

import numpy as np
import pytest
from support.bodies import torso_body

from organloc.core.errors import InputError
from organloc.models import read_model
from organloc.scout.localizer import analyse
from organloc.scout.model import ScoutModel, load_model
from organloc.training.scout.pair import LabelledView
from organloc.training.scout.simulated import simulated_pairs

torch = pytest.importorskip("torch")

from organloc.training.optimising import optimise  # noqa: E402
from organloc.training.scout.network import train_network  # noqa: E402
from organloc.training.scout.network.architecture import ScoutNetwork  # noqa: E402
from organloc.training.scout.network.batches import Pool, make_batch  # noqa: E402
from organloc.training.scout.network.losses import total_loss  # noqa: E402
from organloc.training.scout.network.samples import as_samples  # noqa: E402


@pytest.fixture(scope="module")
def pair():
    return next(simulated_pairs([torso_body()], per_case=1, seed=0, partial_share=0))


def batch_of(pair, count):
    torch.manual_seed(0)
    pool = Pool(1, torch.device("cpu"))
    pool.add(as_samples([pair]))
    return make_batch(pool.draw(count), flipped_share=0)


def test_landmarks_walls_and_masks_stay_together_in_a_batch(pair):
    batch = batch_of(pair, 3)
    for masks, extents, landmarks in zip(
        batch.masks[::2], batch.extents[::2], batch.landmarks[::2], strict=True
    ):
        top = masks[0].amax(dim=1).nonzero().min()
        assert abs(extents[0, 1, 1] - top) < 1.5 and abs(landmarks[15, 1] - top) < 1.5


def test_a_few_steps_lower_the_loss(pair):
    batch, network, losses = batch_of(pair, 1), ScoutNetwork(), []

    def next_loss():
        losses.append(total_loss(network(batch.image, batch.imaged, batch.alone), batch))
        return losses[-1:]

    optimise(network, next_loss, [0.1] * 6, rate=0.1)
    assert losses[-1] < 0.95 * losses[0]


def test_one_real_view_with_landmarks_alone_trains_a_model(pair, tmp_path):
    ap = pair.views["ap"]
    marked = replace(pair, views={"ap": LabelledView(ap.scout, ap.landmarks)}, simulated=False, boxes={})
    train_network(marked=[marked], minutes=0).save(tmp_path / "model.npz")
    stored = read_model(tmp_path / "model.npz", task="scout")
    assert np.isfinite(stored.arrays["shape_covariance"]).all()
    assert list(analyse(ScoutModel(stored), {"ap": ap.scout})) == ["lung_left", "lung_right", "heart"]


def test_scans_train_a_model_of_the_abdomen_too():
    assert "liver" in train_network([torso_body()], minutes=0).metadata["organs"]


def test_a_stored_network_goes_on_as_it_was(pair):
    scouts = {view: each.scout for view, each in pair.views.items()}
    again = train_network([torso_body()], unlabelled=[scouts], start=load_model().stored, minutes=0)
    again.metadata["trims"] = load_model().stored.metadata["trims"]
    before, after = (analyse(model, scouts)["heart"].box for model in (load_model(), ScoutModel(again)))
    np.testing.assert_allclose(after.walls, before.walls, atol=1)


def test_no_data_is_refused():
    with pytest.raises(InputError, match="nothing to train on"):
        train_network()
