import numpy as np
import pytest

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.forest.atlases import fitting_atlas, visible_part
from organloc.ct.forest.maps import exact_map, fast_map
from organloc.ct.forest.votes import tally
from organloc.training.ct.forest.atlases import AtlasBuilder, ellipsoid

BOX = Box((-50, 0, 100), (30, 60, 220))
BALL = ellipsoid(BOX).values.astype(np.float32)
LOPSIDED = BALL * np.linspace(0.2, 1, len(BALL), dtype=np.float32)[:, None, None]


def test_algorithm_1_puts_the_atlas_in_the_voted_box():
    found = exact_map(LOPSIDED, BOX.walls[None], np.ones(1))
    in_box = found.resampled(BOX, LOPSIDED.shape).values
    assert np.abs(in_box - LOPSIDED / LOPSIDED.max()).mean() < 0.05
    assert found.cropped(BOX).values.sum() == pytest.approx(found.values.sum())


@pytest.mark.parametrize("algorithm", [exact_map, fast_map])
def test_votes_weigh_by_their_confidence(algorithm):
    other = Box.from_walls(BOX.walls + np.array([200, 0, 0]))
    found = algorithm(BALL, np.array([BOX.walls, other.walls]), np.array([4.0, 1.0]))
    assert found.cropped(BOX).values.max() == pytest.approx(1)
    assert found.cropped(other).values.max() == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(4))
def test_algorithm_2_agrees_with_algorithm_1(seed):
    rng = np.random.default_rng(seed)
    boxes, confidences = BOX.walls + rng.normal(0, 6, (200, 2, 3)), rng.uniform(0.2, 1, 200)
    exact, fast = exact_map(LOPSIDED, boxes, confidences), fast_map(LOPSIDED, boxes, confidences)
    assert np.abs(fast.resampled(exact.box, exact.shape).values - exact.values).max() < 0.1


def test_each_wall_follows_its_own_most_confident_votes():
    rng = np.random.default_rng(0)
    walls, variances = rng.normal(500, 80, (6, 600)), np.full((6, 600), 900.0)
    for wall, place in enumerate(BOX.walls.ravel()):
        sure = slice(100 * wall, 100 * wall + 30)
        walls[wall, sure], variances[wall, sure] = rng.normal(place, 1, 30), 4.0
        walls[wall, 100 * wall] += 300  # confident and wrong
    votes = tally(np.zeros((600, 3)), walls, variances, np.zeros(600), best_share=0.05)
    np.testing.assert_allclose(votes.box.walls, BOX.walls, atol=1)


def test_crossed_walls_still_make_a_box():
    walls = np.repeat([[10.0], [0], [0], [-10], [20], [20]], 20, axis=1)
    votes = tally(np.zeros((20, 3)), walls, np.ones((6, 20)), np.zeros(20), best_share=0.1)
    assert (votes.box.size > 0).all()
    assert (np.diff(votes.boxes, axis=1) > 0).all()


def test_the_tip_of_a_cut_organ_is_narrower_than_the_organ():
    tip = visible_part(BOX, BALL, Box((-200, -200, 208), (200, 200, 500)))
    assert (tip.min[2], tip.max[2]) == (100, 220)
    np.testing.assert_allclose(tip.size[:2], 0.6 * BOX.size[:2], rtol=0.2)
    assert visible_part(BOX, BALL, BOX.grown(10)) == BOX


def test_the_atlas_of_the_shape_that_the_voters_see_is_chosen():
    builder, halves = AtlasBuilder(), [np.indices(BALL.shape)[axis] < 12 for axis in range(3)]
    for half in halves * 4:
        builder.add(Raster(half, BOX), 1.0)
    points = np.random.default_rng(0).uniform(*BOX.walls, (500, 3))
    walls = np.repeat(BOX.walls.reshape(6, 1), 500, axis=1)
    votes = tally(points, walls, np.ones((6, 500)), points[:, 1] < BOX.centre[1], best_share=0.1)
    atlases = builder.atlases()
    np.testing.assert_allclose(atlases[0], np.mean(halves, axis=0), atol=1e-3)
    np.testing.assert_allclose(fitting_atlas(atlases, votes), halves[1], atol=0.01)
