"""The pictures of each row. Every row gets them, so that asking for the page later rereads nothing."""

import base64
import hashlib
import io
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from organloc.cohort.records import Cells
from organloc.core.raster import Raster
from organloc.core.results import Result
from organloc.core.structures import structure
from organloc.export import picture
from organloc.export.audit_picture import draw_ends
from organloc.export.picture import AXIAL, CORONAL, SAGITTAL, View
from organloc.pipeline import Outcome

THUMBNAIL, OVERVIEW, TILE = 144, 360, 112  # pixels
NARROWEST_TILE, ROOM = 200.0, 1.35  # mm; and a factor on the organ's longest side
VIEWS = (CORONAL, SAGITTAL, AXIAL)
WINDOWS = {"lungs": (-1200, 300), "bones": (-300, 1100), "": (-160, 240)}  # HU, by group


def pictures_of(outcome: Outcome) -> tuple[Cells, dict[str, bytes]]:
    """The cells that describe them, and their files by name."""
    result, files = outcome.result, {}

    def kept(image: Image.Image, kind: str = "JPEG") -> str:
        name = file_name(content := encoded(image, kind), kind)
        files[name] = content
        return name

    if result.task == "scout":
        from organloc.export.scout_picture import draw_scouts, plain_radiograph

        radiograph, extent, across = plain_radiograph(result, OVERVIEW)
        described: dict[str, Any] = {"radiograph": [kept(radiograph.convert("L")), extent.tolist(), across]}
        described["figures"] = {"scouts": kept(draw_scouts(result))}
        thumbnail = radiograph.resize(
            np.maximum(np.multiply(radiograph.size, 1.5 * THUMBNAIL / OVERVIEW), 1).astype(int).tolist()
        )
    else:
        size = result.working_image.box.size
        thumbnail = picture.draw_view(
            result, CORONAL, picture.busiest_position(result, 1), max(size[0], size[2]) / THUMBNAIL
        )
        slices, maps, boxes = _tiles(result)
        described = {"slices": kept(slices), "maps": kept(maps, "PNG"), "boxes": boxes, "figures": {}}
        if outcome.whole.levels:
            spine = picture.draw_spine(replace(outcome.whole, organs={}), size.max() / OVERVIEW)
            described["figures"]["levels"] = kept(spine)
        if audit := outcome.audit:
            described["figures"]["audit"] = kept(draw_ends(audit, CORONAL, size.max() / OVERVIEW))
            described["target"] = {
                name: box.walls.round().tolist() for name in audit.organs if (box := audit.result[name].box)
            }
    return {"thumbnail": base64.b64encode(encoded(thumbnail, "WEBP")).decode(), "_pictures": described}, files


def encoded(image: Image.Image, kind: str) -> bytes:
    options: Any = {
        "JPEG": {"quality": 80},
        "PNG": {"compress_level": 1, "transparency": 0},
        "WEBP": {"quality": 55, "method": 0},
    }
    file = io.BytesIO()
    image.save(file, kind, **options[kind])
    return file.getvalue()


def file_name(content: bytes, kind: str) -> str:
    """From the content, so that a file of this name can be told to be ours and unchanged."""
    return f"{hashlib.sha256(content).hexdigest()[:24]}.{kind.lower()}"


def _tiles(result: Result) -> tuple[Image.Image, Image.Image, list[list[int] | None]]:
    """Three views through each organ; the same of its map; and its box's half width and height in each."""
    scan, size = result.working_image, (3 * TILE, TILE * len(result))
    slices, maps, boxes = Image.new("L", size), Image.new("P", size), []
    maps.putpalette([0, 0, 0, *(part for name in result for part in structure(name).rgb)][: 3 * 256])
    for row, (name, organ) in enumerate(result.items()):
        found, box = organ.confidence_map, organ.box
        centre = box.centre if box else _usual_place(result, name)
        width = max(NARROWEST_TILE, ROOM * box.size.max()) if box else 2 * NARROWEST_TILE
        through = _fullest_planes(found) if found else centre
        low, high = next(WINDOWS[key] for key in WINDOWS if key in (*structure(name).groups, ""))
        rectangles = []
        for column, view in enumerate(VIEWS):
            place = (column * TILE, row * TILE)
            slices.paste(_tile(scan, view, through, centre, width, low, high), place)
            if found and box:
                mask = _tile(found, view, through, centre, width, 0, 1).point([0] * 128 + [255] * 128)
                maps.paste(row % 255 + 1, place, mask)
                half = (box.size[[view.across, view.down]] / width * TILE / 2).round().astype(int)
                rectangles += half.tolist()
        boxes.append(rectangles or None)
    return slices, maps, boxes


def _tile(
    raster: Raster, view: View, through: np.ndarray, centre: np.ndarray, width: float, low: float, high: float
) -> Image.Image:
    values = picture.section(raster, view, through[view.depth])
    grey = Image.fromarray(
        ((values.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    )
    start = centre - width / 2 - raster.box.min
    start[2] = raster.box.max[2] - centre[2] - width / 2
    (left, top), (across, down) = (
        each[[view.across, view.down]] for each in (start / raster.spacing, width / raster.spacing)
    )
    return grey.transform(
        (TILE, TILE),
        Image.Transform.EXTENT,
        (left, top, left + across, top + down),
        Image.Resampling.BILINEAR,
    )


def _fullest_planes(found: Raster) -> np.ndarray:
    """The middle of a box can miss a curved organ."""
    sparse = found.values[::2, ::2, ::2]
    across = sparse.sum(axis=0)
    sums = (sparse.reshape(len(sparse), -1).sum(axis=1), across.sum(axis=1), across.sum(axis=0))
    return np.array([found.centres(axis)[2 * each.argmax()] for axis, each in enumerate(sums)])


def _usual_place(result: Result, name: str) -> np.ndarray:
    """Where to look for an organ that was not found."""
    scan, heights, middle = result.working_image.box, result.coverage.heights, np.mean(structure(name).height)
    place = scan.centre
    if len(heights) and np.isfinite(middle) and result.coverage.headward[2] > 0.5:
        place[2] = np.interp(
            middle, (heights.min(), heights.max()), scan.grown(-scan.size * 0.01).walls[:, 2]
        )
    return place
