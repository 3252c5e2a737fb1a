import numpy as np
import pytest
from support.toy_scouts import toy_points

from organloc.scout.consensus import (
    CANDIDATE_ERROR,
    VIEW_INDICES,
    Candidates,
    Consensus,
    central_mean,
    translations,
)
from organloc.training.scout.aam.shapes import fit_moments

ALL = np.arange(34)


@pytest.fixture(scope="module")
def shapes():
    random = np.random.default_rng(0)
    return np.array([toy_points(random, jitter=3) for _ in range(600)])


@pytest.fixture(scope="module")
def consensus(shapes):
    return Consensus(*fit_moments(shapes)[:2])


@pytest.fixture
def truth():
    """Far from where any training patient lay."""
    return toy_points(np.random.default_rng(1)) + (translations() @ (40, -170, 1500)).reshape(-1, 2)


def candidates(landmarks, positions, weight=1.0):
    return Candidates(np.array(landmarks), np.array(positions), np.full(len(landmarks), weight))


@pytest.mark.parametrize(("voters", "target"), [((2, 5), 3), ((5, 21), 18), ((5, 21), 23), ((21, 33), 27)])
def test_a_vote_is_the_least_squares_regression_on_its_pair(shapes, consensus, voters, target):
    random = np.random.default_rng(2)
    moved = np.tile(shapes, (20, 1, 1))
    moved += (random.normal(0, 1000, (len(moved), 3)) @ translations().T).reshape(moved.shape)
    moved += random.normal(0, CANDIDATE_ERROR, moved.shape)
    design = np.column_stack([np.ones(len(moved)), moved[:, voters].reshape(-1, 4)])
    expected = design @ np.linalg.lstsq(design, moved[:, target])[0]
    votes = consensus.predict(np.tile(voters, (len(moved), 1)), moved[:, voters], target)
    assert np.abs(votes - expected).mean() < 0.3
    spread = np.cov((moved[:, target] - expected).T)
    np.testing.assert_allclose(consensus.spread[*voters, target], spread, atol=0.06 * spread.max())


def test_false_candidates_are_pruned_though_they_outnumber_the_true_ones(consensus, truth):
    random = np.random.default_rng(3)
    false = np.repeat(ALL, 2)
    angles = random.uniform(0, 2 * np.pi, len(false))
    away = random.uniform(50, 200, (len(false), 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    seen = np.setdiff1d(ALL, [4, 9, 25])
    kept = consensus.prune(
        Candidates.joined([candidates(false, truth[false] + away), candidates(seen, truth[seen])])
    )
    np.testing.assert_array_equal(kept.position, truth[seen])


def test_the_other_view_settles_what_one_view_cannot(consensus, truth):
    lateral = ALL[VIEW_INDICES["lateral"]]
    twice = [candidates(lateral, truth[lateral]), candidates(lateral, truth[lateral] - (0, 90), weight=1.3)]
    ap = candidates(ALL[:21], truth[:21])
    np.testing.assert_array_equal(consensus.prune(Candidates.joined(twice)).position, twice[1].position)
    np.testing.assert_array_equal(consensus.prune(Candidates.joined([ap, *twice])).position, truth)


@pytest.mark.parametrize("count", [0, 2, 4])
def test_too_few_or_scattered_candidates_make_no_consensus(consensus, count):
    scattered = np.array([(0, 0), (400, -300), (-500, 900), (100, 2000)], float)[:count]
    assert len(consensus.prune(candidates(ALL[:count], scattered)).landmark) == 0


def test_missing_landmarks_are_inferred_in_both_views(consensus, truth):
    seen = np.array([1, 2, 5, 10, 15, 18, 21, 30])
    inferred = consensus.infer(candidates(seen, truth[seen]))
    np.testing.assert_array_equal(inferred[seen], truth[seen])
    assert np.linalg.norm(inferred - truth, axis=1).mean() < 4


def test_the_trimmed_mean_ignores_the_outer_quarters():
    assert central_mean(np.array([900, 1, 2, -50, 3, 4, 70, 0])) == 2.5


def test_moments_are_recovered_when_landmarks_are_missing(shapes):
    holed = shapes[:150].copy()
    holed[::2, 5] = holed[::3, 21:] = np.nan
    mean, _, completed = fit_moments(holed)
    np.testing.assert_allclose(mean, fit_moments(shapes[:150])[0], atol=1.5)
    assert np.abs(completed[::2, 5] - shapes[:150:2, 5]).mean() < 4
