"""Choosing the windows that each landmark's two cascades learn from."""

from collections.abc import Sequence

import numpy as np

from organloc.scout.appearance import Appearance
from organloc.scout.detectors.cascade import Cascade
from organloc.scout.detectors.haar import IntegralImages
from organloc.scout.detectors.search import FINE_RADIUS, Detector, coarsened, disc, to_coarse
from organloc.threads import thread_map
from organloc.training.scout.detectors.boosting import train_cascade

POSITIVES = 2500
JITTER = 0.6  # pixels, at most, by which a positive window is moved before it is rounded

COARSE_NEGATIVES = 600_000  # windows, from anywhere
COARSE_MISS = 4.0  # coarse pixels from the landmark, from which a window is a negative
COARSE_FALSE_POSITIVES = 2e-3
FINE_MISS = 3.0  # fine pixels
FINE_FALSE_POSITIVES = 0.05


def train_detectors(appearances: Sequence[Appearance], landmarks: np.ndarray, *, seed: int) -> list[Detector]:
    """A detector for each of one view's ``landmarks`` (images, landmarks, 2), which are NaN where unknown."""
    pixels = np.array([each.pixel_of(marks) for each, marks in zip(appearances, landmarks, strict=True)])
    fine = IntegralImages([each.bands for each in appearances])
    coarse = IntegralImages([coarsened(each.bands) for each in appearances])

    random = np.random.default_rng(seed)
    image = random.integers(len(appearances), size=COARSE_NEGATIVES)
    anywhere = random.integers(coarse.shapes[image, ::-1])
    pool, first = np.unique(coarse.windows(image, anywhere), return_index=True)  # in memory's order
    image, anywhere = image[first], anywhere[first].astype(np.float32)
    ring = disc(FINE_RADIUS + FINE_MISS)
    ring = ring[np.hypot(*ring.T) >= FINE_MISS]

    def train(index: int) -> Detector:
        random = np.random.default_rng([seed, index])
        marks = pixels[:, index]
        # An image where this landmark is unknown may still show it, unless it shows no landmark at all.
        hidden = np.isnan(marks[:, 0]) & np.isfinite(pixels).any(axis=(1, 2))
        near = np.hypot(*(anywhere - to_coarse(marks).astype(np.float32)[image]).T) < COARSE_MISS
        wide = _cascade(
            coarse, to_coarse(marks), pool[~(near | hidden[image])], COARSE_FALSE_POSITIVES, random
        )
        known = np.flatnonzero(np.isfinite(marks[:, 0]))
        around = _windows(fine, known[:, None], marks[known, None] + ring)
        return Detector(wide, _cascade(fine, marks, around, FINE_FALSE_POSITIVES, random))

    return thread_map(train, range(landmarks.shape[1]))


def _cascade(
    images: IntegralImages,
    marks: np.ndarray,
    negatives: np.ndarray,
    false_positives: float,
    random: np.random.Generator,
) -> Cascade:
    shown = np.flatnonzero(images.holds(np.arange(len(marks)), marks))
    image = np.resize(random.permutation(shown), POSITIVES)
    positives = np.unique(
        _windows(images, image, marks[image] + random.uniform(-JITTER, JITTER, (POSITIVES, 2)))
    )
    return train_cascade(images, positives, negatives, false_positives=false_positives, random=random)


def _windows(images: IntegralImages, image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The windows nearest to ``pixels``, without those that fall outside their image."""
    whole = np.round(pixels).astype(int)
    return images.windows(image, whole)[images.holds(image, whole)]
