"""CSV tables, as people type them and as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from organloc.core.errors import InputError
from organloc.training.datasets.listing import read_listing_file

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
UNDECODED = "\N{REPLACEMENT CHARACTER}"


class Row(NamedTuple):
    where: str  # its file and line, for messages
    cells: dict[str, str]  # by column; empty for one that the table lacks


def read_table(path: Path, columns: Mapping[str, Collection[str]], required: Collection[str]) -> list[Row]:
    """Read the ``columns`` of a table, each given with the other headings that it may have."""
    text = read_listing_file(path).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    lines = io.StringIO(text, newline=None).readlines()
    headings = {_plain(heading): name for name, others in columns.items() for heading in (name, *others)}
    try:
        start, delimiter, names = _find_header(lines, headings)
        if missing := [name for name in required if name not in names]:
            raise InputError(f"{path} has no column {', '.join(missing)}. It needs: {', '.join(required)}.")
        if twice := [name for name in columns if names.count(name) > 1]:
            raise InputError(f"{path} has two columns for {twice[0]}. Remove or rename one.")
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        records = [(f"{path}, line {start + 1 + reader.line_num}", cells) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from None
    rows = []
    for where, cells in records:
        found = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name}
        is_header = all(headings.get(_plain(cell)) == name for name, cell in found.items())
        is_blank = all(cell.strip("()[]").casefold() in ("", "mm") for cell in found.values())  # or units
        # A patient or a file may be called "#102". Such a row has a cell for every column that is required.
        is_comment = cells[:1] and cells[0].lstrip().startswith("#") and not _is_filled(found, required)
        if is_header or is_blank or is_comment:
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(f"{where} has more cells than the header. Quote any that hold {delimiter!r}.")
        if any(UNDECODED in cell for cell in found.values()):
            raise InputError(f"{where} is not UTF-8 text. Save the table as 'CSV UTF-8'.")
        rows.append(Row(where, dict.fromkeys(columns, "") | found))
    return rows


def _is_filled(cells: Mapping[str, str], required: Collection[str]) -> bool:
    return cells.keys() >= set(required) and sum(map(bool, cells.values())) > 1


class Millimetres:
    """Reads a table's numbers. Its unambiguous ones show whether 1,234 and 1.234 are about 1 or 1000."""

    def __init__(self, cells: Iterable[str]) -> None:
        self.marks = {mark for cell in cells if (mark := _decimal_mark(_bare(cell)))}

    def read(self, cell: str, where: str) -> float:
        text = _bare(cell)
        mark = _decimal_mark(text)
        if mark is None and re.search("[.,]", text):
            if len(self.marks) != 1 and ("," in text or self.marks):
                raise InputError(f"{where}: {cell!r} is ambiguous. Write it without a thousands separator.")
            mark = next(iter(self.marks), ".")
        grouping, mark = (".", ",") if mark == "," else (",", ".")
        if not re.fullmatch(rf"[+-]?(\d+(\{grouping}\d{{3}})*(\{mark}\d*)?|\{mark}\d+)(e[+-]?\d+)?", text):
            raise InputError(f"{where}: {cell!r} is not a number of millimetres.")
        return float(text.replace(grouping, "").replace(mark, "."))


def _bare(cell: str) -> str:
    text = re.sub(r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]", "", unicodedata.normalize("NFKC", cell).casefold())
    return re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text.removesuffix("mm"))


def _decimal_mark(text: str) -> str | None:
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
        return None
    return next(reversed(re.findall("[.,]", text)), None)


def _plain(heading: str) -> str:
    """Without case, punctuation or a note of the units: "X min (LPS, mm)" is "xmin"."""
    return re.sub(r"(lps|mm)+$", "", re.sub(r"[\W_]", "", heading.casefold()))


def _find_header(lines: list[str], headings: Mapping[str, str]) -> tuple[int, str, list[str | None]]:
    """The line and the delimiter that give the most known headings."""

    def names(line: str, delimiter: str) -> list[str | None]:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [headings.get(_plain(cell)) for cell in cells]

    candidates = [
        (number, delimiter, names(line, delimiter))
        for number, line in enumerate(lines[:MAX_TITLE_LINES])
        for delimiter in DELIMITERS
    ]
    return max(candidates, key=lambda one: len(set(one[2]) - {None}), default=(0, ",", []))
