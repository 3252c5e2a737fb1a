"""Labelled pairs as arrays of one size, and a supply of new ones from all spare cores. Needs no torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from itertools import count

import numpy as np
from PIL import Image, ImageDraw
from threadpoolctl import threadpool_limits

from organloc.core.scout import ACROSS_AXIS, View
from organloc.core.structures import VERTEBRA_NAMES
from organloc.scout.boxes import imaged_extent
from organloc.scout.consensus import LANDMARK_COUNT, VIEW_INDICES
from organloc.scout.landmarks import NAMES, OUTLINES, SCOUT_ORGANS
from organloc.scout.network.canvas import ORGANS, PIXEL, Canvas
from organloc.training.scout.pair import LabelledPair, LabelledView
from organloc.training.scout.simulated import phantom_pair, torso_pair
from organloc.training.scout.simulation.body import Body
from organloc.training.scout.simulation.parts import Part
from organloc.training.scout.simulation.torso import bare_torso, complete_torso

Samples = dict[str, np.ndarray]  # each array starts with the axes (pair, view)

SHAPE = (272, 192)  # pixels
FAR_AWAY = 1e4  # pixels: stands for a position that is known only to be outside the image
PAIRS_PER_TORSO = 4
PHANTOM_SHARE, PARTIAL_SHARE, BARE_SHARE = 0.05, 0.35, 0.12
# How often a scan is drawn: the pristine chests look most like real scouts.
PRISTINE_WEIGHT, PARTIAL_WEIGHT, HIPS_WEIGHT = 2.5, 0.5, 2.0


def as_samples(pairs: Sequence[LabelledPair], *, outline_organs: bool = False) -> Samples:
    """``outline_organs`` makes up for missing masks with the polygons of the landmarks."""
    start = (len(pairs), len(ACROSS_AXIS))
    samples: Samples = {
        "image": np.full((*start, *SHAPE), np.nan, np.float16),
        "shadows": np.zeros((*start, *SHAPE), np.int16),  # a bit for each organ
        "labelled": np.zeros((*start, len(ORGANS)), bool),  # whether its shadow is known
        "extents": np.full((*start, len(ORGANS), 2, 2), np.nan, np.float32),  # as (column, row)
        "landmarks": np.full((*start, len(NAMES["ap"]), 2), np.nan, np.float32),
        "spine": np.full((*start, SHAPE[0], 4), np.nan, np.float32),  # see ``_spine_by_row``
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
    lowest = np.fmin.reduce(heights, initial=np.inf)
    return min(top, lowest + (SHAPE[0] - 20) * PIXEL) if not pair.simulated else top


def _fill(sample: Samples, view: LabelledView, canvas: Canvas) -> None:
    sample["image"][:] = canvas.image_of(view.scout)
    sample["landmarks"][: len(view.landmarks)] = canvas.pixel_of(view.landmarks)
    for index, organ in enumerate(ORGANS):
        if organ in view.shadows:
            shadow = view.shadows[organ]
            sample["labelled"][index] = True
            if not shadow.any():
                continue
            sample["shadows"] |= (canvas.resampled(shadow, view.scout) > 0.5).astype(np.int16) << index
            extent = canvas.pixel_of(view.extents.get(organ, np.full((2, 2), np.nan)))
            for end, row, outward in ((0, -1, FAR_AWAY), (1, 0, -FAR_AWAY)):
                if np.isnan(extent[end, 1]) and shadow[row].any():
                    extent[end, 1] = outward
            sample["extents"][index] = extent
    sample["spine"][:] = _spine_by_row(view, canvas)
    if view.shadows and not any(view.shadows[organ].any() for organ in SCOUT_ORGANS if organ in view.shadows):
        np.nan_to_num(sample["landmarks"][: len(view.landmarks)], copy=False, nan=FAR_AWAY)


def _spine_by_row(view: LabelledView, canvas: Canvas) -> np.ndarray:
    """(rows, 4): the spine's first and last column, and the two counts that ``find_vertebrae`` reads.

    All are NaN where the spine is unknown. Where there is none, the columns are far away.
    """
    spine, rows = np.full((SHAPE[0], 4), np.nan), np.arange(SHAPE[0])
    numbers = np.flatnonzero([name in view.extents for name in VERTEBRA_NAMES])
    if view.shadows and not view.extents:
        spine[:, :2] = FAR_AWAY
    if len(numbers) < 3:
        return spine
    extents = canvas.pixel_of(np.array([view.extents[VERTEBRA_NAMES[number]] for number in numbers]))
    lower, upper = np.maximum.accumulate(extents[:, :, 1]).T
    known = (rows >= upper[0]) & (rows <= lower[-1])
    for end, walls in enumerate((lower, upper)):
        spine[known, end] = np.interp(rows[known], (lower + upper) / 2, extents[:, end, 0])
        first, last = (np.ptp(walls[part]) / np.ptp(numbers[part]) * 3 for part in (np.s_[:4], np.s_[-4:]))
        spine[known, 2 + end] = np.interp(
            rows[known],
            [walls[0] - first, *walls, walls[-1] + last],
            [numbers[0] - 3, *numbers, numbers[-1] + 3],
        )
    if numbers[0] == 0:
        spine[rows < upper[0], :2] = FAR_AWAY
    if numbers[-1] == len(VERTEBRA_NAMES) - 1:
        spine[rows > lower[-1], :2] = FAR_AWAY
    return spine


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
        [PARTIAL_WEIGHT if body.lung_cuts else PRISTINE_WEIGHT if body.pristine else 1.0 for body in bodies]
    )
    weights += [HIPS_WEIGHT * (Part.hip_left in body.whole) for body in bodies]
    body = bodies[rng.choice(len(bodies), p=weights / weights.sum())]
    torso = bare_torso(body, rng) if rng.random() < BARE_SHARE else complete_torso(body, bodies, rng)
    return as_samples([torso_pair(torso, rng, partial_share=PARTIAL_SHARE) for _ in range(PAIRS_PER_TORSO)])


_worker_bodies: list[Body] = []


def _start_worker(bodies: Sequence[Body]) -> None:
    threadpool_limits(1)
    _worker_bodies[:] = bodies


def _simulate_in_worker(seed: Sequence[int]) -> Samples:
    return simulated_samples(_worker_bodies, seed)


@contextmanager
def supply(
    bodies: Sequence[Body], *, workers: int, ahead: int, seed: int
) -> Iterator[Iterator[list[Samples]]]:
    """Yield an endless iterator. Each step gives, without waiting, what was simulated since the last.

    Each worker runs at most ``ahead`` bodies ahead of the steps.
    """
    first = simulated_samples(bodies, (seed, 0))  # compiles the kernels once, for all workers
    executor = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(bodies,))
    numbers = count(1)
    pending = {executor.submit(_simulate_in_worker, (seed, next(numbers))) for _ in range(ahead * workers)}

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
