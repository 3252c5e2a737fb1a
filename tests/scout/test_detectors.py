import numpy as np
import pytest
from support.toy_scouts import toy_pair

from organloc.scout.appearance import BANDS, appearance_of
from organloc.scout.detectors.haar import REACH, IntegralImages
from organloc.scout.detectors.search import coarsened, search, to_coarse, to_fine
from organloc.training.scout.detectors import boosting
from organloc.training.scout.detectors.features import random_features
from organloc.training.scout.detectors.train import train_detectors


def test_a_haar_response_is_one_rectangles_mean_less_the_others():
    random = np.random.default_rng(0)
    images = [random.normal(size=(*shape, 2)).astype(np.float32) for shape in ((20, 45), (37, 18))]
    table, features = IntegralImages(images), random_features(200, 2, random)
    for number, (column, row) in ((0, (0, 0)), (0, (44, 19)), (1, (9, 20)), (1, (17, 36))):
        framed = np.pad(images[number], ((REACH, REACH), (REACH, REACH), (0, 0)))
        expected = []
        for band, *corners in features.astype(int):
            means = []
            for top, left, bottom, right in np.reshape(corners, (2, 4)) + REACH:
                patch = framed[row + top : row + bottom, column + left : column + right, band]
                means.append(patch.mean() if patch.size else 0)
            expected.append(means[0] - means[1])
        found = table.responses(table.windows(number, np.array([[column, row]])), features)[0]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_features_stay_within_their_window():
    corners = random_features(20_000, 2, np.random.default_rng(0))[:, 1:]
    assert (corners.min(), corners.max()) == (-REACH, REACH)


def test_a_coarse_pixel_lies_at_the_middle_of_its_fine_ones():
    ramp = np.indices((8, 10), float)[::-1].transpose(1, 2, 0)
    np.testing.assert_allclose(coarsened(ramp)[2, 3], to_fine(np.array([3, 2])))
    np.testing.assert_allclose(to_coarse(coarsened(ramp)[2, 3]), (3, 2))


def test_a_gentle_stump_votes_the_weighted_mean_label_of_each_side():
    random = np.random.default_rng(0)
    responses = random.normal(size=(4000, 5)).astype(np.float32)
    positive = random.random(4000) < np.where(responses[:, 3] > 0, 0.9, 0.1)
    feature, split, votes = next(
        boosting.gentle_boost(responses, positive, np.zeros(4000, np.float32), random)
    )
    assert feature == 3
    assert split == pytest.approx(0, abs=0.17)
    np.testing.assert_allclose(votes / boosting.SHRINKAGE, (-0.8, 0.8), atol=0.1)


def test_boosting_learns_what_no_single_stump_can():
    random = np.random.default_rng(0)
    responses, scores = random.normal(size=(2000, 4)).astype(np.float32), np.zeros(2000, np.float32)
    positive = responses.sum(axis=1) > 0
    stumps, accuracy = boosting.gentle_boost(responses, positive, scores, random), []
    for _ in range(150):
        next(stumps)
        accuracy.append(((scores > 0) == positive).mean())
    assert accuracy[0] < 0.72
    assert accuracy[-1] > 0.94


@pytest.fixture(scope="module")
def faint_spots():
    """Noise with faint spots: the table, the spots' windows, and other windows."""
    random = np.random.default_rng(0)
    image = random.normal(size=(400, 400, len(BANDS))).astype(np.float32)
    spots = np.indices((20, 20)).reshape(2, -1).T * 20 + 10
    for column, row in spots:
        image[row - 2 : row + 2, column - 2 : column + 2, 0] += 0.5
    others = random.integers(400, size=(30_000, 2))
    table = IntegralImages([image])
    return (
        table,
        table.windows(0, spots),
        table.windows(0, others[(np.abs(others % 20 - 10) > 4).any(axis=1)]),
    )


def test_each_stage_keeps_nearly_all_positives_and_halves_the_negatives(faint_spots):
    table, positives, negatives = faint_spots
    cascade = boosting.train_cascade(
        table, positives, negatives, false_positives=0.01, random=np.random.default_rng(0)
    )
    stages = cascade.stage_count
    assert 2 <= stages <= 8
    assert np.isfinite(cascade.scores(table, positives)).mean() >= boosting.STAGE_DETECTION**stages
    assert np.isfinite(cascade.scores(table, negatives)).mean() <= 0.01


def test_a_cascade_stops_at_fifteen_stages(faint_spots, monkeypatch):
    monkeypatch.setattr(boosting, "FEWEST_STUMPS", 1)
    monkeypatch.setattr(boosting, "MOST_STUMPS", 2)
    table, positives, _ = faint_spots
    hopeless = boosting.train_cascade(
        table, positives, positives, false_positives=0, random=np.random.default_rng(0)
    )
    assert hopeless.stage_count == 15


def test_a_detector_finds_its_landmark_in_a_new_image_to_within_a_pixel_or_two():
    *training, new = (toy_pair(seed).views["ap"] for seed in range(13))
    corners = [2, 18]
    landmarks = np.array([each.landmarks[corners] for each in training])
    landmarks[0, 0] = np.nan
    detectors = train_detectors([appearance_of(each.scout) for each in training], landmarks, seed=0)
    for found, truth in zip(search(appearance_of(new.scout), detectors), new.landmarks[corners], strict=True):
        assert np.linalg.norm(found[found[:, 2].argmax(), :2] - truth) < 6
