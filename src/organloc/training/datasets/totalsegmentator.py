"""TotalSegmentator's layout: a folder for each scan, with ct.nii.gz and a mask for each organ."""

import re
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.structures import group
from organloc.training.datasets.listing import Entry, Listing, Mask, labels_from, organs_in, split_named
from organloc.training.datasets.tables import Row, read_table

META_COLUMNS = {"image_id": ("id",), "split": (), "patient": ("patient id",)}


def mask_folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*/segmentations") if path.is_dir())


def read_totalsegmentator(folder: Path) -> Listing:
    meta = folder / "meta.csv"
    rows = read_table(meta, META_COLUMNS, required=["image_id"]) if meta.is_file() else []
    folders = mask_folders(folder)
    by_id = _rows_by_folder(rows, [masks.parent.name for masks in folders])
    entries = []
    for masks in folders:
        scan, row = masks.parent, by_id.get(masks.parent.name)
        image = scan / "ct.nii" if (scan / "ct.nii").exists() else scan / "ct.nii.gz"
        files = sorted(file for file in masks.glob("[!.]*") if file.name.endswith((".nii", ".nii.gz")))
        labels = labels_from({file.name.partition(".nii")[0]: [Mask(file)] for file in files})
        patient, split = (
            (row.cells["patient"], split_named(row.cells["split"], row.where)) if row else ("", None)
        )
        entries.append(Entry(scan.name, image, labels, patient, split))
    organs = organs_in(entries)
    # The public set has over a hundred structures; a user's own few are all wanted.
    usual = tuple(name for name in group("default") if name in organs)
    is_many = len(usual) == len(group("default")) or len(organs) > 2 * len(group("default"))
    return Listing(organs, entries, usual if usual and is_many else organs)


def _rows_by_folder(rows: list[Row], folders: list[str]) -> dict[str, Row]:
    """A spreadsheet takes an id for a number, and drops its leading zeros."""

    def as_number(name: str) -> str:
        return re.sub(r"^0+(?=\d)|\.0$", "", name) if re.fullmatch(r"[\d.]+", name) else name.casefold()

    exact, loose = (
        {row.cells["image_id"]: row for row in rows},
        {as_number(row.cells["image_id"]): row for row in rows},
    )
    if len(loose) < len(exact) or len(set(map(as_number, folders))) < len(folders):
        loose = {}
    matched = {name: row for name in folders if (row := exact.get(name) or loose.get(as_number(name)))}
    unused = (
        [row for row in exact.values() if row not in matched.values()] if len(matched) < len(folders) else []
    )
    if unused:
        unlisted = next(name for name in folders if name not in matched)
        raise InputError(
            f"{unused[0].where} names {unused[0].cells['image_id']!r}, which is no folder, and the folder "
            f"{unlisted} has no row. Its split and patient would be lost: mend the id."
        )
    return matched
