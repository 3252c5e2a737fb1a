"""A CSV table with a row for each organ of each scan."""

import os
from collections import defaultdict
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.structures import canonical_name
from organloc.training.datasets.listing import (
    Entry,
    Label,
    Listing,
    checked_box,
    labeller_named,
    organs_in,
    path_in,
    split_named,
)
from organloc.training.datasets.tables import Millimetres, Row, read_table

WALLS = {f"{axis}_{end}": (f"{end} {axis}",) for end in ("min", "max") for axis in "xyz"}
COLUMNS = {
    "image": ("path", "file", "filename", "scan", "ct", "image path"),
    "organ": ("structure", "organ name"),
    **WALLS,
    "patient": ("patient id", "subject"),
    "split": (),
    "box_by": ("labelled by", "labeled by"),
}
NO_VALUE = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "none", "null", "absent"}


def read_box_table(path: Path) -> Listing:
    rows = read_table(path, COLUMNS, required=["image", "organ", *WALLS])
    numbers = Millimetres(row.cells[wall] for row in rows for wall in WALLS)
    scans: dict[Path, list[Row]] = defaultdict(list)
    image = None
    for row in rows:
        # A spreadsheet saves merged cells as one value and blanks below it.
        image = path_in(path.parent, row.cells["image"]) if row.cells["image"] else image
        if image is None or not canonical_name(row.cells["organ"]):
            raise InputError(f"{row.where} names no {'organ' if image else 'image'}.")
        scans[image].append(row)
    entries = [_entry(path.parent, image, own, numbers) for image, own in scans.items()]
    return Listing(organs_in(entries), entries)


def _entry(folder: Path, image: Path, rows: list[Row], numbers: Millimetres) -> Entry:
    labels: dict[str, Label] = {}
    for row in rows:
        organ, label = canonical_name(row.cells["organ"]), _label(row, numbers)
        if labels.setdefault(organ, label) != label:
            raise InputError(f"{row.where} gives {organ} a second, different box in {image.name}.")
    patients = {row.cells["patient"] for row in rows} - {""}
    splits = {split_named(row.cells["split"], row.where) for row in rows} - {None}
    if len(patients) > 1 or len(splits) > 1:
        raise InputError(f"{rows[-1].where}: the rows of {image.name} differ in their patient or split.")
    name = Path(os.path.relpath(image, folder)).as_posix()
    return Entry(name, image, labels, next(iter(patients), ""), next(iter(splits), None))


def _label(row: Row, numbers: Millimetres) -> Label:
    empty = [wall for wall in WALLS if row.cells[wall].casefold() in NO_VALUE]
    if 0 < len(empty) < len(WALLS):
        raise InputError(f"{row.where} has no {empty[0]}. Give all six walls, or none for an absent organ.")
    walls = [numbers.read(row.cells[wall], f"{row.where}, {wall}") for wall in WALLS if not empty]
    box = checked_box(walls, row.where) if walls else None
    return Label(box_is_stated=True, box=box, box_by=labeller_named(row.cells["box_by"], row.where))
