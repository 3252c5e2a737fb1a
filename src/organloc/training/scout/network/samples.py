"""Labelled pairs as arrays of one size, and a supply of new ones from all spare cores. Needs no torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from itertools import count

import numpy as np
from PIL import Image, ImageDraw
from threadpoolctl import threadpool_limits

from organloc.core.scout import ACROSS_AXIS, View
from organloc.scout.boxes import imaged_extent
from organloc.scout.consensus import LANDMARK_COUNT, VIEW_INDICES
from organloc.scout.landmarks import NAMES, OUTLINES, SCOUT_ORGANS
from organloc.scout.network.canvas import ORGANS, PIXEL, Canvas
from organloc.training.scout.pair import LabelledPair, LabelledView
from organloc.training.scout.simulated import phantom_pair, torso_pair
from organloc.training.scout.simulation.body import Body
from organloc.training.scout.simulation.torso import complete_torso

Samples = dict[str, np.ndarray]  # each array starts with the axes (pair, view)

SHAPE = (272, 192)  # pixels
FAR_AWAY = 1e4  # pixels: stands for a position that is known only to be outside the image
PAIRS_PER_TORSO = 4
PHANTOM_SHARE, PARTIAL_SHARE = 0.05, 0.22
# How often a scan is drawn: the pristine chests look most like real scouts.
PRISTINE_WEIGHT, PARTIAL_WEIGHT = 2.0, 0.4


def as_samples(pairs: Sequence[LabelledPair], *, outline_organs: bool = False) -> Samples:
    """``outline_organs`` makes up for missing masks with the polygons of the landmarks."""
    start = (len(pairs), len(ACROSS_AXIS))
    samples: Samples = {
        "image": np.full((*start, *SHAPE), np.nan, np.float16),
        "shadows": np.zeros((*start, *SHAPE), np.uint8),  # a bit for each organ
        "labelled": np.zeros((*start, len(ORGANS)), bool),  # whether its shadow is known
        "extents": np.full((*start, len(ORGANS), 2, 2), np.nan, np.float32),  # as (column, row)
        "landmarks": np.full((*start, len(NAMES["ap"]), 2), np.nan, np.float32),
        "shape": np.full((len(pairs), LANDMARK_COUNT, 2), np.nan, np.float32),  # all landmarks, in mm
    }
    for index, pair in enumerate(pairs):
        top = _top(pair)
        for view, labelled in pair.views.items():
            if outline_organs and not labelled.shadows:
                labelled = _outlined(view, labelled)
            middle = imaged_extent(labelled.scout)[:, 0].mean()
            canvas = Canvas((middle - SHAPE[1] * PIXEL / 2, top), SHAPE)
            _fill({key: array[index, ACROSS_AXIS[view]] for key, array in samples.items()}, labelled, canvas)
            samples["shape"][index, VIEW_INDICES[view]] = labelled.landmarks
    return samples


def _top(pair: LabelledPair) -> float:
    """The top of the scouts or, for very long ones, a height that keeps the landmarks on the canvas."""
    top = max(imaged_extent(view.scout)[1, 1] for view in pair.views.values())
    heights = np.concatenate([view.landmarks[:, 1] for view in pair.views.values()])
    lowest = np.nanmin(heights, initial=np.inf)
    return min(top, lowest + (SHAPE[0] - 20) * PIXEL) if not pair.simulated else top


def _fill(sample: Samples, view: LabelledView, canvas: Canvas) -> None:
    sample["image"][:] = canvas.image_of(view.scout)
    sample["landmarks"][: len(view.landmarks)] = canvas.pixel_of(view.landmarks)
    for index, organ in enumerate(ORGANS):
        if organ in view.shadows:
            shadow = view.shadows[organ]
            sample["labelled"][index] = True
            sample["shadows"] |= (canvas.resampled(shadow, view.scout) > 0.5).astype(np.uint8) << index
            extent = canvas.pixel_of(view.extents.get(organ, np.full((2, 2), np.nan)))
            for end, row, outward in ((0, -1, FAR_AWAY), (1, 0, -FAR_AWAY)):
                if np.isnan(extent[end, 1]) and shadow[row].any():
                    extent[end, 1] = outward
            sample["extents"][index] = extent
    if view.shadows and not any(view.shadows[organ].any() for organ in SCOUT_ORGANS):
        np.nan_to_num(sample["landmarks"][: len(view.landmarks)], copy=False, nan=FAR_AWAY)


def _outlined(view: View, marked: LabelledView) -> LabelledView:
    shadows, extents = {}, {}
    for organ, numbers in OUTLINES[view].items():
        corners = marked.landmarks[np.subtract(numbers, 1)]
        if np.isnan(corners).any():
            return marked
        mask = Image.new("1", marked.scout.values.shape[::-1])
        ImageDraw.Draw(mask).polygon(marked.scout.pixel_of(corners).ravel().tolist(), 1)
        shadows[organ], extents[organ] = np.asarray(mask), np.array([corners.min(0), corners.max(0)])
    return LabelledView(marked.scout, marked.landmarks, shadows, extents)


def simulated_samples(bodies: Sequence[Body], seed: Sequence[int]) -> Samples:
    """A few pairs of one random body."""
    rng = np.random.default_rng(seed)
    if seed[-1] and rng.random() < PHANTOM_SHARE:
        return as_samples([phantom_pair(rng) for _ in range(PAIRS_PER_TORSO)])
    weights = np.array(
        [PARTIAL_WEIGHT if body.lung_cuts else PRISTINE_WEIGHT if body.pristine else 1 for body in bodies]
    )
    torso = complete_torso(bodies[rng.choice(len(bodies), p=weights / weights.sum())], bodies, rng)
    return as_samples([torso_pair(torso, rng, partial_share=PARTIAL_SHARE) for _ in range(PAIRS_PER_TORSO)])


_worker_bodies: list[Body] = []


def _start_worker(bodies: Sequence[Body]) -> None:
    threadpool_limits(1)
    _worker_bodies[:] = bodies


def _simulate_in_worker(seed: Sequence[int]) -> Samples:
    return simulated_samples(_worker_bodies, seed)


@contextmanager
def supply(bodies: Sequence[Body], *, workers: int, seed: int) -> Iterator[Iterator[list[Samples]]]:
    """Yield an endless iterator. Each step gives, without waiting, what was simulated since the last."""
    first = simulated_samples(bodies, (seed, 0))  # compiles the kernels once, for all workers
    executor = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(bodies,))
    numbers = count(1)
    pending = {executor.submit(_simulate_in_worker, (seed, next(numbers))) for _ in range(8 * workers)}

    def deliveries(pending: set) -> Iterator[list[Samples]]:
        yield [first]
        while True:
            done, pending = wait(pending, timeout=0)
            pending |= {executor.submit(_simulate_in_worker, (seed, next(numbers))) for _ in done}
            yield [future.result() for future in done]

    try:
        yield deliveries(pending)
    finally:
        executor.shutdown(cancel_futures=True)
