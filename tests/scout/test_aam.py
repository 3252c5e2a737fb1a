import numpy as np
import pytest
from scipy.spatial import ConvexHull
from support.toy_scouts import TEMPLATE, toy_pair

from organloc.scout.aam.fitting import MODELS
from organloc.scout.aam.outlines import POINTS_PER_SEGMENT, outline
from organloc.scout.aam.texture import sample_texture
from organloc.scout.appearance import Appearance, appearance_of
from organloc.scout.consensus import VIEW_INDICES, translations
from organloc.scout.landmarks import OUTLINES
from organloc.training.scout.aam import steps
from organloc.training.scout.aam.mesh import BAND, mesh_warp
from organloc.training.scout.aam.shapes import fit_moments, shape_modes
from organloc.training.scout.aam.train import points_of

AP, LATERAL = VIEW_INDICES.values()


def appearances_of(pair):
    return {view: appearance_of(each.scout) for view, each in pair.views.items()}


@pytest.fixture(scope="module")
def examples():
    pairs = [toy_pair(seed) for seed in range(20)]
    mean, covariance, points = fit_moments(np.array([points_of(pair) for pair in pairs]))
    return steps.Examples(list(map(appearances_of, pairs)), points, np.ones((20, 34), bool), mean, covariance)


@pytest.fixture(scope="module")
def textures(examples):
    level = steps.Level(spacing=11, reach=60)
    by_view = {view: steps.train_texture(examples, view, level) for view in VIEW_INDICES}
    return dict.fromkeys(steps.LEVELS, by_view)


def test_the_mesh_reaches_a_band_beyond_the_landmarks():
    faces = ConvexHull(TEMPLATE[AP]).equations
    beyond = (mesh_warp(TEMPLATE[AP], 5) @ TEMPLATE[AP] @ faces[:, :2].T + faces[:, 2]).max(axis=1)
    assert BAND - 6 < beyond.max() <= BAND
    assert 0.3 < (beyond > 0).mean() < 0.5


def test_the_warp_follows_an_affine_change_exactly_and_one_landmark_locally():
    warp, matrix = mesh_warp(TEMPLATE[AP], 5), np.array([[1.1, 0.2], [-0.1, 0.8]])
    np.testing.assert_allclose(
        warp @ (TEMPLATE[AP] @ matrix + 30), warp @ TEMPLATE[AP] @ matrix + 30, atol=1e-3
    )
    pulled = warp[:, 7] > 0.5
    assert 0 < np.linalg.norm((warp @ TEMPLATE[AP])[pulled] - TEMPLATE[7], axis=1).max() < 50


def test_texture_is_interpolated_and_unknown_outside_the_image():
    ramps = np.indices((10, 20), np.float32)[::-1].transpose(1, 2, 0)
    appearance = Appearance(np.ascontiguousarray(ramps), np.array([100.0, 50.0]), np.zeros((2, 2)))
    texture = sample_texture(appearance, np.eye(2, dtype=np.float32), np.array([[104.5, 42.5], [90, 42.5]]))
    np.testing.assert_allclose(texture, [1.5, 2.5, np.nan, np.nan], atol=1e-5)


def test_the_appearance_model_explains_a_true_shape_better_than_a_false_one(textures):
    pair, model = toy_pair(99), textures["fine"]["ap"]
    shapes = pair.views["ap"].landmarks + np.array([0, 10])[:, None, None]
    right, wrong = model.residual(sample_texture(appearances_of(pair)["ap"], model.warp, shapes))
    assert right @ right < 0.5 * (wrong @ wrong)
    np.testing.assert_allclose(model.modes @ model.modes.T, np.eye(steps.TEXTURE_MODES), atol=1e-3)


def test_a_shape_model_is_blind_to_position_and_to_the_other_view(examples):
    modes = shape_modes(examples.covariance, ["ap"])
    np.testing.assert_allclose(modes @ translations(), 0, atol=1e-6)
    np.testing.assert_allclose(modes[:, 42:], 0, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_pulls_its_own_landmarks_in_and_leaves_the_others(examples, textures, name):
    random = np.random.default_rng(0)
    aam, pair = steps.train_model(examples, textures, name, random), toy_pair(99)
    truth = points_of(pair)
    start = truth + random.normal(0, 5, truth.shape) + (3, -3)
    fitted = aam.fit(start, appearances_of(pair), textures)
    for view, own in VIEW_INDICES.items():
        if view in MODELS[name][1]:
            before, after = (np.linalg.norm(each - truth, axis=1)[own].mean() for each in (start, fitted))
            assert after < 0.5 * before
        else:
            np.testing.assert_array_equal(fitted[own], start[own])


def test_an_outline_passes_through_its_landmarks_and_turns_gently_between_them():
    curve = outline("ap", "heart", TEMPLATE[AP])
    np.testing.assert_allclose(curve[::POINTS_PER_SEGMENT], TEMPLATE[np.array(OUTLINES["ap"]["heart"]) - 1])
    moves = np.diff(curve, axis=0, append=curve[:1]) @ (1, 1j)
    assert np.abs(np.angle(moves / np.roll(moves, 1), deg=True)).max() < 45
