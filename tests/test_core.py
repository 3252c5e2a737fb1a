import json

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from organloc import InputError
from organloc.core.files import written_whole
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import group, match_name
from organloc.models import BUNDLED, StoredModel, read_model
from organloc.threads import serial_blas

ORGANS = group("default")


@pytest.mark.parametrize(
    "text", ["kidney_left", "Left Kidney", "KIDNEY-LEFT", " left  kidney ", "Kidney (L)"]
)
def test_names_are_accepted_however_they_are_typed(text):
    assert match_name(text, ORGANS) == "kidney_left"


def test_a_near_miss_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean spleen"):
        match_name("splen", ORGANS)


def test_iou_of_half_overlapping_boxes():
    assert Box((0, 0, 0), (2, 1, 1)).iou(Box((1, 0, 0), (3, 1, 1))) == pytest.approx(1 / 3)


@pytest.mark.parametrize("shape", [(5, 6, 7), (31, 17, 40)])
def test_resampling_keeps_a_ramp_in_place(shape):
    raster = Raster(np.zeros((20, 20, 20)), Box((0, 10, -30), (40, 70, 50)))
    raster.values[:] = raster.centres(0)[:, None, None] + 2 * raster.centres(1)[:, None] - raster.centres(2)
    part = raster.resampled(Box((8, 21, -15), (31, 60, 33)), shape)
    expected = part.centres(0)[:, None, None] + 2 * part.centres(1)[:, None] - part.centres(2)
    np.testing.assert_allclose(part.values, expected, atol=0.5)


def test_resampling_fills_what_lies_outside():
    part = Raster(np.ones((4, 4, 4)), Box((0, 0, 0), (4, 4, 4))).resampled(
        Box((2, 0, 0), (6, 4, 4)), (4, 1, 1), fill=-9
    )
    assert part.values.ravel().tolist() == [1, 1, -9, -9]


def test_a_failed_write_harms_nothing(tmp_path):
    target = tmp_path / "kept.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), written_whole(target) as partial:
        partial.write_text("new")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.txt", "old")]


def test_a_model_file_round_trips(tmp_path):
    StoredModel("ct", "forest", {"organs": ["å"]}, {"a": np.arange(3)}).save(tmp_path / "model")
    stored = read_model(tmp_path / "model", task="ct")
    assert (stored.method, stored.metadata, stored.arrays["a"].tolist()) == (
        "forest",
        {"organs": ["å"]},
        [0, 1, 2],
    )


def test_wrong_model_files_are_refused_by_cause(tmp_path):
    (tmp_path / "text.npz").write_text("hello")
    header = json.dumps({"format": 99, "task": "ct", "method": "forest"}).encode()
    np.savez(tmp_path / "later.npz", header=np.frombuffer(header, np.uint8))
    StoredModel("scout", "aam", {}, {}).save(tmp_path / "scout.npz")
    causes = {
        "text": "not an organloc model",
        "later": "later release",
        "scout": "scout model",
        "none": "Cannot read",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_model(tmp_path / f"{name}.npz", task="ct")


def test_the_bundled_weights_keep_to_their_budget():
    assert sum(file.stat().st_size for file in BUNDLED.glob("*.npz")) < 40e6


def test_blas_threads_are_restored_when_the_last_block_ends():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2):
        before, first, second = blas_threads(), serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
