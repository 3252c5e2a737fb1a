import numpy as np
from scipy import ndimage
from support.toy_scouts import blank_scout, told, told_model

from organloc.export import scout_picture
from organloc.export.scout_picture import draw_scouts
from organloc.scout.localizer import analyse


def bright_squares(picture):
    """The (rows, columns) of each large white patch, from left to right."""
    patches, _ = ndimage.label(
        ndimage.binary_opening(np.asarray(picture).min(axis=-1) > 110, np.ones((25, 25)))
    )
    return sorted(ndimage.find_objects(patches), key=lambda block: block[1].start)


def test_views_are_true_to_scale_and_level_whatever_their_pixels_and_ranges():
    scouts = {
        "lateral": blank_scout("lateral", z=(-250, 130)),
        "ap": blank_scout("ap", values=np.zeros((300, 800), np.float32), spacing=(0.5, 1.0)),
    }
    for scout in scouts.values():
        positions = scout.position_of(np.indices(scout.values.shape)[::-1].transpose(1, 2, 0))
        scout.values[(np.abs(positions - (-90, 40)) < 30).all(axis=-1)] = 1
    (ap_rows, ap_columns), (lateral_rows, _) = bright_squares(draw_scouts(analyse(told_model({}), scouts)))
    sides = [part.stop - part.start for part in (ap_rows, ap_columns, lateral_rows)]
    np.testing.assert_allclose(sides, 60 / scout_picture.PIXEL, atol=4)
    assert abs(ap_rows.start - lateral_rows.start) <= 3
    assert ap_columns.stop < 200 / scout_picture.PIXEL  # the patient's right is on the left


def test_found_and_inferred_landmarks_look_different_and_plans_are_drawn():
    def pixels_of(colour, *, detected):
        estimate = told("ap", {"heart": [(-50, -60), (80, 20)]})
        estimate.detected[:] = detected
        picture = np.asarray(draw_scouts(analyse(told_model({"ap": estimate}), {"ap": blank_scout("ap")})))
        return (picture[:520] == colour).all(axis=-1).sum()

    assert pixels_of(scout_picture.FOUND, detected=True) > 300
    assert pixels_of(scout_picture.FOUND, detected=False) == 0
    assert pixels_of(scout_picture.INFERRED, detected=False) > 100
    assert pixels_of(scout_picture.PLAN_COLOURS[0], detected=True) > 100


def test_views_far_apart_in_z_make_a_picture_of_ordinary_size():
    scouts = {"ap": blank_scout("ap"), "lateral": blank_scout("lateral", z=(5000, 5400))}
    assert 500 < draw_scouts(analyse(told_model({}), scouts)).height < 700
