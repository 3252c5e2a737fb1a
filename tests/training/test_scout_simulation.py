from dataclasses import replace

import numpy as np
import pytest
from support.bodies import body_of, cropped_scan, labelled_scan, torso_body, torso_scan

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.scout.boxes import box_from_shadows, imaged_extent
from organloc.scout.landmarks import NAMES
from organloc.training.scout.simulated import phantom_pair, simulated_pairs, torso_pair
from organloc.training.scout.simulation.parts import Part
from organloc.training.scout.simulation.silhouette import Silhouette
from organloc.training.scout.simulation.torso import complete_torso

LUNG_LABELS = (8, 9)


@pytest.fixture(scope="module")
def pairs():
    return list(simulated_pairs([torso_body()], per_case=4, seed=0, partial_share=0))


def named(pair, view):
    return dict(zip(NAMES[view], pair.views[view].landmarks, strict=True))


def test_landmarks_lie_in_anatomical_order(pairs):
    for pair in pairs:
        ap, lateral = named(pair, "ap"), named(pair, "lateral")
        for side in ("left", "right"):
            upwards = ("rib_cage", "lung_corner", "lung_side_lower", "lung_side_upper", "lung_top")
            assert (np.diff([ap[f"{name}_{side}"][1] for name in upwards[1:]]) > 0).all()
        leftwards = ("lung_corner_right", "heart_diaphragm_right", "diaphragm_end_left", "lung_corner_left")
        assert (np.diff([ap[name][0] for name in leftwards]) > 0).all()
        backwards = ("heart_front", "heart_side_posterior", "spine_diaphragm", "diaphragm_end_posterior")
        assert (np.diff([lateral[name][0] for name in backwards]) > 0).all()


def test_the_references_agree_with_the_image_and_the_true_boxes(pairs):
    for pair in pairs:
        ap = pair.views["ap"]
        assert np.nanmedian(ap.scout.values[ap.shadows["lung_right"]]) < np.nanmedian(
            ap.scout.values[ap.shadows["liver"]]
        )
        scouts = {view: each.scout for view, each in pair.views.items()}
        extents = {view: each.extents["heart"] for view, each in pair.views.items()}
        box, _ = box_from_shadows(
            extents, scouts, {view: imaged_extent(each) for view, each in scouts.items()}
        )
        assert np.abs(box.walls - pair.boxes["heart"].walls).mean() < 3


def test_a_seed_fixes_the_pairs_and_the_unseen_style_changes_only_their_look(pairs):
    again, unseen = (
        next(simulated_pairs([torso_body()], per_case=1, seed=0, partial_share=0, style=style)).views["ap"]
        for style in ("training", "unseen")
    )
    np.testing.assert_array_equal(again.scout.values, pairs[0].views["ap"].scout.values)
    np.testing.assert_array_equal(unseen.landmarks, again.landmarks)
    assert not np.allclose(unseen.scout.values, again.scout.values, equal_nan=True)


def test_a_lung_mask_that_stops_short_is_mended():
    scan = torso_scan()
    labels = scan.labels.copy()
    lungs = np.isin(labels, LUNG_LABELS)
    lungs[:, :, lungs.any(axis=(0, 1)).argmax() + 5 :] = False
    labels[lungs] = 0
    by_people = {
        name: replace(scan.references[name], box_by="people") for name in ("lung_left", "lung_right")
    }
    mended = body_of(labelled_scan(scan.hu, labels, **by_people))
    assert mended.lungs.min[2] == pytest.approx(min(each.box.min[2] for each in by_people.values()), abs=3)


def test_clipped_air_and_bone_are_restored():
    scan = torso_scan()
    clipped = replace(scan, hu=Raster(scan.hu.values.clip(-175, 200), scan.hu.box))
    body = body_of(clipped, hu_window=(-175, 200))
    assert not body.pristine and torso_body().pristine
    assert body.hu.values[0, 0, 0] == -1000 and body.hu.values.max() > 450
    assert np.median(body.hu.values[body.parts == Part.lung_left]) < -750


def test_a_cropped_chest_gets_a_wall_a_neck_and_an_abdomen():
    chest = body_of(cropped_scan(torso_body().lungs.grown((9, 9, 15))), "cropped")
    assert chest.cropped and not chest.pristine and Part.kidney_left not in chest.whole
    rng = np.random.default_rng(0)
    torso = complete_torso(chest, [chest, torso_body()], rng)
    assert torso.z_range[0] < chest.lungs.min[2] - 200 and torso.z_range[1] > chest.lungs.max[2] + 200
    assert (torso.figure.parts == Part.lung_left).sum() == (chest.parts == Part.lung_left).sum()
    pair = torso_pair(torso, rng, partial_share=0)
    assert "kidney_left" in pair.views["ap"].extents and "kidney_left" not in pair.boxes  # it is the donor's


def test_what_a_scan_cuts_off_is_unknown():
    scan = torso_scan().hu.box
    abdomen = body_of(cropped_scan(Box(scan.min, (*scan.max[:2], torso_body().lungs.min[2] + 110))))
    (pair,) = simulated_pairs([abdomen], per_case=1, seed=0)
    assert np.isnan(named(pair, "ap")["lung_top_left"]).all()
    assert np.isfinite(named(pair, "lateral")["diaphragm_end_posterior"]).all()
    assert np.isfinite(pair.boxes["lung_left"].min[2]) and np.isnan(pair.boxes["lung_left"].max[2])


def test_a_phantom_has_no_organs():
    for view in phantom_pair(np.random.default_rng(0)).views.values():
        assert np.isnan(view.landmarks).all() and not view.extents
        assert view.shadows and not any(shadow.any() for shadow in view.shadows.values())


def test_an_extreme_on_a_flat_edge_ignores_a_small_bump():
    thickness = np.zeros((60, 100))
    thickness[20:, 20:81] = 50
    thickness[19, 22] = 50
    top = Silhouette(thickness, np.arange(100.0), -np.arange(60.0), 25).extreme((0, 1))
    assert top[0] == pytest.approx(50, abs=2)  # the highest pixel is at 22
    assert top[1] == pytest.approx(-18.5)
