"""Going through a volume a few slices at a time, whether it is in memory or in files."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Protocol

import numpy as np

from organloc.threads import thread_count, thread_map

SLAB_VOXELS = 2**20  # enough to outweigh Python's overhead, and still in the processor's cache
INT16 = np.iinfo(np.int16)

Batches = Sequence[np.ndarray]  # of slice numbers, which never fall
Jobs = Generator[Callable[[], np.ndarray], None, None]


class Slabs(Protocol):
    @property
    def axes(self) -> tuple[int, ...]:
        """The volume's axes in the order of a slab's. Slices are stacked along the first."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the slabs, except that int16 gives way to float32 for values that it cannot hold."""

    def jobs(self, batches: Batches) -> Jobs:
        """Yield for each batch a function that returns its slab.

        What has to be done in order, such as gunzipping, is done before yielding. The functions may
        then run on any thread.
        """


@dataclass(frozen=True, eq=False)
class ArraySlabs:
    voxels: np.ndarray
    axes: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.voxels.dtype

    def jobs(self, batches: Batches) -> Jobs:
        return (partial(_take_slices, self.voxels.transpose(self.axes), batch) for batch in batches)


def _take_slices(stack: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """``stack[batch]``, as a view where the slices are neighbours."""
    return stack[batch[0] : batch[-1] + 1] if (np.diff(batch) == 1).all() else stack[batch]


def slices_per_slab(slabs: Slabs, shape: Sequence[int]) -> int:
    return max(1, SLAB_VOXELS // math.prod(shape[axis] for axis in slabs.axes[1:]))


def for_each_slab(use: Callable[[int, np.ndarray], None], slabs: Slabs, batches: Batches) -> None:
    """Call ``use(number of the batch, slab)`` on all threads. Each holds one slab at a time."""
    # Once glibc has seen a block this large freed, it reuses the slabs' memory instead of handing it back
    # to the system after each one. In a new process, those page faults would treble the time.
    np.empty(24 * SLAB_VOXELS, np.uint8)
    lock = Lock()
    with closing(slabs.jobs(batches)) as jobs:
        numbered = enumerate(jobs)

        def work(_: int) -> None:
            try:
                while True:
                    with lock:
                        number, job = next(numbered, (0, None))
                    if job is None:
                        return
                    use(number, job())
            finally:  # after an error, the other threads stop too
                with lock:
                    jobs.close()

        thread_map(work, range(min(thread_count(), len(batches))))


def gather(
    slabs: Slabs,
    shape: Sequence[int],
    block: Sequence[slice] = (slice(None),) * 3,
    dtype: np.dtype | None = None,
) -> np.ndarray:
    """Read ``block`` of a volume of ``shape`` into one array, indexed (i, j, k)."""
    stacked, rows, columns = (np.arange(shape[axis])[block[axis]] for axis in slabs.axes)
    stack = np.empty((len(stacked), len(rows), len(columns)), dtype or slabs.dtype)
    step = slices_per_slab(slabs, shape)

    def store(number: int, slab: np.ndarray) -> None:
        if not np.can_cast(slab.dtype, stack.dtype):
            raise OverflowError
        stack[number * step : (number + 1) * step] = slab[:, block[slabs.axes[1]], block[slabs.axes[2]]]

    try:
        for_each_slab(store, slabs, np.split(stacked, range(step, len(stack), step)))
    except OverflowError:
        if dtype is not None:
            raise
        return gather(slabs, shape, block, np.dtype(np.float32))
    return stack.transpose(np.argsort(slabs.axes))


def rescaled_type(stored: np.dtype, slope: float, intercept: float) -> np.dtype:
    whole = stored.kind in "iu" and float(slope).is_integer() and float(intercept).is_integer()
    return np.dtype(
        np.int16 if whole and 0 < slope <= INT16.max and INT16.min <= intercept <= INT16.max else np.float32
    )


def rescale(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Return ``stored * slope + intercept``: int16 where that holds it, else float32.

    May overwrite ``stored``. Values that fall below int16 are padding, and become its lowest.
    """
    if rescaled_type(stored.dtype, slope, intercept) == np.int16:
        slope, intercept = int(slope), int(intercept)
        if int(stored.max()) * slope + intercept <= INT16.max:
            lowest = -((intercept - INT16.min) // slope)
            if lowest > np.iinfo(stored.dtype).min and stored.min() < lowest:
                stored = stored.clip(lowest, np.iinfo(stored.dtype).max)
            # int16 arithmetic wraps round, so only the final value has to fit.
            values = stored.view(np.int16) if stored.itemsize == 2 else stored.astype(np.int16)
            if slope != 1:
                values *= slope
            if intercept:
                values += intercept
            return values
    return stored.astype(np.float32) * np.float32(slope) + np.float32(intercept)
