import numpy as np
import pytest
import SimpleITK
from support.results import BOXES, GRIDS, made_result, voxel_centres

from organloc import export_result
from organloc.core.structures import structure
from organloc.export.drawing import BACKGROUND, GAP, LINE_HEIGHT
from organloc.export.picture import AXIAL, CORONAL, LONGEST_SIDE, SAGITTAL, draw_view


def bounds(mask):
    """Left, top, right and bottom."""
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize(
    ("view", "corner"),
    [(CORONAL, "top left"), (SAGITTAL, "top right"), (AXIAL, "bottom left")],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_patients_right_back_shoulder_is_where_radiologists_expect_it(view, corner):
    result = made_result(boxes={})
    x, y, z = np.moveaxis(voxel_centres(result.working_image.grid), -1, 0)
    result.working_image.values[(x < 0) & (y > 0) & (z > 0)] = 1000
    bright = np.asarray(draw_view(result, view, (-20, 20, 20)[view.depth], 1.0))[..., 0] > 128
    row, column = np.argwhere(bright).mean(axis=0) / bright.shape
    assert f"{'top' if row < 0.5 else 'bottom'} {'left' if column < 0.5 else 'right'}" == corner
    assert bright.mean() == pytest.approx(0.25, abs=0.02)


def test_a_box_and_its_map_are_drawn_true_to_scale(tmp_path):
    box, scan = BOXES["liver"], GRIDS["axial"].box
    (path,) = export_result(made_result(boxes={"liver": box}), tmp_path, "picture")
    pixels = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))
    scale = LONGEST_SIDE / scan.size.max()
    width, height = np.round(scan.size[[0, 2]] * scale).astype(int)
    coronal = pixels[GAP + LINE_HEIGHT :, GAP:][:height, :width].astype(int)
    assert not (coronal == BACKGROUND).all(axis=-1)[[0, -1], [0, -1]].any()

    left, right = box.walls[:, 0] - scan.min[0]
    bottom, top = scan.max[2] - box.walls[:, 2]
    outline = (coronal == structure("liver").rgb).all(axis=-1)
    np.testing.assert_allclose(bounds(outline), scale * np.array([left, top, right, bottom]), atol=1)
    tint = (coronal[..., 0] - coronal[..., 2] > 34) & ~outline  # half of the full tint
    np.testing.assert_allclose(bounds(tint), bounds(outline), atol=scale)


def test_a_scan_with_no_organs_still_gets_a_picture(tmp_path):
    (path,) = export_result(made_result(boxes={}), tmp_path, "picture")
    assert SimpleITK.ReadImage(path).GetSize()[0] > 2 * LONGEST_SIDE
