"""The folder beside the review page, from which it loads large pictures as they are needed."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image

from organloc.cohort.journal import Journal
from organloc.cohort.linking import SCOUT
from organloc.cohort.pictures import encoded, file_name
from organloc.cohort.records import Cells
from organloc.core.geometry import Box
from organloc.core.walk import OUTPUT_MARKER
from organloc.export.audit_picture import draw_plan


class PictureFolder:
    def __init__(self, path: Path, journal: Journal) -> None:
        self.path, self._journal = path, journal
        self._used: set[str] = set()
        if not path.is_dir():
            path.mkdir(parents=True)
            (path / OUTPUT_MARKER).touch()

    def shown(self, row: Cells) -> Cells:
        """Write a row's pictures, and say what the page needs to know of them."""
        own = row.get("_pictures", {})
        shown = {key: own[key] for key in ("slices", "maps", "boxes") if key in own}
        figures = dict(own.get("figures", {}))
        for name in filter(None, (own.get("slices"), own.get("maps"), *figures.values())):
            self._write(name)
        if row.get(SCOUT) and own.get("target"):
            content = encoded(self._plan(row), "JPEG")
            figures["plan"] = self._write(file_name(content, "JPEG"), content)
        return shown | {"figures": figures, "thumbnail": row.get("thumbnail")}

    def tidy(self) -> None:
        """Remove those of our pictures that the page no longer shows."""
        for entry in os.scandir(self.path):
            if entry.name not in self._used and entry.name.endswith((".jpeg", ".png")) and entry.is_file():
                file = Path(entry)
                if file_name(file.read_bytes(), file.suffix[1:]) == entry.name:
                    file.unlink()

    def _plan(self, row: Cells) -> Image.Image:
        name, extent, across = row[SCOUT]["radiograph"]
        planned, scanned = ([row[f"audit{kind}_z_{end}"] for end in ("min", "max")] for kind in ("_plan", ""))
        boxes = {organ: Box.from_walls(walls) for organ, walls in row["_pictures"]["target"].items()}
        radiograph = Image.open(io.BytesIO(self._journal.picture(name)))
        return draw_plan(
            radiograph, np.array(extent), across, None if None in planned else planned, scanned, boxes
        )

    def _write(self, name: str, content: bytes | None = None) -> str:
        self._used.add(name)
        if not (path := self.path / name).exists() or not path.stat().st_size:
            path.write_bytes(content or self._journal.picture(name))
        return name
