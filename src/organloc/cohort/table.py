"""The index table: in memory, and as a CSV or Parquet file."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from organloc.cohort.columns import FORMAT, FORMAT_COLUMN, column_types
from organloc.cohort.settings import Settings
from organloc.core.errors import InputError
from organloc.core.files import written_whole

ENDINGS = (".csv", ".parquet")
ROWS_AT_ONCE = 256
LONGEST_HEADER = 2**20  # bytes
# A spreadsheet takes a cell that starts like this for a formula. An apostrophe in front keeps it text.
FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")

TEXT = pa.string()
TYPES = {str: TEXT, float: pa.float64(), int: pa.int64(), bool: pa.bool_()}


def table_schema(settings: Settings) -> pa.Schema:
    return pa.schema({name: TYPES[kind] for name, kind in column_types(settings).items()})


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
