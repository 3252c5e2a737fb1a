"""What the pictures of volumes and of scouts share: colours, text, side marks, a scale bar and the layout."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from organloc.core.results import OrganResult
from organloc.core.structures import structure

Colour = tuple[int, int, int]

BACKGROUND: Colour = (16, 18, 22)
TEXT: Colour = (235, 235, 235)
FAINT_TEXT: Colour = (150, 155, 162)
GAP = 12  # pixels round and between panels
LINE_HEIGHT = 22
# In radiological convention: the sides of the patient at the left, right, top and bottom of each view.
SIDE_MARKS = {"coronal": "RLSI", "sagittal": "APSI", "axial": "RLAP", "ap": "RLSI", "lateral": "APSI"}


@cache
def font(size: int = 14) -> Any:
    return ImageFont.load_default(size)


def grey_image(values: np.ndarray, low: float, high: float) -> Image.Image:
    """``values[row, column]`` as an RGB image, black at ``low`` (and at NaN) and white at ``high``."""
    grey = np.nan_to_num((np.asarray(values, np.float32) - low) * (255 / (high - low))).clip(0, 255)
    return Image.fromarray(grey.astype(np.uint8)).convert("RGB")


def draw_text(
    image: Image.Image,
    position: tuple[float, float],
    text: str,
    *,
    colour: Colour = TEXT,
    size: int = 14,
    anchor: str = "la",
) -> None:
    """Text with a dark edge, legible on any image. ``anchor`` is Pillow's."""
    ImageDraw.Draw(image).text(
        position, " ".join(text.split()), colour, font(size), anchor, stroke_width=1, stroke_fill="black"
    )


def mark_sides(image: Image.Image, view: str) -> None:
    """Letter the four edges of a panel that shows ``view``, a key of ``SIDE_MARKS``."""
    width, height = image.size
    places = [(4, height / 2), (width - 4, height / 2), (width / 2, 4), (width / 2, height - 4)]
    for letter, place, anchor in zip(SIDE_MARKS[view], places, ("lm", "rm", "mt", "mb"), strict=True):
        draw_text(image, place, letter, size=16, anchor=anchor)


def draw_scale_bar(image: Image.Image, pixel_mm: float, *, length_mm: int = 50) -> None:
    y = image.height - 8
    ImageDraw.Draw(image).line([(8, y), (8 + length_mm / pixel_mm, y)], TEXT, 2)
    draw_text(image, (8, y - 4), f"{length_mm} mm", size=12, anchor="ls")


def organ_legend(organs: Mapping[str, OrganResult]) -> list[tuple[str, Colour]]:
    """A legend entry for each organ, with its status unless that is ``complete``."""
    return [
        (
            name.replace("_", " ") + ("" if organ.status == "complete" else f" ({organ.status})"),
            FAINT_TEXT if organ.status == "absent" else structure(name).rgb,
        )
        for name, organ in organs.items()
    ]


def compose(panels: Sequence[tuple[str, Image.Image]], legend: Iterable[tuple[str, Colour]]) -> Image.Image:
    """Titled panels side by side, their tops level, above a legend that wraps."""
    columns = [max(panel.width, round(font().getlength(title))) + GAP for title, panel in panels]
    width = GAP + sum(columns)
    x, y = GAP, 2 * GAP + LINE_HEIGHT + max(panel.height for _, panel in panels)
    entries = []
    for text, colour in legend:
        length = round(font().getlength(text)) + 3 * GAP
        if x > GAP and x + length > width:
            x, y = GAP, y + LINE_HEIGHT
        entries.append((x, y, text, colour))
        x += length

    sheet = Image.new("RGB", (width, y + LINE_HEIGHT + GAP // 2), BACKGROUND)
    for index, (title, panel) in enumerate(panels):
        left = GAP + sum(columns[:index])
        draw_text(sheet, (left, GAP), title, colour=FAINT_TEXT)
        sheet.paste(panel, (left, GAP + LINE_HEIGHT))
    for x, y, text, colour in entries:
        ImageDraw.Draw(sheet).rectangle([x, y + 3, x + 10, y + 13], colour)
        draw_text(sheet, (x + 16, y), text, colour=colour)
    return sheet
