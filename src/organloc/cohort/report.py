"""The review page: one HTML file that needs no network. Its script only ever sets text, never markup."""

import base64
import hashlib
import json
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any

import pyarrow as pa

from organloc.cohort.table import FORMULA_START, ROWS_AT_ONCE
from organloc.core.errors import InputError
from organloc.core.files import OverwriteError, written_whole

GENERATOR = '<meta name="generator" content="organloc">'
THUMBNAILS_PER_BLOCK = 16  # the page parses a block only when it shows one of them


def check_report_path(path: Path, *, overwrite: bool) -> None:
    """Refuse a name that a browser would not open, and a file there that is not a page of ours."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"Cannot write the review page as {path.name!r}. Name a file that ends with .html.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            start = file.read(1000)
        if start and GENERATOR.encode() not in start:
            raise OverwriteError(path, "it is not a page that organloc wrote")


def write_report(
    table: pa.Table, thumbnails: Iterable[str | None], summary: dict[str, Any], path: Path
) -> None:
    """``thumbnails`` are WebP in base64, one for each row of ``table``."""
    page, style, script = (
        files(__package__).joinpath("page", name).read_text("utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    head, tail = page.split("<!-- data -->")
    about = {
        "columns": table.column_names,
        "summary": summary,
        "formulaStart": FORMULA_START.pattern,
        "thumbnailsPerBlock": THUMBNAILS_PER_BLOCK,
    }
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    thumbnails = iter(thumbnails)
    with written_whole(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write(Template(head).substitute(generator=GENERATOR, style=style, script_hash=script_hash))
        file.write(_data_block("about", about))
        for batch in table.to_batches(ROWS_AT_ONCE):
            file.write(
                _data_block("rows", list(zip(*(cells.to_pylist() for cells in batch.columns), strict=True)))
            )
        while block := list(islice(thumbnails, THUMBNAILS_PER_BLOCK)):
            file.write(_data_block("thumbnails", block))
        file.write(Template(tail).substitute(script=script))


def _data_block(name: str, content: Any) -> str:
    text = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")  # so no text can end the block
    return f'<script type="application/json" class="{name}">{text}</script>\n'
