"""A picture of the scouts, true to scale and level in z, with what was found in them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.core.structures import VERTEBRA_NAMES, structure
from organloc.export import drawing
from organloc.export.drawing import Colour
from organloc.scout.boxes import imaged_extent, inside, rectangle, shadow_of_box
from organloc.scout.localizer import VIEW_NAMES
from organloc.scout.planning import off_centre_text
from organloc.scout.result import ScoutResult

PIXEL = 0.75  # mm, unless that would make a panel larger than ...
LARGEST_PANEL = 1200  # pixels
OVERSAMPLING = 2  # lines are drawn larger, then reduced, which smooths them
FOUND: Colour = (255, 235, 90)
INFERRED: Colour = (255, 150, 40)
PLAN_COLOURS: tuple[Colour, ...] = ((80, 230, 140), (255, 160, 230), (90, 225, 225), (200, 170, 255))
MIDDLE: Colour = (255, 255, 255)
DASH = 6.0  # mm
HAZE = 30.0  # mm: brightness that varies more slowly than this is subdued, so that thick parts show detail
HAZE_REMOVED = 0.55


@dataclass(frozen=True, eq=False)
class _Panel:
    """Maps a view's positions to a panel's pixels."""

    extent: np.ndarray  # (2, 2)
    pixel: float

    @property
    def size(self) -> tuple[int, int]:
        width, height = np.maximum(np.round((self.extent[1] - self.extent[0]) / self.pixel), 1)
        return int(width), int(height)

    def at(self, positions: np.ndarray) -> np.ndarray:
        return (positions - (self.extent[0, 0], self.extent[1, 1])) / (self.pixel, -self.pixel)


def draw_scouts(result: ScoutResult) -> Image.Image:
    """Both views with landmarks, outlines, boxes and plans. It holds nothing that names the patient."""
    fields = {view: imaged_extent(result.scouts[view]) for view in sorted(result.scouts)}
    extents = {view: field.copy() for view, field in fields.items()}
    ends = np.array([field[:, 1] for field in fields.values()])
    if ends[:, 0].max() < ends[:, 1].min():  # views that overlap share one z axis
        for extent in extents.values():
            extent[:, 1] = ends.min(), ends.max()
    pixel = max(PIXEL, *(np.ptp(extent, axis=0).max() / LARGEST_PANEL for extent in extents.values()))
    colours = dict(zip((name for name, plan in result.plans.items() if plan), cycle(PLAN_COLOURS)))
    panels = [
        (
            f"{VIEW_NAMES[view]}, z from {field[0, 1]:.0f} to {field[1, 1]:.0f} mm",
            _draw_view(result, view, _Panel(extents[view], pixel), field, colours),
        )
        for view, field in fields.items()
    ]
    organs = {
        name: organ for name, organ in result.organs.items() if organ.box and name not in VERTEBRA_NAMES
    }
    legend = drawing.organ_legend(replace(result, organs=organs))
    if offset := off_centre_text(result.off_centre):
        legend.append((f"the body's middle: {offset} the centre of rotation (grey)", MIDDLE))
    if any(result.landmarks.values()):
        legend += [("landmark found (dot)", FOUND), ("inferred (ring)", INFERRED)]
    for name, plan in result.plans.items():
        if plan is not None:
            legend.append(
                (f"{name} plan, z from {plan.box.min[2]:.0f} to {plan.box.max[2]:.0f}", colours[name])
            )
    if not any(result.plans.values()):
        legend.append(("no plan", drawing.FAINT_TEXT))
    return drawing.compose(panels, legend)


def plain_radiograph(result: ScoutResult, longest_side: int) -> tuple[Image.Image, np.ndarray, int]:
    """The AP view if there is one, else the lateral; its extent (2, 2); and the axis that runs across it."""
    view = min(result.scouts)
    field = imaged_extent(result.scouts[view])
    panel = _Panel(field, np.ptp(field, axis=0).max() / longest_side)
    return _radiograph(result.scouts[view], panel, field), field, ACROSS_AXIS[view]


def _draw_view(
    result: ScoutResult, view: View, panel: _Panel, field: np.ndarray, plan_colours: dict[str, Colour]
) -> Image.Image:
    image = _radiograph(result.scouts[view], panel, field)
    layer = Image.new("RGBA", (image.width * OVERSAMPLING, image.height * OVERSAMPLING))
    draw = ImageDraw.Draw(layer)

    def line(positions: np.ndarray, colour: Colour, width: float, opacity: int = 255) -> None:
        points = (panel.at(positions) * OVERSAMPLING).ravel().tolist()
        draw.line(points, (*colour, opacity), round(width * OVERSAMPLING), joint="curve")

    captions = []
    centre, offset = result.scouts[view].centre, result.off_centre[ACROSS_AXIS[view]]
    if np.isfinite(offset):
        for across, colour in ((centre, drawing.FAINT_TEXT), (centre + offset, MIDDLE)):
            for dash in _dashes(np.column_stack([[across] * 2, field[:, 1]])):
                line(dash, colour, 1)

    for name, outline in result.outlines[view].items():
        colour, box = structure(name).rgb, result[name].box
        if level := structure(name).level:
            captions.append((panel.at(outline.mean(axis=0)), level, drawing.TEXT, "mm"))
            continue
        if box is not None:
            line(rectangle(shadow_of_box(box, view, result.scouts)), colour, 1, 190)
        line(np.vstack([outline, outline[:1]]), colour, 2)

    for name, plan in result.plans.items():
        if plan is not None:
            shadow = shadow_of_box(plan.box, view, result.scouts)
            shadow = np.where(np.isnan(shadow), field, shadow)
            for dash in _dashes(rectangle(shadow)):
                line(dash, plan_colours[name], 2)
            corner = panel.at(np.clip((shadow[0, 0], shadow[1, 1]), *panel.extent))
            captions.append(
                (np.add(corner, (4, 4 + 14 * list(plan_colours).index(name))), name, plan_colours[name], "la")
            )

    marks = [mark for mark in result.landmarks[view] if inside(np.array(mark.position), field)]
    for mark in marks:
        spot, radius = (panel.at(np.array(mark.position)) * OVERSAMPLING).tolist(), 4 * OVERSAMPLING
        if mark.inferred:
            draw.circle(spot, radius, None, INFERRED, round(1.5 * OVERSAMPLING))
        else:
            draw.circle(spot, radius, FOUND, "black", OVERSAMPLING)
    spots = panel.at(np.reshape([mark.position for mark in marks], (-1, 2)))
    for mark, place in zip(marks, _label_places(spots), strict=True):
        captions.append((place, str(mark.number), INFERRED if mark.inferred else FOUND, "mm"))

    layer = layer.reduce(OVERSAMPLING)
    image.paste(layer, mask=layer)
    for (x, y), text, colour, anchor in captions:
        drawing.draw_text(image, (x, y), text, colour=colour, size=12, anchor=anchor)
    drawing.mark_sides(image, view)
    drawing.draw_scale_bar(image, panel.pixel)
    return image


def _radiograph(scout: Scout, panel: _Panel, field: np.ndarray) -> Image.Image:
    low, high = np.nanpercentile(scout.values, (1, 99.95))
    (left, bottom), (right, top) = np.round(scout.pixel_of(field) + 0.5).astype(int)
    grey = drawing.grey_image(scout.values[top:bottom, left:right], low, max(high, low + 1e-6)).convert("L")
    grey = grey.resize(_Panel(field, panel.pixel).size, Image.Resampling.BICUBIC)
    haze = np.asarray(grey.filter(ImageFilter.GaussianBlur(float(HAZE / panel.pixel))), np.float32)
    clearer = np.asarray(grey) - HAZE_REMOVED * haze
    low, high = np.percentile(clearer, (2, 99.8))
    image = Image.new("RGB", panel.size)
    image.paste(drawing.grey_image(clearer, low, max(high, low + 1)), (0, round(panel.at(field)[1, 1])))
    return image


def _dashes(path: np.ndarray) -> Iterator[np.ndarray]:
    for start, end in pairwise(path):
        count = 2 * round(float(np.linalg.norm(end - start)) / DASH / 2) + 2
        yield from np.linspace(start, end, count).reshape(-1, 2, 2)


def _label_places(spots: np.ndarray) -> list[np.ndarray]:
    """Beside each spot, the place for its number that is farthest from all spots and earlier numbers."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    around = 14 * np.column_stack([np.cos(angles), np.sin(angles)])
    places: list[np.ndarray] = []
    for spot in spots:
        room = np.linalg.norm((spot + around)[:, None] - np.vstack([spots, *places]), axis=-1)
        places.append(spot + around[np.argmin((room.clip(1) ** -2).sum(axis=1))])
    return places
