"""Telling from a sample of voxels whether they are Hounsfield units."""

import numpy as np

from organloc.core.errors import InputError

USE_THE_ORIGINAL = "organloc needs a CT in Hounsfield units: give it the scan as it was before."
FEWEST_HU_SPANNED = 60  # any window is wider; z-scores and 0 to 1 are narrower
MOST_LABELS = 32


class NotCtError(InputError):
    """The voxels are not Hounsfield units."""


class LabelMapError(NotCtError):
    """The voxels are labels."""


def hu_shift(sample: np.ndarray, name: str) -> int:
    """What has been added to the HU in ``sample``: 0, 1000 or 1024. Refuses values of any other kind.

    ``sample`` is one-dimensional, and mostly holds voxels that lie near one another side by side.
    """
    sample = sample[np.isfinite(sample)].astype(np.float32)
    if not len(sample):
        raise NotCtError(f"{name} holds no numbers, only NaN.")
    ordered = np.sort(sample)

    def share(low: float, high: float = np.inf) -> float:
        """Of the values from ``low`` up to, but not at, ``high``."""
        first, last = np.searchsorted(ordered, np.array([low, high], np.float32))
        return float(last - first) / len(ordered)

    # Shifted soft tissue makes a narrow peak where true HU have only a thin spread of bone.
    lowest, highest = float(ordered[0]), float(ordered[-1])
    tissue, bone = share(850, 1200), max(500, lowest + 1)  # a window piles values up at its floor
    if tissue > max(0.005, 0.6 * share(bone), 2.5 * share(bone, 800), 10 * share(-900, -100)):
        # Air peaks at 0 or at 24.
        return 1000 if share(1, 13) > share(19, 31) or share(-24, 1) > 0 == share(1, 31) else 1024
    if _is_label_map(sample, ordered):
        raise LabelMapError(f"{name} is a label map, not a CT: it holds only flat regions of a few values.")
    has_fat_or_air = share(-np.inf, -10) > 0.02 and (lowest < -100 or highest - lowest > FEWEST_HU_SPANNED)
    is_all_tissue = share(10, 400) > 0.95 and share(10, 130) > 0.4  # a crop inside an organ
    is_window_from_zero = lowest == 0 and highest in range(100, 501, 10) and share(highest) > 0.001
    if share(4000) < 0.05 and (has_fat_or_air or is_all_tissue or is_window_from_zero):
        return 0
    raise NotCtError(_cause(name, lowest, highest, float(ordered[int(0.999 * len(ordered))])))


def _is_label_map(sample: np.ndarray, ordered: np.ndarray) -> bool:
    distinct = np.count_nonzero(np.diff(ordered)) + 1
    if ordered[0] != 0 or (ordered != np.rint(ordered)).any():
        return False
    inside = (sample[1:] > 0) & (sample[1:] < ordered[-1])
    return bool(distinct <= MOST_LABELS or (sample[1:] == sample[:-1])[inside].mean() > 0.5)


def _cause(name: str, lowest: float, highest: float, top: float) -> str:
    values = f"{name} has values from {lowest:.4g} to {highest:.4g}"
    if lowest >= -0.1 and highest <= 1.1:
        return f"{values}: it has been scaled to 0..1. {USE_THE_ORIGINAL}"
    if lowest < -0.1 and top < FEWEST_HU_SPANNED:
        return f"{values}: it has been normalised (z-scored, or to -1..1). {USE_THE_ORIGINAL}"
    if lowest >= 0 and highest <= 255 and (highest == 255 or float(top).is_integer()):
        return f"{values}: it has been scaled to 0..255. {USE_THE_ORIGINAL}"
    return (
        f"{values}, without the air, fat and soft tissue of a CT in Hounsfield units. It may be MR, PET or "
        "a map derived from CT."
    )
