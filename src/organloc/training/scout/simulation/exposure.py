"""Taking one scout of a posed figure, on a random scanner, with its references."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.core.structures import VERTEBRA_NAMES
from organloc.scout.projection import Fan
from organloc.training.scout.pair import LabelledView
from organloc.training.scout.simulation import appearance
from organloc.training.scout.simulation.figure import Figure
from organloc.training.scout.simulation.landmark_rules import VISIBLE, derive_landmarks
from organloc.training.scout.simulation.parts import ORGAN_PARTS, Part
from organloc.training.scout.simulation.silhouette import Silhouette

REFERENCE_COLUMNS = np.arange(-330, 330, 2.0)  # mm from the centre of rotation: wider than any detector
TRACE = 1.5  # mm of an organ along a ray that count as its shadow


@dataclass(frozen=True)
class Scanner:
    isocentre: tuple[float, float]
    source_distance: float
    width: float  # of the detector, at the centre of rotation
    pixel: tuple[float, float]  # (across, z)
    table: Raster  # one slice, the same all along
    style: appearance.Style
    processing_seed: int  # both views get the same processing

    @classmethod
    def random(cls, trunk: Box, style: appearance.Style, rng: np.random.Generator) -> Scanner:
        """Set up round a patient who is never quite centred."""
        x, y = trunk.centre[:2] + rng.normal(0, (12, 25))
        pixel = rng.uniform(1.5, 2.4)
        return cls(
            isocentre=(x, y),
            source_distance=rng.uniform(510, 650),
            width=rng.uniform(490, 570),
            pixel=(pixel, pixel * rng.choice([1, 0.914])),
            table=_random_table(trunk, rng),
            style=style,
            processing_seed=int(rng.integers(2**32)),
        )


def _random_table(trunk: Box, rng: np.random.Generator) -> Raster:
    """A curved shell with a foam core and a mattress: behind the patient or, for a prone one, in front."""
    side = 1 if rng.random() < 0.92 else -1
    surface = trunk.centre[1] + side * (trunk.size[1] / 2 + rng.uniform(10, 45))
    box = Box((trunk.centre[0] - 270, surface - 90, 0), (trunk.centre[0] + 270, surface + 90, 1))
    table = Raster(np.zeros((270, 90, 1), np.float32), box)
    x = (table.centres(0)[:, None] - trunk.centre[0] - rng.normal(0, 10)) / rng.uniform(170, 250)
    depth = side * (table.centres(1) - surface) + rng.choice([0, 1]) * rng.uniform(10, 45) * x**2
    thickness = rng.uniform(15, 65) * (1 - rng.uniform(0, 0.8) * x**2)
    inset = np.minimum(np.minimum(depth, thickness - depth), (1 - np.abs(x)) * 200)
    shell = rng.uniform(0.1, 1.0) * np.exp(-((inset / 2) ** 2))
    mattress = (depth < 0) & (depth > -20) & (np.abs(x) < 1)
    table.values[:, :, 0] = shell + rng.uniform(0, 0.12) * (inset > 0) + rng.uniform(0, 0.06) * mattress
    return table


def expose(
    figure: Figure,
    view: View,
    scanner: Scanner,
    z_range: tuple[float, float],
    rng: np.random.Generator,
    *,
    walls_known: dict[Part, np.ndarray],
    lung_cuts: Collection[str],
    vertebrae: np.ndarray | None = None,
) -> LabelledView:
    """``walls_known`` tells, for each labelled organ, which of its (2, 3) walls lie within the anatomy."""
    axis, pixel = ACROSS_AXIS[view], np.array(scanner.pixel)
    centre, side = scanner.isocentre[axis], int(rng.choice([-1, 1]))
    across = centre + np.arange(-scanner.width / 2, scanner.width / 2, pixel[0])
    z = np.arange(z_range[1], z_range[0], -pixel[1])
    fan = Fan(view, scanner.isocentre, scanner.source_distance, side, across)
    slices = figure.density.centres(2)[::-1]
    water = _interpolated(fan.project(figure.density), -slices, -z) + fan.project(scanner.table)
    measured = appearance.detect(appearance.add_clutter(water, pixel, rng), pixel, rng)
    values = appearance.process(
        measured, pixel, scanner.style, np.random.default_rng(scanner.processing_seed)
    )
    if rng.random() < 0.1:  # collimated, and padded to the full width
        left, right = rng.integers(1, len(across) // 7, 2)
        values[:, :left] = values[:, -right:] = np.nan
    scout = Scout(view, values, (across[0], z[0]), scanner.pixel, centre, scanner.source_distance, side)

    wide = Fan(view, scanner.isocentre, scanner.source_distance, side, centre + REFERENCE_COLUMNS)
    silhouettes = _silhouettes(figure, wide)
    shadows, extents = {}, {}
    for part in ORGAN_PARTS:
        if part in walls_known:
            outline = silhouettes[part].at_level(TRACE)
            rows = _interpolated(outline.thickness, -outline.z, -z)
            shadows[part.name] = _interpolated(rows.T, outline.across, across).T >= TRACE
            if len(outline.rim):
                extent = np.array([outline.rim.min(axis=0), outline.rim.max(axis=0)])
                extents[part.name] = np.where(walls_known[part][:, [axis, 2]], extent, np.nan)
    for name, walls in zip(VERTEBRA_NAMES, () if vertebrae is None else vertebrae, strict=False):
        if np.isfinite(walls).all():
            depth = side * (walls[:, 1 - axis].mean() - scanner.isocentre[1 - axis])
            sides = centre + (walls[:, axis] - centre) / (1 - depth / scanner.source_distance)
            extents[name] = np.column_stack([sides, walls[:, 2]])
    return LabelledView(scout, derive_landmarks(view, silhouettes, lung_cuts=lung_cuts), shadows, extents)


def _silhouettes(figure: Figure, fan: Fan) -> dict[Part, Silhouette]:
    z = figure.density.centres(2)[::-1]
    silhouettes = {}
    for part in list(Part)[Part.ribs :]:
        thickness = np.zeros((len(z), len(fan.columns)), np.float32)
        if part in figure.boxes:
            piece = figure.cropped(figure.boxes[part])
            rows = (z > piece.density.box.min[2]) & (z < piece.density.box.max[2])
            thickness[rows] = fan.project(Raster(piece.parts == part.value, piece.density.box))
        silhouettes[part] = Silhouette(thickness, fan.columns, z, VISIBLE)
    return silhouettes


def _interpolated(rows: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The rows at ``wanted``, from those at the increasing positions ``known``."""
    index = np.interp(wanted, known, np.arange(len(known)))
    below = np.minimum(index.astype(int), len(known) - 2)
    share = (index - below).astype(np.float32)[:, None]
    return rows[below] * (1 - share) + rows[below + 1] * share
