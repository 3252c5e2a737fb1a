"""TotalSegmentator's layout: a folder for each scan, with ct.nii.gz and a mask for each organ."""

from pathlib import Path

from organloc.core.structures import usual_among
from organloc.training.datasets.listing import Entry, Listing, Mask, labels_from, organs_in, split_named
from organloc.training.datasets.tables import read_table

META_COLUMNS = {"image_id": ("id",), "split": (), "patient": ("patient id",)}


def mask_folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*/segmentations") if path.is_dir())


def read_totalsegmentator(folder: Path) -> Listing:
    meta = folder / "meta.csv"
    rows = read_table(meta, META_COLUMNS, required=["image_id"]) if meta.is_file() else []
    by_id = {row.cells["image_id"]: row for row in rows}
    entries = []
    for masks in mask_folders(folder):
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
    return Listing(organs, entries, usual_among(organs))
