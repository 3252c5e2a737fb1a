"""Telling from a sample of voxels whether they are Hounsfield units."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.errors import InputError

USE_THE_ORIGINAL = "organloc needs a CT in Hounsfield units: give it the scan as it was before."
FEWEST_HU_SPANNED = 60  # any window is wider; z-scores and 0 to 1 are narrower
NARROWEST_WINDOW = 255  # HU in which an offset can be told
LOWEST_FLOOR = -450  # HU, of the usual windows
BIN, REACH = 4.0, 1600.0  # HU
MOST_LABELS = 32
AIR, LUNG, FAT, MUSCLE = -1000, -700, -100, 45  # HU
# The mean, deviation and share of: air, lung, their edges, fat, its edges, muscle, contrast, and bone.
TISSUES = (
    *((AIR, 15, 0.1), (-860, 80, 0.12), (-500, 300, 0.06), (FAT, 20, 0.2), (-30, 50, 0.1)),
    *((MUSCLE, 20, 0.25), (110, 55, 0.1), (300, 250, 0.06)),
)
STRAY = 1e-5  # the density of values that are none of those
CLEARLY_BETTER, NEARLY_AS_GOOD = 0.25, 0.12  # in the mean log density
HALF_PEAK = 30  # HU to either side of fat or muscle
HALF_SOFT = 130  # HU to either side of water, which hold all soft tissue
FEWEST_SOFT = 0.005  # share of the voxels
NO_OFFSET = 45  # HU by which soft tissue may lie off its place in true HU
USUAL_OFFSETS = (0, 1000, 1024, -1000, -1024, 2000, 2048, -2048, 8192, -8192, 32768, -32768, 33768, 33792)
NEAR_USUAL = 28  # HU
FACTORS = np.append(np.geomspace(0.1, 0.6, 50), np.geomspace(1.4, 30, 80))  # that HU may be multiplied by
LARGEST_ORGAN = 160.0  # mm


class NotCtError(InputError):
    """The voxels are not Hounsfield units."""


class LabelMapError(NotCtError):
    """The voxels are labels."""


class Histogram:
    """Of a sample of voxels. A window piles values up at its floor and its ceiling."""

    def __init__(self, sample: np.ndarray) -> None:
        self.ordered = np.sort(sample)
        self.lowest, self.highest = float(self.ordered[0]), float(self.ordered[-1])

    def share(self, low: ArrayLike, high: ArrayLike = np.inf) -> Any:
        """Of the values from ``low`` up to, but not at, ``high``."""
        first, last = (np.searchsorted(self.ordered, np.asarray(end, np.float32)) for end in (low, high))
        return (last - first) / len(self.ordered)

    def near(self, value: Any, reach: float) -> Any:
        """Like ``share``, without the two piles."""
        low, high = (
            np.maximum(value - reach, self.lowest + 0.5),
            np.minimum(value + reach, self.highest - 0.5),
        )
        return np.maximum(self.share(low, high), 0)

    def quantile(self, share: float) -> float:
        return float(self.ordered[int(share * (len(self.ordered) - 1))])


def hu_offset(sample: np.ndarray, name: str, size: np.ndarray) -> int:
    """What has been added to the HU in ``sample``. Refuses values of any other kind.

    ``sample`` is one-dimensional, and mostly holds voxels that lie near one another side by side. ``size`` is
    that of the scan, in millimetres.
    """
    sample = sample[np.isfinite(sample)].astype(np.float32)
    if not len(sample):
        raise NotCtError(f"{name} holds no numbers, only NaN.")
    values = Histogram(sample)
    if _is_label_map(sample, values.ordered):
        raise LabelMapError(f"{name} is a label map, not a CT: it holds only flat regions of a few values.")
    is_clipped = abs(values.lowest - AIR) < HALF_PEAK and _lacks_soft_tissue(values)
    offset = 0 if is_clipped else _offset(values)
    if not offset and not _is_hu(values, size):
        raise NotCtError(_cause(name, values))
    if (factor := _factor(values, offset if abs(offset) > HALF_SOFT else 0)) != 1:
        raise NotCtError(
            f"{name} has its air and fat about {factor:.2g} times as far from water as Hounsfield units do: "
            f"it has been rescaled, or its rescale slope is wrong. {USE_THE_ORIGINAL}"
        )
    return offset


def _factor(values: Histogram, offset: int) -> float:
    """The one of ``FACTORS`` that finds air and skin, and fits the tissues clearly better than 1; else 1."""
    air = values.share(offset + FACTORS * (AIR - HALF_PEAK), offset + FACTORS * (AIR + HALF_PEAK))
    skin = values.share(offset + FACTORS * LUNG, offset + FACTORS * 3 * FAT)
    # A window's floor passes for shrunken air, but its muscle is where it should be.
    lacks_muscle = values.near(offset + MUSCLE + 10, 20) < values.near(offset + 10, 20) / 2
    soft = values.share(offset - FACTORS * HALF_SOFT, offset + FACTORS * HALF_SOFT)
    has_body = (air > 4 * FEWEST_SOFT) & (skin > FEWEST_SOFT / 2) & (soft > 1.5 * skin)
    factors = np.append(1, FACTORS[has_body & ((FACTORS > LOWEST_FLOOR / AIR) | lacks_muscle)])
    hu = values.ordered[:: len(values.ordered) // 2000 + 1]
    hu = hu[(hu > values.lowest) & (hu < values.highest)] - offset
    densities = np.interp(hu / factors[:, None], _bins(), _log_densities()) - np.log(factors)[:, None]
    fits = densities.sum(axis=1) / max(len(hu), 1)
    return float(factors[fits.argmax()]) if fits.max() - fits[0] > CLEARLY_BETTER else 1.0


def _bins() -> np.ndarray:
    return np.arange(-REACH + BIN, REACH, BIN) + BIN / 2


def _offset(values: Histogram) -> int:
    """The one that best fits the values to ``TISSUES``, if it is clearly better than none and leaves a CT."""
    inner = values.ordered[(values.ordered > values.lowest) & (values.ordered < values.highest)]
    if len(inner) < FEWEST_SOFT * len(values.ordered) or values.highest - values.lowest <= NARROWEST_WINDOW:
        return 0
    bins = np.floor(inner[len(inner) // 2] / BIN) * BIN + np.arange(-REACH, REACH, BIN)
    # The root keeps a sea of air, or a spike of padding, from outvoting the shape of the rest.
    weights = np.sqrt(np.diff(np.searchsorted(inner, np.append(bins, bins[-1] + BIN).astype(np.float32))))
    fits = np.correlate(weights / (weights.sum() or 1), _log_densities(), "same")
    best = float(bins[fits.argmax()])
    if abs(best) < NO_OFFSET or fits.max() - np.interp(0, bins, fits, 0, 0) < CLEARLY_BETTER:
        return 0
    # In a lean crop without air, muscle can pass for fat.
    usual = max(USUAL_OFFSETS, key=lambda usual: np.interp(usual, bins, fits, 0, 0))
    is_close = (
        np.interp(usual, bins, fits, 0, 0) > fits.max() - NEARLY_AS_GOOD and abs(usual - best) > NO_OFFSET / 2
    )
    offset = next(
        (each for each in ([usual, best] if is_close else [best]) if _holds_tissues(values, each)), None
    )
    if offset is None:
        return 0
    by_tissue, air = offset, _air_near(values, offset + AIR)
    offset = by_tissue if air is None else air - AIR
    usual = min(USUAL_OFFSETS, key=lambda usual: abs(usual - offset))
    # Air beside the skin is brighter than free air, and a crop holds no other.
    tolerance = NEAR_USUAL * (2 if abs(usual - by_tissue) <= abs(usual - offset) else 1)
    return usual if abs(usual - offset) <= tolerance else round(offset)


def _holds_tissues(values: Histogram, offset: float) -> bool:
    """Whether soft tissue lies round ``offset`` as it does in a CT."""
    soft = values.near(offset, HALF_SOFT)
    muscle, fat = (values.near(offset + tissue, HALF_PEAK) for tissue in (MUSCLE, FAT))
    beside = max(values.near(offset + side * 3 * HALF_SOFT, HALF_SOFT) for side in (-1, 1))
    has_air = values.share(offset + AIR - 2 * HALF_PEAK, offset + LUNG) > max(FEWEST_SOFT, beside)
    # A window, or a crop from within the body.
    is_window = max(values.share(-np.inf, offset + 3 * FAT), values.share(values.highest)) < 0.15
    has_fat = is_window and fat > soft / 40 and muscle > soft / 8
    is_narrow = max(muscle, fat) > (0.25 if has_air else 0.3) * soft  # MR's tissues are broader
    return bool(soft > max(FEWEST_SOFT, 2.5 * beside) and is_narrow and (has_air or has_fat))


@cache
def _log_densities() -> np.ndarray:
    """How much likelier each bin is in a CT than among stray values. Water is in the middle."""
    hu = _bins()[:, None]
    means, deviations, shares = np.array(TISSUES).T
    return np.log1p(
        (shares / deviations * np.exp(-(((hu - means) / deviations) ** 2) / 2)).sum(axis=1) / STRAY
    )


def _air_near(values: Histogram, expected: float) -> float | None:
    """The value of air, if there is a narrow peak near ``expected``. That of the lungs is broad."""
    places = expected + np.arange(-2 * HALF_PEAK, HALF_PEAK, BIN)
    shares = values.share(places - HALF_PEAK, places + HALF_PEAK)
    peak = places[shares.argmax()]
    if shares.max() < max(FEWEST_SOFT, 2 * values.share(peak + HALF_PEAK, peak + 3 * HALF_PEAK)):
        return None
    air = values.ordered[(values.ordered >= peak - HALF_PEAK) & (values.ordered < peak + HALF_PEAK + 10)]
    noisy = air[air > air[0]]  # scanners clip at -1024, and converters at -1000
    if len(noisy) > len(air) / 5 and np.median(noisy) < max(air[0] + HALF_PEAK, np.median(air) + 10):
        return float(np.median(noisy))
    floors = (float(air[0]), float(air[0]) + 24)  # what lies above the floor is lung
    return min(floors, key=lambda air: (air - AIR not in USUAL_OFFSETS, abs(air - expected)))


def _is_hu(values: Histogram, size: np.ndarray) -> bool:
    lowest, highest = values.lowest, values.highest
    if values.share(4000) >= 0.05 or highest < AIR - HALF_SOFT or _lacks_soft_tissue(values):
        return False
    if values.share(-np.inf, -10) > 0.02:  # fat or air
        return lowest < -100 or highest - lowest > FEWEST_HU_SPANNED
    if lowest == 0 and highest in range(100, 501, 10) and values.share(highest) > 0.001:  # a window from zero
        return bool(
            values.share(0, 1) > 0.05
            and values.near(MUSCLE + 25, 55) > 0.4 * values.near(highest / 2, highest)
        )
    spread = values.quantile(0.9) - values.quantile(0.1)
    may_be_scaled = lowest >= 0 and highest <= 255 and not (size.max() < LARGEST_ORGAN and spread < 110)
    # A crop from within one organ.
    return bool(values.share(10, 400) > 0.95 and values.share(10, 130) > 0.4 and not may_be_scaled)


def _lacks_soft_tissue(values: Histogram) -> bool:
    """Whether a window's ceiling cut it off. A drawn water phantom has a pile at 0 too, but no fat."""
    is_piled = values.highest > AIR and values.share(values.highest) > 0.02
    return bool(
        is_piled and (values.highest < -30 or (values.highest <= 20 and values.near(FAT, HALF_PEAK) > 0.02))
    )


def _is_label_map(sample: np.ndarray, ordered: np.ndarray) -> bool:
    if ordered[0] != 0 or ordered[-1] >= -AIR - HALF_SOFT or (ordered != np.rint(ordered)).any():
        return False
    inside = (sample[1:] > 0) & (sample[1:] < ordered[-1])
    distinct = np.count_nonzero(np.diff(ordered)) + 1
    return bool(distinct <= MOST_LABELS or (sample[1:] == sample[:-1])[inside].mean() > 0.5)


def _cause(name: str, histogram: Histogram) -> str:
    lowest, highest, top = histogram.lowest, histogram.highest, histogram.quantile(0.999)
    values = f"{name} has values from {lowest:.4g} to {highest:.4g}"
    if lowest >= -0.1 and highest <= 1.1:
        return f"{values}: it has been scaled to 0..1. {USE_THE_ORIGINAL}"
    if -FEWEST_HU_SPANNED < lowest < -0.1 and top < FEWEST_HU_SPANNED:
        return f"{values}: it has been normalised (z-scored, or to -1..1). {USE_THE_ORIGINAL}"
    if lowest >= 0 and (highest == 255 or (highest < 255 and not (histogram.ordered % 1).any())):
        return f"{values}: it has been scaled to 0..255. {USE_THE_ORIGINAL}"
    if _lacks_soft_tissue(histogram):
        return f"{values}: it has been clipped to a window that leaves out soft tissue. {USE_THE_ORIGINAL}"
    return (
        f"{values}, without the air, fat and soft tissue of a CT in Hounsfield units, whatever offset is "
        "taken off. It may be MR, PET, a map derived from CT, or a CT that has been rescaled."
    )
