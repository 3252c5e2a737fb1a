"""Haar features on integral images.

A feature is the mean of one rectangle of one band less the mean of another, and is stored as nine small
integers: the band, then top, left, bottom and right of each rectangle, in pixels from the window's centre.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from organloc.core.compiled import kernel

REACH = 16  # pixels from a window's centre to its edge
TAPS = 8  # the corners of two rectangles


class IntegralImages:
    """The integral images of several (row, column, band) images, in one flat table.

    All rows have one length, so a window is one index, and a feature is the same eight offsets from it in
    every image. Each image is framed with zeros, so a window may be centred on any of its pixels.
    """

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self.shapes = np.array([image.shape[:2] for image in images])
        framed = self.shapes + 2 * REACH + 1
        self._first_rows = np.cumsum(framed[:, 0]) - framed[:, 0]
        self._width, self._bands = int(framed[:, 1].max()), images[0].shape[2]
        table = np.zeros((framed[:, 0].sum(), self._width, self._bands), np.float32)
        for image, first, (rows, columns) in zip(images, self._first_rows, self.shapes, strict=True):
            block = table[first + REACH + 1 : first + rows + 2 * REACH + 1, REACH + 1 :]
            block[:rows, :columns] = image
            np.cumsum(block, axis=0, out=block)
            np.cumsum(block, axis=1, out=block)
        self.table = table.ravel()

    def windows(self, image: Any, pixels: np.ndarray) -> np.ndarray:
        """The windows centred on whole ``pixels`` (..., 2), as (column, row), of the images so numbered."""
        rows = self._first_rows[image] + pixels[..., 1] + REACH
        return (rows * self._width + pixels[..., 0] + REACH) * self._bands

    def holds(self, image: Any, pixels: np.ndarray) -> np.ndarray:
        return ((pixels >= 0) & (pixels < self.shapes[image][..., ::-1])).all(axis=-1)

    def taps(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offsets (n, 8) from a window at which to read the table, and the weights (n, 8) of a sum."""
        top, left, bottom, right = features[:, 1:].reshape(-1, 2, 4).astype(np.int64).transpose(2, 0, 1)
        rows, columns = np.stack([top, top, bottom, bottom], -1), np.stack([left, right, left, right], -1)
        offsets = (rows * self._width + columns) * self._bands + features[:, :1, None]
        weights = (np.array([1, -1]) / np.maximum((bottom - top) * (right - left), 1))[..., None] * [
            1,
            -1,
            -1,
            1,
        ]
        return offsets.reshape(-1, TAPS), weights.reshape(-1, TAPS).astype(np.float32)

    def responses(self, windows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The value of each feature in each window: (windows, features)."""
        return _responses(self.table, windows, *self.taps(features))


@kernel(inline="always", fastmath=True)
def response(table: np.ndarray, window: int, offsets: np.ndarray, weights: np.ndarray, feature: int) -> Any:
    total = np.float32(0)
    for tap in range(TAPS):
        # Unsigned, which spares the check for an index from the end.
        total += weights[feature, tap] * table[np.uint64(window + offsets[feature, tap])]
    return total


@kernel(fastmath=True)
def _responses(
    table: np.ndarray, windows: np.ndarray, offsets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    values = np.empty((len(windows), len(offsets)), np.float32)
    for index, window in enumerate(windows):
        for feature in range(len(offsets)):
            values[index, feature] = response(table, window, offsets, weights, feature)
    return values
