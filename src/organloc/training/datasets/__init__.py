"""Reading labelled CT data sets."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.structures import match_names
from organloc.training.datasets.box_table import read_box_table
from organloc.training.datasets.case import Case, Dataset
from organloc.training.datasets.listing import Entry, Listing, Split, read_json
from organloc.training.datasets.loading import load_entry
from organloc.training.datasets.manifest import read_manifest
from organloc.training.datasets.nnunet import read_nnunet
from organloc.training.datasets.totalsegmentator import mask_folders, read_totalsegmentator

VALIDATION_SHARE = 0.2
MAX_ORGANS = 255
TABLE_ENDINGS = (".csv", ".tsv", ".txt")
LAYOUTS = (
    "a manifest (cases.json), a table of boxes (boxes.csv), nnU-Net's dataset.json, or TotalSegmentator's "
    "folders of ct.nii.gz and segmentations/"
)


def read_dataset(path: PathLike, organs: str | Iterable[str] | None = None, *, seed: int = 0) -> Dataset:
    """List the cases of the data set at ``path``, which is its folder or the file that describes it.

    ``organs`` chooses among those that it labels. ``seed`` draws the split by patient, if it has none.
    """
    try:
        listing = _listing(Path(path).expanduser())
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    if not listing.organs or not listing.entries:
        raise InputError(f"{path} lists no labelled scans.")
    names = match_names(organs, listing.organs) if organs else listing.usual_organs or listing.organs
    if len(names) > MAX_ORGANS:
        raise InputError(f"{path} labels {len(names)} organs. Choose at most {MAX_ORGANS}.")
    entries = [entry for entry in listing.entries if not entry.labels.keys().isdisjoint(names)]
    _check_entries(entries, names)
    splits = _splits(listing.entries, seed)
    cases = (
        Case(e.id, _patient(e), splits[_patient(e)], partial(load_entry, e, names), **e.details)
        for e in entries
    )
    return Dataset(names, tuple(cases), listing.not_ct)


def _listing(path: Path) -> Listing:
    if path.is_dir():
        described = [
            path / name for name in ("cases.json", "dataset.json", "boxes.csv") if (path / name).is_file()
        ]
        if described:
            return _listing(described[0])
        if mask_folders(path):
            return read_totalsegmentator(path)
        raise InputError(f"{path} holds no data set. organloc reads {LAYOUTS}.")
    if path.name == "meta.csv" and mask_folders(path.parent):
        return read_totalsegmentator(path.parent)
    if path.suffix.lower() in TABLE_ENDINGS:
        return read_box_table(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its table as 'CSV UTF-8'.")
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    content = read_json(path) if path.suffix.lower() == ".json" else None
    if isinstance(content, dict) and "cases" in content:
        return read_manifest(path, content)
    if isinstance(content, dict) and "labels" in content:
        return read_nnunet(path, content)
    raise InputError(f"{path} does not describe a data set. organloc reads {LAYOUTS}.")


def _check_entries(entries: list[Entry], organs: tuple[str, ...]) -> None:
    """Find now what would otherwise stop a training run halfway."""
    if repeated := [name for name, count in Counter(entry.id for entry in entries).items() if count > 1]:
        raise InputError(f"The case {repeated[0]} is listed twice.")
    for entry in entries:
        masks = {mask.path for name in organs if name in entry.labels for mask in entry.labels[name].masks}
        if missing := [file for file in (entry.image, *sorted(masks)) if not file.exists()]:
            raise InputError(f"The case {entry.id} needs {missing[0]}, which does not exist.")


def _patient(entry: Entry) -> str:
    return entry.patient or entry.id


def _splits(entries: list[Entry], seed: int) -> dict[str, Split]:
    """Each patient's split. One who is given none trains, unless nobody is given one."""
    stated: dict[str, set[Split]] = defaultdict(set)
    for entry in entries:
        stated[_patient(entry)].update([entry.split] if entry.split else [])
    if leaked := [patient for patient, splits in stated.items() if len(splits) > 1]:
        raise InputError(f"The patient {leaked[0]} is in both splits. Put all of a patient's scans in one.")
    splits: dict[str, Split] = {patient: next(iter(own), "train") for patient, own in stated.items()}
    if not any(stated.values()) and len(stated) > 1:
        # Ranking by a hash leaves most patients where they are when the data set grows or is reordered.
        ranked = sorted(stated, key=lambda patient: hashlib.sha256(ascii((seed, patient)).encode()).digest())
        splits.update(
            (patient, "validation") for patient in ranked[: max(1, round(VALIDATION_SHARE * len(ranked)))]
        )
    seen: dict[Path, Split] = {}
    for entry in entries:
        if seen.setdefault(entry.image.resolve(), splits[_patient(entry)]) != splits[_patient(entry)]:
            raise InputError(f"{entry.image} is in both splits. Give its cases one patient.")
    return splits
