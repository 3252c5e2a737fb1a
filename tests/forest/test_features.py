import numpy as np
import pytest
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.forest.features import probe
from organloc.ct.forest.tissue import smoothed, tissue_image


def raster(values, spacing=3.0):
    return Raster(values, Box.from_walls([np.zeros(3), np.multiply(values.shape, spacing)]))


def test_patch_means_equal_plain_means_with_the_edge_repeated():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, (9, 11, 13), dtype=np.uint8)
    cells = rng.integers(0, values.shape, (20, 3))
    starts = rng.integers(-8, 5, (30, 3))
    stops = starts + rng.integers(1, 6, (30, 3))
    patches = (np.stack([starts, stops], axis=1) - 0.5) * 3

    table = probe(raster(values), (cells + 0.3) * 3, patches, 3.0).table()

    padded = np.pad(values, 10, mode="edge")
    expected = [
        [
            padded[tuple(map(slice, cell + start, cell + stop))].mean()
            for start, stop in zip(starts, stops, strict=True)
        ]
        for cell in cells + 10
    ]
    np.testing.assert_allclose(table, expected, atol=0.501)


def test_patches_are_in_millimetres_whatever_the_slices():
    thick = np.random.default_rng(0).integers(0, 256, (10, 10, 6), dtype=np.uint8)
    points, patches = np.array([[14.0, 14, 20]]), np.array([[[-6.0, -3, -11], [3, 9, 7]]])
    from_thick = probe(raster(thick, (3, 3, 6)), points, patches, 3.0).table()
    assert from_thick == probe(raster(thick.repeat(2, axis=2)), points, patches, 3.0).table()


def test_patch_means_survive_sums_past_32_bits():
    white = raster(np.full((2, 2, 2), 255, np.uint8), 330.0)
    points, patches = np.array([[1.0, 1, 1], [659, 659, 659]]), np.array([[[-5.0] * 3, [5.0] * 3]])
    probes = probe(white, points, patches, 3.0)
    assert probes.sums.min() < 0
    assert (probes.table() == 255).all()


def test_smoothing_is_a_three_tap_gaussian():
    values = np.random.default_rng(0).integers(0, 256, (7, 8, 9), dtype=np.uint8)
    expected = values.astype(float)
    for axis, side in enumerate((2 / 9, 2 / 9, 2 / 25)):
        expected = ndimage.correlate1d(expected, [side, 1 - 2 * side, side], axis, mode="nearest")
    np.testing.assert_allclose(smoothed(raster(values, (3, 3, 5))).values, expected, atol=0.51)


@pytest.mark.parametrize("window", [(-175, 250), (-160, 240), (-125, 275)])
def test_a_soft_tissue_window_changes_no_grey_level(window):
    hu = np.random.default_rng(0).choice([-1000, -850, -100, 10, 60, 140, 900], (8, 8, 8)).astype(np.int16)
    np.testing.assert_array_equal(
        tissue_image(raster(hu.clip(*window))).values, tissue_image(raster(hu)).values
    )
