"""The review page: an HTML file that needs no network. Its script only ever sets text, never markup."""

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

from organloc import __version__
from organloc.cohort.audit_summary import ENDS, audited_rows, reason_left_out
from organloc.cohort.journal import Journal
from organloc.cohort.picture_folder import PictureFolder
from organloc.cohort.pictures import TILE
from organloc.cohort.records import Cells
from organloc.cohort.settings import Settings
from organloc.cohort.table import FORMULA_START, ROWS_AT_ONCE, SUMMARY_KEY
from organloc.core.errors import InputError
from organloc.core.files import OverwriteError, written_whole
from organloc.core.protocols import Protocol
from organloc.core.structures import VERTEBRA_NAMES, structure
from organloc.ct.model import CtModel

GENERATOR = '<meta name="generator" content="organloc">'
SCRIPTS = ("data", "filters", "cards", "viewer", "plots", "audit", "start")
MOST_SKIPPED = 2000  # that are listed by name
PICTURES_PER_BLOCK = 16  # the page parses a block only when it shows one of them


def check_report_path(path: Path, *, overwrite: bool) -> None:
    """Refuse a name that a browser would not open, and a file there that is not a page of ours."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"Cannot write the review page as {path.name!r}. Name a file that ends with .html.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            start = file.read(1000)
        if start and GENERATOR.encode() not in start:
            raise OverwriteError(path, "it is not a page that organloc wrote")


def write_report(table: pa.Table, journal: Journal, settings: Settings, path: Path) -> None:
    """``table`` has the rows of ``journal``. The large pictures go into a folder beside the page."""
    folder = PictureFolder(path.with_name(f"{path.stem}_pictures"), journal)
    about = {
        "organs": settings.organs,
        "colours": [f"#{bytes(structure(name).rgb).hex()}" for name in settings.organs],
        "pictures": folder.path.name,
        "skipped": list(islice(journal.skipped(), MOST_SKIPPED)),
        "protocols": {each.name: _described(each) for each in settings.audit_by},
        "model": _model_facts(settings),
    }
    write_page(table, map(folder.shown, journal.rows()), about, path)
    folder.tidy()


def write_page(table: pa.Table, pictures: Iterable[Cells | None], about: dict[str, Any], path: Path) -> None:
    """``pictures`` describe those of each row of ``table``."""
    source = files(__package__) / "page"
    page, style = ((source / name).read_text("utf-8") for name in ("page.html", "page.css"))
    script = "\n".join((source / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    head, tail = page.split("<!-- data -->")
    about = about | {
        "columns": table.column_names,
        "summary": json.loads(table.schema.metadata[SUMMARY_KEY]),
        "leftOut": list(map(reason_left_out, audited_rows(table)))
        if "audit_verdict" in table.column_names
        else [],
        "levels": [structure(name).level for name in VERTEBRA_NAMES],
        "formulaStart": FORMULA_START.pattern,
        "picturesPerBlock": PICTURES_PER_BLOCK,
        "tile": TILE,
        "release": __version__,
    }
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    pictures = iter(pictures)
    with written_whole(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write(Template(head).substitute(generator=GENERATOR, style=style, script_hash=script_hash))
        file.write(_data_block("about", about))
        for batch in table.to_batches(ROWS_AT_ONCE):
            file.write(
                _data_block("rows", list(zip(*(cells.to_pylist() for cells in batch.columns), strict=True)))
            )
        while block := list(islice(pictures, PICTURES_PER_BLOCK)):
            file.write(_data_block("pictures", block))
        file.write(Template(tail).substitute(script=script))


def _described(protocol: Protocol) -> str:
    margins = [f"{side} {mm:g} mm" for side, mm in protocol.margins.items() if side in ENDS and mm]
    tolerance = [f"tolerance {protocol.tolerance:g} mm"] * bool(protocol.tolerance)
    return "; ".join([", ".join(protocol.organs).replace("_", " "), *margins, *tolerance])


def _model_facts(settings: Settings) -> dict[str, Any]:
    patients = CtModel.read(settings.method, settings.model).calibration.patients
    return {
        "method": settings.method,
        "digest": settings.model_digest,
        "bundled": not settings.model,
        "patients": patients,
    }


def _data_block(name: str, content: Any) -> str:
    text = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")  # so no text can end the block
    return f'<script type="application/json" class="{name}">{text}</script>\n'
