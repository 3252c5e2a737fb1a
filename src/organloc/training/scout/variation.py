"""More training pairs from a few real ones: other builds, tilts, scan ranges and processing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from organloc.training.scout.pair import LabelledPair, LabelledView

PIXEL = 2.0  # mm
STRETCH = 0.07  # the spread of the logarithm of the scale, along each axis
TILT = np.radians(2.5)
CROPPED_SHARE = 0.25
SHORTEST = 0.35  # of a cropped scout's length


def varied_pairs(pairs: Sequence[LabelledPair], *, per_pair: int, seed: int) -> Iterator[LabelledPair]:
    random = np.random.default_rng(seed)
    for pair in pairs:
        # Both views stretch about one height, so that they still agree along z.
        level = np.nanmean(np.concatenate([each.landmarks[:, 1] for each in pair.views.values()]))
        for _ in range(per_pair):
            height, length = random.lognormal(0, STRETCH), 1.0
            if random.random() < CROPPED_SHARE:
                length = random.uniform(SHORTEST, 1)
            kept = random.uniform(0, 1 - length) + np.array([0, length])
            views = {view: _varied(each, level, height, kept, random) for view, each in pair.views.items()}
            yield replace(pair, views=views)


def _varied(
    labelled: LabelledView, level: float, height: float, kept: np.ndarray, random: np.random.Generator
) -> LabelledView:
    """``kept`` is where the new scout starts and ends, as shares of the old one's length."""
    scout, angle = labelled.scout, random.normal(0, TILT)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    warp, pivot = turn * (random.lognormal(0, STRETCH), height), np.array([scout.centre, level])
    width, length = np.multiply(scout.values.shape[::-1], scout.spacing)
    across, z = (
        scout.origin[0] + np.arange(0, width, PIXEL),
        scout.origin[1] - np.arange(kept[0] * length, kept[1] * length, PIXEL),
    )
    sources = scout.pixel_of((np.stack(np.meshgrid(across, z), -1) - pivot) @ np.linalg.inv(warp).T + pivot)

    lowest = np.nanmin(scout.values)
    smooth = ndimage.uniform_filter(
        np.nan_to_num(scout.values - lowest),
        np.maximum(PIXEL // np.array(scout.spacing[::-1]), 1).astype(int),
    )
    where = sources.transpose(2, 0, 1)[::-1]
    values = ndimage.map_coordinates(smooth, where, order=1, mode="nearest").clip(0) ** random.lognormal(
        0, 0.2
    )
    values += random.exponential(0.7) * (values - ndimage.gaussian_filter(values, random.uniform(1, 8)))
    values[~ndimage.map_coordinates(np.isfinite(scout.values), where, order=0)] = np.nan
    varied = replace(scout, values=values, origin=(across[0], z[0]), spacing=(PIXEL, PIXEL))
    return LabelledView(varied, (labelled.landmarks - pivot) @ warp.T + pivot)
