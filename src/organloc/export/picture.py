"""A picture of a result: coronal, sagittal and axial views, true to scale, in radiological convention."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.results import Result
from organloc.core.structures import structure
from organloc.export import drawing

LONGEST_SIDE = 560  # pixels, for the scan's longest side
SHORTEST_PANEL = 120  # pixels; a thin slab is padded to make room for the side marks
WINDOW = (-260, 340)  # HU
DOUBTFUL_LEVEL = 0.75
MAP_OPACITY = 0.4
MOST_BOXES = 16  # more hide one another, so only their maps are drawn
LEVEL_LINE = (28, 62)  # mm in front of a body's centre, from and to which its label's line runs


@dataclass(frozen=True)
class View:
    """The LPS axes that run across and down a panel. Both run the way they grow, but z runs up."""

    name: str
    across: int
    down: int

    @property
    def depth(self) -> int:
        return 3 - self.across - self.down


CORONAL, SAGITTAL, AXIAL = View("coronal", 0, 2), View("sagittal", 1, 2), View("axial", 0, 1)


def draw_volume(result: Result) -> Image.Image:
    """Three slices through as many organs as they can meet, with the boxes and maps of those organs."""
    pixel_mm = result.working_image.box.size.max() / LONGEST_SIDE
    panels = []
    for view in (CORONAL, SAGITTAL, AXIAL):
        position = busiest_position(result, view.depth)
        title = f"{view.name}, {'xyz'[view.depth]} = {position:.0f} mm"
        if view is SAGITTAL and result.levels:
            title, panel = "sagittal, along the spine", draw_spine(result, pixel_mm)
        else:
            panel = draw_view(result, view, position, pixel_mm)
        room = np.maximum(SHORTEST_PANEL - np.array(panel.size), 0) // 2
        panel = ImageOps.expand(panel, tuple(room.tolist()))
        drawing.mark_sides(panel, view.name)
        drawing.draw_scale_bar(panel, pixel_mm)
        panels.append((title, panel))
    is_crowded = len(result) > MOST_BOXES
    listed = {
        name: organ
        for name, organ in result.items()
        if not (is_crowded and (organ.box is None or (result.levels and structure(name).level)))
    }
    return drawing.compose(panels, drawing.organ_legend(listed))


def draw_spine(result: Result, pixel_mm: float) -> Image.Image:
    """A sagittal view that bends to pass through every vertebral body, with the name of each."""
    scan, levels = result.working_image, result.levels or {}
    x, _, z = np.array(sorted((level.centre for level in levels.values()), key=lambda centre: centre[2])).T
    panel = _drawn(result, SAGITTAL, lambda raster: np.interp(raster.centres(2), z, x), pixel_mm)
    pen = ImageDraw.Draw(panel)
    for name, level in levels.items():
        column, row, *_ = _rectangle(Box(level.centre, level.centre), scan.box, SAGITTAL, pixel_mm)
        near, far = (column - mm / pixel_mm for mm in LEVEL_LINE)
        pen.line([(near, row), (far, row)], drawing.TEXT)
        pen.circle((column, row), 1.5, drawing.TEXT)
        label = name + "?" * (level.confidence < DOUBTFUL_LEVEL)
        drawing.draw_text(panel, (max(far - 2, 30), row), label, size=11, anchor="rm")
    return panel


def busiest_position(result: Result, axis: int) -> float:
    """The slice along ``axis`` that passes nearest to the middles of the most organs."""
    centres = result.working_image.centres(axis)
    score = -1e-6 * np.abs(centres - centres.mean())
    for organ in result.values():
        if organ.box is not None:
            score += np.sqrt(
                np.maximum(1 - (2 * (centres - organ.box.centre[axis]) / organ.box.size[axis]) ** 2, 0)
            )
    return float(centres[score.argmax()])


def draw_view(result: Result, view: View, position: float, pixel_mm: float) -> Image.Image:
    """One slice. Boxes that it meets are drawn bold; the others, which lie before or behind it, faint."""
    scan, panel = result.working_image, _drawn(result, view, lambda _: position, pixel_mm)
    if sum(organ.box is not None for organ in result.values()) > MOST_BOXES:
        return panel
    pen = ImageDraw.Draw(panel, "RGBA")
    for name, organ in result.items():
        if organ.box is not None:
            left, top, right, bottom = _rectangle(organ.box, scan.box, view, pixel_mm)
            is_met = _meets(organ.box, view, position)
            colour = (*structure(name).rgb, 255 if is_met else 70)
            width = 2 if is_met and max(panel.size) > LONGEST_SIDE / 2 else 1
            pen.rectangle((left, top, right - 1, bottom - 1), outline=colour, width=width)
    return panel


def _meets(box: Box, view: View, position: float) -> bool:
    return box.min[view.depth] <= position <= box.max[view.depth]


def _drawn(result: Result, view: View, depths: Callable[[Raster], Any], pixel_mm: float) -> Image.Image:
    """The scan and the maps. ``depths`` gives the place of a raster's section, as ``section`` takes it."""
    scan = result.working_image
    panel = drawing.grey_image(section(scan, view, depths(scan)), *WINDOW)
    panel = panel.resize(_rectangle(scan.box, scan.box, view, pixel_mm)[2:], Image.Resampling.BICUBIC)
    for name, organ in result.items():
        confidence = organ.confidence_map
        if confidence is not None and (values := section(confidence, view, depths(confidence))).any():
            left, top, right, bottom = _rectangle(confidence.box, scan.box, view, pixel_mm)
            mask = Image.fromarray((values * 255 * MAP_OPACITY).astype(np.uint8))
            panel.paste(
                structure(name).rgb,
                (left, top),
                mask.resize((right - left, bottom - top), Image.Resampling.BILINEAR),
            )
    return panel


def section(raster: Raster, view: View, depth: Any) -> np.ndarray:
    """``[row, column]`` of ``raster`` at one ``depth``, or at one for each of its rows; 0 outside it."""
    planes = raster.values.transpose(view.depth, view.down, view.across)
    places = np.broadcast_to(
        (depth - raster.box.min[view.depth]) / raster.spacing[view.depth], planes.shape[1]
    )
    rows = planes[places.astype(int).clip(0, len(planes) - 1), np.arange(len(places))]
    rows[(places < 0) | (places > len(planes))] = 0
    return rows[::-1] if view.down == 2 else rows


def _rectangle(box: Box, scan: Box, view: View, pixel_mm: float) -> tuple[int, int, int, int]:
    """The left, top, right and bottom edges of ``box`` on a panel that ``scan`` fills."""
    walls = box.walls - scan.min
    walls[:, 2] = scan.size[2] - walls[::-1, 2]
    (left, top), (right, bottom) = (
        np.round(walls[:, [view.across, view.down]] / pixel_mm).astype(int).tolist()
    )
    return left, top, max(right, left + 1), max(bottom, top + 1)
