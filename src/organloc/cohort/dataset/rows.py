"""Reading the rows that a data set is made from: an index, or what a person or a program saved of it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from organloc.cohort.table import FORMULA_START
from organloc.core.errors import InputError
from organloc.core.formats import is_address
from organloc.core.geometry import Box
from organloc.training.datasets.tables import Millimetres, Row, read_table

WALLS = [f"{axis}_{end}" for end in ("min", "max") for axis in "xyz"]
EXTENT = [f"extent_{wall}" for wall in WALLS]
TEXTS = (
    "path",
    "kind",
    "error",
    "series",
    "series_uid",
    "acquisition",
    "patient_key",
    "patient",
    "findings",
    "review",
)
EMPTY = ("nan", "none", "null", "na", "n/a", "<na>", "#n/a")
REVIEWS = {"accepted": ("accept", "yes", "y", "ok", "keep"), "rejected": ("reject", "no", "n")}
UNKNOWN_MARGIN = 20.0  # mm, for a table of release 0.1, which has no margins


@dataclass(frozen=True, eq=False)
class ScanRow:
    """Text is empty where the table has none."""

    path: str
    kind: str
    error: str
    series: str
    series_uid: str
    acquisition: str
    patient: str
    findings: list[str]
    review: str
    step: float  # mm between slices
    extent: Box | None  # of the scan
    is_complete: bool  # all the organs are
    boxes: dict[str, tuple[Box, np.ndarray]]  # of those that are present, with the margins of the safe box


def read_rows(table: Path | pa.Table, organs: tuple[str, ...]) -> list[ScanRow]:
    needed = ["path", *(f"{organ}_{part}" for organ in organs for part in ("status", *WALLS))]
    names = dict.fromkeys(
        (*TEXTS, "spacing_k", *EXTENT, *needed, *(f"{organ}_margins" for organ in organs)), ()
    )
    rows = _rows(table, names, needed)
    for row in rows:
        row.cells.update({name: _as_written(cell) for name, cell in row.cells.items()})
    numbers = Millimetres(
        cell for row in rows for name, cell in row.cells.items() if name.endswith(("_min", "_max"))
    )
    folder = table.parent if isinstance(table, Path) else Path()
    return [_scan_row(row, organs, numbers, folder) for row in rows]


def column_names(table: Path | pa.Table) -> list[str]:
    """Enough of them to tell which organs it has."""
    if isinstance(table, Path) and table.suffix.lower() != ".parquet":
        with table.open("rb") as file:
            return re.findall(r"\w+_status", file.read(2**20).decode(errors="replace"))
    return _arrow(table).column_names


def _arrow(table: Path | pa.Table) -> pa.Table:
    from pyarrow import parquet

    try:
        return parquet.read_table(table) if isinstance(table, Path) else table
    except pa.ArrowException as error:
        raise InputError(f"{table} is not a Parquet table: {error}") from None


def _rows(table: Path | pa.Table, names: dict[str, Any], needed: list[str]) -> list[Row]:
    if isinstance(table, Path) and table.suffix.lower() != ".parquet":
        return read_table(table, names, needed)
    whole, where = _arrow(table), table if isinstance(table, Path) else "The table"
    if missing := [name for name in needed if name not in whole.column_names]:
        raise InputError(f"{where} has no column {', '.join(missing)}.")
    records = whole.select([name for name in names if name in whole.column_names]).to_pylist()
    return [
        Row(
            f"{where}, row {number}",
            {name: "" if record.get(name) is None else str(record[name]) for name in names},
        )
        for number, record in enumerate(records, 1)
    ]


def _as_written(cell: str) -> str:
    """Without the apostrophe that kept it from being a formula, and without a program's word for nothing."""
    if cell.startswith("'") and FORMULA_START.match(cell[1:]):
        return cell[1:]
    return "" if cell.casefold() in EMPTY else cell


def _scan_row(row: Row, organs: tuple[str, ...], numbers: Millimetres, folder: Path) -> ScanRow:
    cells = row.cells

    def box(prefix: str) -> Box:
        found = Box.from_walls(
            [numbers.read(cells[f"{prefix}_{wall}"], f"{row.where}, {prefix}_{wall}") for wall in WALLS]
        )
        if (found.size < 0).any():
            raise InputError(f"{row.where}: a minimum of {prefix} is above its maximum.")
        return found

    statuses = {organ: cells[f"{organ}_status"].casefold() for organ in organs}
    if wrong := set(statuses.values()) - {"complete", "truncated", "absent", ""}:
        raise InputError(f"{row.where}: {wrong.pop()!r} is no status. Write complete, truncated or absent.")
    review = next((key for key, words in REVIEWS.items() if cells["review"].casefold() in (key, *words)), "")
    if cells["review"] and not review:
        raise InputError(
            f"{row.where}: the review is {cells['review']!r}. Write accepted or rejected, or nothing."
        )
    if not cells["path"]:
        raise InputError(f"{row.where} has no path.")
    kind = cells["kind"].casefold() or ("ct" if any(statuses.values()) else "")
    if kind not in ("ct", "scout", "") and not cells["error"]:
        raise InputError(f"{row.where}: the kind is {cells['kind']!r}. Write ct or scout.")
    present = [
        organ for organ, status in statuses.items() if status in ("complete", "truncated") and kind == "ct"
    ]
    return ScanRow(
        cells["path"] if is_address(cells["path"]) else str((folder / cells["path"]).absolute()),
        kind,
        cells["error"],
        cells["series"],
        cells["series_uid"],
        cells["acquisition"],
        cells["patient"] or cells["patient_key"],
        cells["findings"].split(),
        review,
        float(step[0].replace(",", ".")) if (step := re.match(r"\d+([.,]\d+)?", cells["spacing_k"])) else 0.0,
        box("extent") if all(cells[name] for name in EXTENT) else None,
        set(statuses.values()) == {"complete"},
        {organ: (box(organ), _margins(cells[f"{organ}_margins"], row.where)) for organ in present},
    )


def _margins(text: str, where: str) -> np.ndarray:
    if not text:
        return np.full((2, 3), UNKNOWN_MARGIN)
    if not re.fullmatch(r"\d+(\s+\d+){5}", text):
        raise InputError(f"{where}: the margins are {text!r}, not six whole numbers.")
    return np.array(text.split(), float).reshape(3, 2).T
