"""The index table: its columns, and its CSV and Parquet files."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from organloc.cohort.settings import Settings
from organloc.errors import InputError
from organloc.files import written_whole

FORMAT = 1
FORMAT_COLUMN = "organloc_format"
ENDINGS = (".csv", ".parquet")
ROWS_AT_ONCE = 256
LONGEST_HEADER = 2**20  # bytes
WALLS = [f"{axis}_{end}" for axis in "xyz" for end in ("min", "max")]
# A spreadsheet takes a cell that starts like this for a formula. An apostrophe in front keeps it text.
FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")

TEXT, NUMBER, COUNT, FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
AUDIT_COLUMNS = {
    "audit_protocol": TEXT,
    "audit_verdict": TEXT,
    "audit_scanned_mm": NUMBER,
    "audit_excess_mm": NUMBER,
    "audit_unneeded_share": NUMBER,
    **{
        f"audit_{end}_{measure}": kind
        for end in ("superior", "inferior")
        for measure, kind in (("excess_mm", NUMBER), ("short", FLAG), ("shortfall_mm", NUMBER))
    },
}


def table_schema(settings: Settings) -> pa.Schema:
    columns = {
        **dict.fromkeys(("path", "kind", "error", "series", "series_uid"), TEXT),
        "series_number": COUNT,
        "series_description": TEXT,
        **{f"size_{axis}": COUNT for axis in "ijk"},
        **{f"spacing_{axis}": NUMBER for axis in "ijk"},
        **{f"extent_{wall}": NUMBER for wall in WALLS},
        **dict.fromkeys(("views", "body_range"), TEXT),
        "certainty": NUMBER,
    }
    for organ in dict.fromkeys(settings.organs + settings.scout_organs):
        columns |= {f"{organ}_status": TEXT, f"{organ}_confidence": NUMBER, f"{organ}_cut": TEXT}
        columns |= {f"{organ}_{wall}": NUMBER for wall in WALLS}
    columns |= {f"plan_{plan}_z_{end}": NUMBER for plan in settings.protocols for end in ("min", "max")}
    if settings.protocol:
        columns |= AUDIT_COLUMNS
    columns |= {f"{organ}_crop": TEXT for organ in settings.crops}
    if settings.crops or settings.exports:
        columns["outputs"] = TEXT
    columns |= dict.fromkeys(("findings", "notes", "method", "model"), TEXT)
    return pa.schema({**columns, FORMAT_COLUMN: COUNT})


def build_table(rows: Iterable[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    cleaned = ({name: _valid(value) for name, value in row.items()} | {FORMAT_COLUMN: FORMAT} for row in rows)
    batches = iter(lambda: list(islice(cleaned, ROWS_AT_ONCE)), [])
    return pa.Table.from_batches((pa.RecordBatch.from_pylist(batch, schema) for batch in batches), schema)


def _valid(value: Any) -> Any:
    """Spell out the bytes of a file name that is not UTF-8."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value


def check_table_path(path: Path) -> None:
    """Refuse a name that tells no format, and a file there that is not ours or has been edited."""
    if path.suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot write a table as {path.name!r}. End its name with {' or '.join(ENDINGS)}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise InputError(
            f"{path} exists and is not a table as organloc wrote it, so it will not be replaced. "
            "Choose another output, or move it away."
        )


def _is_ours(path: Path) -> bool:
    if _is_csv(path):
        with path.open("rb") as file:
            header = file.readline(LONGEST_HEADER)
        # Spreadsheets and pandas save these names without quotes, so a table with someone's notes is safe.
        return header.startswith(b'"path",') and header.endswith(f',"{FORMAT_COLUMN}"\n'.encode())
    from pyarrow import parquet

    try:
        return parquet.read_schema(path).names[-1:] == [FORMAT_COLUMN]
    except pa.ArrowInvalid:
        return False


def write_table(table: pa.Table, path: Path) -> None:
    with written_whole(path) as partial, partial.open("wb") as file:
        if _is_csv(path):
            from pyarrow import csv

            names = list(map(_as_text, table.column_names))
            csv.write_csv(pa.table(list(map(_without_formulas, table.columns)), names), file)
        else:
            from pyarrow import parquet

            parquet.write_table(table, file)


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _without_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    return (
        pa.array([text and _as_text(text) for text in column.to_pylist()], TEXT)
        if column.type == TEXT
        else column
    )


def _as_text(text: str) -> str:
    return f"'{text}" if FORMULA_START.match(text) else text
