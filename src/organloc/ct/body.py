"""What a scan shows, plane by plane: trunk, limb or no body at all, and how high in the body."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from organloc.core.geometry import Box
from organloc.core.numbers import sigmoid, softmax
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.ct.model import CtModel
from organloc.ct.network.method import NetworkMethod, overview
from organloc.ct.network.unet import UNet
from organloc.ct.network.views import (
    CELL_LOGIT_STEP,
    CELL_LOGIT_ZERO,
    CONTEXT_STRIDE,
    HEIGHT_ORIGIN,
    HEIGHT_UNIT,
    LIMB,
    MISPLACED,
    OBJECT,
    TRUNK,
    tissue_threshold,
)

# Each region's heights, in mm above the bottom of L5, and how many mm of it a longer scan must hold.
REGIONS = {
    "head": (550, np.inf, 50),
    "neck": (450, 550, 60),
    "chest": (235, 450, 90),
    "abdomen": (20, 235, 125),
    "pelvis": (-200, 20, 95),
}
LIMB_LENGTH = 100.0  # mm
HEIGHT_TOLERANCE = 75.0  # mm by which a structure's middle may lie beyond its usual ends
NO_TRUNK = 0.75  # the share of tissue that lies as no trunk does, from which it is taken for a limb
SMOOTHING = 40.0  # mm along the body


def whole_body_network() -> UNet:
    """The bundled global network, with which every method's input is checked."""
    return cast(NetworkMethod, CtModel.load("network").method).cascades[0].global_network


@dataclass(frozen=True, eq=False)
class Body:
    """The arrays have an entry for each plane, from the bottom up."""

    scan: Box
    z: np.ndarray
    kinds: np.ndarray  # (planes, 4): the amount of tissue of each kind in ``ct.network.views``
    offsets: np.ndarray  # from z to the height in an average adult
    clarity: float  # about the number of structures that are in plain sight

    @classmethod
    def seen_in(cls, image: Raster) -> Body:
        answers = overview(whole_body_network(), image)
        view, context, step = answers.view, answers.context, CONTEXT_STRIDE
        x, y, z = context.shape[:3]
        tissue = view.values > tissue_threshold(view.values[::3, ::3, ::2])
        cells = tissue.reshape(x, step, -1).sum(axis=1, dtype=np.uint8).reshape(x, y, step, z, step)
        weights = (cells.sum(axis=2).sum(axis=-1) / step**3) ** 2  # a table is thin, and counts for little
        kinds = softmax(context[..., 2:]) * weights[..., None]
        places = view.centres(2)[::step]
        trust = kinds[..., TRUNK] * np.exp(-2 * context[..., 1].clip(-3, 3)) + 1e-9
        offsets = np.average(context[..., 0] * HEIGHT_UNIT + HEIGHT_ORIGIN - places, (0, 1), trust)
        near = np.exp(-(((places[:, None] - places) / SMOOTHING) ** 2)) * trust.sum(axis=(0, 1))
        peaks = answers.cells.max(axis=0).max(axis=0).max(axis=0) - float(CELL_LOGIT_ZERO)
        clarity = float(sigmoid(peaks * CELL_LOGIT_STEP / 2).sum())
        middles = places + (step - 1) / 2 * view.spacing[2]
        return cls(image.box, middles, kinds.sum(axis=(0, 1)), near @ offsets / near.sum(axis=1), clarity)

    @cached_property
    def shares(self) -> np.ndarray:
        """Of each kind, in the whole scan."""
        return self.kinds.sum(axis=0) / (self.kinds.sum() + 1e-9)

    @property
    def is_recognised(self) -> bool:
        """Whether any of it is a trunk or a head, as it should lie."""
        return bool((self.kinds.argmax(axis=1) == TRUNK)[self.kinds.sum(axis=1) > 0].any())

    @property
    def misfit(self) -> float:
        """The share of a trunk that lies wrongly or has an impossible shape."""
        return float(self.shares[MISPLACED] / max(self.shares[TRUNK] + self.shares[MISPLACED], 0.3))

    @property
    def fit(self) -> float:
        """Of two ways to lay one scan, the truer has more."""
        return self.clarity * (1 - self.misfit)

    def trunk_within(self, length: float) -> Box:
        """The part of the scan, ``length`` mm long, that holds the most of the trunk."""
        amounts = (np.abs(self.z[:, None] - self.z) < length / 2) @ self.kinds[:, TRUNK]
        walls = self.scan.walls
        bottom = np.clip(self.z[amounts.argmax()] - length / 2, walls[0, 2], walls[1, 2] - length)
        walls[:, 2] = bottom, bottom + length
        return Box.from_walls(walls)

    def heights(self, z: Any) -> np.ndarray:
        return z + np.interp(z, self.z, self.offsets)

    def admits(self, name: str, box: Box) -> bool:
        """Whether that structure can be there."""
        entry, middle = structure(name), np.clip(box.centre[2], self.scan.min[2], self.scan.max[2])
        near = np.exp(-(((self.z - middle) / max(box.size[2] / 2, SMOOTHING)) ** 2)) @ self.kinds
        if near[OBJECT] > near.sum() / 2:
            return False
        if near[OBJECT] + near[LIMB] > near.sum() / 2 or near[MISPLACED] > NO_TRUNK * near.sum():
            return entry.in_limb or np.isnan(entry.height[0])
        height, (bottom, top) = self.heights(middle), entry.height
        return entry.in_limb or not (height < bottom - HEIGHT_TOLERANCE or height > top + HEIGHT_TOLERANCE)

    def lengths(self) -> dict[str, float]:
        """The millimetres of each region, and of "limb", that the scan holds."""
        z = np.arange(self.scan.min[2] + 0.5, self.scan.max[2])
        kinds = np.array([np.interp(z, self.z, amounts) for amounts in self.kinds.T])
        kind = np.where(kinds.sum(axis=0) > 0.01, kinds.argmax(axis=0), OBJECT)
        heights = self.heights(z[kind == TRUNK])
        lengths = {
            name: ((heights >= low) & (heights < high)).sum() for name, (low, high, _) in REGIONS.items()
        }
        return {name: float(mm) for name, mm in (lengths | {"limb": (kind == LIMB).sum()}).items()}


def body_range(bodies: list[Body]) -> tuple[str, ...]:
    """The regions that a scan, in one part or several, holds enough of.

    A short one has that of most of it.
    """
    parts = [body.lengths() for body in bodies]
    lengths = {name: sum(part[name] for part in parts) for name in parts[0]}
    needed = {name: least for name, (_, _, least) in REGIONS.items()} | {"limb": LIMB_LENGTH}
    half = max(sum(lengths.values()), sum(body.scan.size[2] for body in bodies) / 2) / 2
    return tuple(name for name, mm in lengths.items() if mm >= min(needed[name], half))
