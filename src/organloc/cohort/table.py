"""The index table: in memory, and as a CSV or Parquet file."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from organloc.cohort.columns import FORMAT, FORMAT_COLUMN, column_types
from organloc.cohort.journal import Journal
from organloc.cohort.settings import Settings
from organloc.core.errors import InputError
from organloc.core.files import OverwriteError, written_whole

SUMMARY_KEY = b"organloc"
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
    cleaned = (
        {name: _valid(value) for name, value in row.items() if name[0] != "_"} | {FORMAT_COLUMN: FORMAT}
        for row in rows
    )
    batches = iter(lambda: list(islice(cleaned, ROWS_AT_ONCE)), [])
    return pa.Table.from_batches((pa.RecordBatch.from_pylist(batch, schema) for batch in batches), schema)


def _valid(value: Any) -> Any:
    """Spell out the bytes of a file name that is not UTF-8."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot write a table as {path.name!r}. End its name with {' or '.join(ENDINGS)}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")


def vouch_for(path: Path, journal: Journal) -> None:
    """Refuse unless ``path`` holds nothing, or a table as it was written from ``journal``."""
    if not path.exists() or not path.stat().st_size or journal.wrote(digest := _digest(path)):
        return
    # A journal that is new, or from release 0.1.0, has no digest. Its rows can still vouch for the table's.
    for stored, own in zip_longest(stored_rows(path), journal.rows()):
        cells = [
            (cell, name) for name, cell in (stored or {}).items() if name != "patient_key"
        ]  # it has a new secret
        if not (cells and own and all(_is_same(cell, own.get(name)) for cell, name in cells)):
            raise OverwriteError(path)
    journal.note_written(digest)


def stored_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a table without their format; one empty row if organloc would not have saved it so."""
    from pyarrow import csv, parquet

    try:
        if _is_csv(path):
            with path.open("rb") as file:
                header = file.readline(LONGEST_HEADER)
            names = header.decode().strip().replace('"', "").split(",")
            # Other programs leave out the quotes.
            is_as_saved = header.startswith(b'"path",') and header.endswith(b'"\n')
            as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT))
            table = csv.read_csv(
                path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=as_text
            )
        else:
            table = parquet.read_table(path)
            is_as_saved = set(table.schema.metadata or ()) == {SUMMARY_KEY}
    except (pa.ArrowException, UnicodeError):
        is_as_saved = False
    if not is_as_saved or table.column_names[-1] != FORMAT_COLUMN:
        yield {}
        return
    for batch in table.drop_columns(FORMAT_COLUMN).to_batches(ROWS_AT_ONCE):
        yield from batch.to_pylist()


def _is_same(stored: Any, own: Any) -> bool:
    if stored == own or not isinstance(stored, str):
        return bool(stored == _valid(own))
    if isinstance(own, str):
        return stored in (_valid(own), _as_text(_valid(own)))
    return stored in (
        "" if own is None else str(own).lower(),
        str(own).removesuffix(".0"),
        f"{own or 0:f}".rstrip("0"),
    )


def write_table(table: pa.Table, path: Path, journal: Journal) -> None:
    with written_whole(path) as partial:
        with partial.open("wb") as file:
            if _is_csv(path):
                from pyarrow import csv

                names = list(map(_as_text, table.column_names))
                csv.write_csv(pa.table(list(map(_without_formulas, table.columns)), names), file)
            else:
                from pyarrow import parquet

                parquet.write_table(table, file)
        journal.note_written(_digest(partial))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
