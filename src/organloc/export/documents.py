"""The exports that volumes and scouts share: JSON, markups for 3D Slicer, and the picture."""

import json
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from organloc.core.errors import Finding
from organloc.core.files import Writer
from organloc.core.results import OrganResults
from organloc.core.seals import BLANK
from organloc.export.slicer import slicer_markups

PAINTERS = {"ct": "organloc.export.picture:draw_volume", "scout": "organloc.export.scout_picture:draw_scouts"}


def result_json(result: OrganResults, findings: list[Finding]) -> dict[str, Writer]:
    def write(path: Path) -> None:  # by now, the other exports have added their findings
        write_json(replace(result, findings=(*result.findings, *dict.fromkeys(findings))).to_dict(), path)

    return {"result.json": write}


def slicer_json(result: OrganResults, findings: list[Finding]) -> dict[str, Writer]:
    return {"organs.mrk.json": lambda path: write_json(slicer_markups(result), path)}


def picture(result: OrganResults, findings: list[Finding]) -> dict[str, Writer]:
    return {"picture.png": lambda path: save_picture(resolve_name(PAINTERS[result.task])(result), path)}


def save_picture(image: Any, path: Path) -> None:
    from PIL.PngImagePlugin import PngInfo

    comment = PngInfo()
    comment.add_text("Software", BLANK.decode())
    image.save(path, "PNG", compress_level=1, pnginfo=comment)


def write_json(content: Any, path: Path) -> None:
    path.write_bytes(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
