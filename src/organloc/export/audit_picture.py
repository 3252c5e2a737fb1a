"""A picture of an audit: both ends of the scan against its target, and on a scout, against our plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from organloc.core.geometry import Box
from organloc.core.structures import structure
from organloc.ct.audit import Audit, End
from organloc.export import drawing
from organloc.export.drawing import Colour
from organloc.export.picture import CORONAL, SAGITTAL, View, busiest_position, draw_view

SCANNED: Colour = (240, 240, 240)
TARGET: Colour = (80, 230, 140)
EXCESS: Colour = (255, 190, 60)
SHORT: Colour = (255, 95, 105)
PLANNED: Colour = (110, 190, 255)
ROOM = 22  # pixels above and below the scan, for a caption
NARROWEST = 190  # pixels, likewise
LONGEST_SIDE = 520  # pixels


def draw_audit(audit: Audit, scout: Image.Image | None = None) -> Image.Image:
    """``scout`` is from ``draw_plan``."""
    pixel_mm = audit.result.working_image.box.size.max() / LONGEST_SIDE
    title = f"{audit.protocol or 'no protocol'}: {audit.fault or audit.verdict}"
    panels = [
        (title, draw_ends(audit, CORONAL, pixel_mm)),
        ("sagittal", draw_ends(audit, SAGITTAL, pixel_mm)),
    ]
    legend = [("target", TARGET), ("beyond it", EXCESS), ("fell short", SHORT)]
    organs = drawing.organ_legend({name: audit.result[name] for name in audit.organs})
    return drawing.compose(panels + ([("the scout", scout)] if scout else []), legend + organs)


def draw_ends(audit: Audit, view: View, pixel_mm: float) -> Image.Image:
    """A slice through the protocol's organs, with what was found at each end."""
    result = replace(audit.result, organs={name: audit.result[name] for name in audit.organs})
    panel = draw_view(result, view, busiest_position(result, view.depth), pixel_mm)
    panel = ImageOps.expand(panel, (max(NARROWEST - panel.width, 0) // 2, ROOM))
    if not (audit.target and audit.inferior and audit.superior) or abs(result.coverage.headward[2]) < 0.5:
        return panel
    pen, top = ImageDraw.Draw(panel, "RGBA"), result.working_image.box.max[2] + ROOM * pixel_mm
    for end, scanned, target, place in zip(
        (audit.inferior, audit.superior),
        audit.scanned,
        audit.target,
        (panel.height - ROOM / 2, ROOM / 2),
        strict=True,
    ):
        edge, wall = (top - scanned) / pixel_mm, (top - target) / pixel_mm
        colour = SHORT if end.short else EXCESS if end.excess else TARGET
        if end.excess:
            pen.rectangle((0, min(edge, wall), panel.width, max(edge, wall)), (*EXCESS, 45))
        if end.shortfall is not None:
            pen.line((0, wall, panel.width, wall), TARGET, 2)
        pen.line((0, edge, panel.width, edge), colour, 2)
        drawing.draw_text(
            panel, (panel.width / 2, place), described(end), colour=colour, size=13, anchor="mm"
        )
    return panel


def described(end: End) -> str:
    if end.shortfall is None:
        return "fell short: it cuts an organ"
    if end.short:
        return f"fell {end.shortfall:.0f} mm short of the margin"
    return (
        f"{end.shortfall:.0f} mm short, within tolerance"
        if end.shortfall >= 0.5
        else f"{end.excess:.0f} mm beyond"
    )


def draw_plan(
    radiograph: Image.Image,
    extent: np.ndarray,
    across: int,
    planned: Sequence[float] | None,
    scanned: Sequence[float],
    organs: Mapping[str, Box],
) -> Image.Image:
    """The range that we would have planned, the one that was scanned, and the CT's organs, on a scout.

    ``radiograph`` fills ``extent`` (2, 2), whose first coordinate runs along the axis ``across``.
    """
    image = ImageOps.expand(radiograph.convert("RGB"), (0, ROOM))
    pixel_mm, pen = np.ptp(extent[:, 1]) / radiograph.height, ImageDraw.Draw(image)

    def rows(z: Sequence[float] | np.ndarray) -> list[float]:
        return (ROOM + (extent[1, 1] - np.array(z)[::-1]) / pixel_mm).clip(1, image.height - 2).tolist()

    for name, box in organs.items():
        (left, right), (top, bottom) = (box.walls[:, across] - extent[0, 0]) / pixel_mm, rows(box.walls[:, 2])
        pen.rectangle((left, top, right, bottom), outline=structure(name).rgb)
    for label, span, colour, x in (
        ("scanned", scanned, SCANNED, 3),
        ("planned", planned, PLANNED, image.width - 4),
    ):
        if span:
            (top, bottom), reach = rows(span), image.width * (0.6 if x < image.width / 2 else 0.4)
            pen.line([(reach, top), (x, top), (x, bottom), (reach, bottom)], colour, 2)
            text, anchor = f"{label} {span[1] - span[0]:.0f} mm", "la" if x < image.width / 2 else "ra"
            drawing.draw_text(
                image,
                (x + (5 if anchor == "la" else -5), top + 2),
                text,
                colour=colour,
                size=12,
                anchor=anchor,
            )
    return image
