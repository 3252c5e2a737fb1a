"""``dataset``: from a table to an nnU-Net v2 data set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from organloc import __version__
from organloc.cohort.dataset import choosing, manifest
from organloc.cohort.dataset.cutting import Cutting, forget_listings, renumbered
from organloc.cohort.dataset.manifest import CropRecord
from organloc.cohort.dataset.pairing import paired
from organloc.cohort.dataset.rows import ScanRow, column_names, read_rows
from organloc.core.errors import InputError, LoginError
from organloc.core.files import OverwriteError, PathLike, write_together
from organloc.core.formats import is_address
from organloc.core.seals import seal_of
from organloc.core.structures import canonical_name, match_name, match_names
from organloc.core.walk import OUTPUT_MARKER
from organloc.export.documents import write_json
from organloc.progress import tracked_map
from organloc.training.datasets.listing import read_json

if TYPE_CHECKING:
    from pandas import DataFrame

DESCRIPTION, SPLITS = "dataset.json", "splits_final.json"


@dataclass
class DatasetSummary:
    cases: list[str] = field(default_factory=list)  # in the data set
    written: int = 0  # by this call; the others were there
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by the rule
    unpaired: list[str] = field(default_factory=list)  # a message for each scan without one label file
    failed: list[str] = field(default_factory=list)  # likewise, for each that could not be cut


def dataset(
    table: "PathLike | pa.Table | DataFrame",
    organs: str | Iterable[str],
    output: PathLike,
    *,
    labels: PathLike | None = None,
    margin: float | None = None,
    include: str | Iterable[str] = (),
    overwrite: bool = False,
) -> DatasetSummary:
    """Write crops round ``organs`` into the folder ``output``, as an nnU-Net v2 data set.

    A later call resumes. ``table`` is an index or the review page's export; a folder or a DICOMweb address is
    indexed first. ``labels`` is a folder of label files. Crops are cut to the safe box, or ``margin``
    millimetres round the box, and grow to hold the labelled organ. ``include`` keeps rows that are otherwise
    left out: "truncated", "rejected", "repaired" or "reconstructions". ``overwrite`` also replaces files that
    are not ours, or were edited.
    """
    folder, summary = Path(output), DatasetSummary()
    include = [
        match_name(word, choosing.INCLUDES, what="kind of row")
        for word in ([include] if isinstance(include, str) else include)
    ]
    if margin is not None and not 0 <= margin < float("inf"):
        raise InputError(f"The margin must be 0 mm or more, not {margin}.")
    for path in (folder / DESCRIPTION, folder / SPLITS):
        if path.exists() and not (overwrite or seal_of(path)):
            raise OverwriteError(path)
    rows, names = _rows(table, [organs] if isinstance(organs, str) else list(organs))
    chosen = choosing.by_rules(rows, len(names), include, summary.left_out)
    files = (
        _label_files(chosen, rows, Path(labels), names, summary)
        if labels and chosen
        else dict.fromkeys(chosen)
    )
    kept = (
        list(files) if choosing.RECONSTRUCTIONS in include else choosing.one_of_each_acquisition(list(files))
    )
    summary.left_out += Counter({"another reconstruction of an acquisition": len(files) - len(kept)})
    if not kept:
        counts = "; ".join(f"{reason}: {count}" for reason, count in summary.left_out.items())
        raise InputError(
            " ".join([f"No row is left to crop ({counts or 'the table is empty'}).", *summary.unpaired[:5]])
        )

    stated = _stated_names(Path(labels)) if labels else {}
    named = tuple(value for value, name in stated.items() if canonical_name(name) in names)
    cuttings = [Cutting(row, files[row], margin, named) for row in sorted(kept, key=lambda row: row.path)]
    records = _cut_all(cuttings, folder, summary, overwrite)
    patients = {each.case: each.row.patient or each.row.acquisition or each.case for each in cuttings}
    _describe(records, {case: patients[case] for case in records if labels}, stated, folder, overwrite)
    summary.cases = sorted(records)
    return summary


def _rows(table: Any, organs: list[str]) -> tuple[list[ScanRow], tuple[str, ...]]:
    if not organs:
        raise InputError("Name at least one organ to crop to.")
    if hasattr(table, "to_parquet"):
        table = pa.Table.from_pandas(table)
    elif not isinstance(table, pa.Table):
        if is_address(table) or Path(table).is_dir():
            from organloc.cohort.run import index

            table = index(table, organs=organs)
        elif not (table := Path(table)).exists():
            raise InputError(f"There is no table {table}.")
    known = [name.removesuffix("_status") for name in column_names(table) if name.endswith("_status")]
    try:
        names = match_names(organs, dict.fromkeys(known)) if known else tuple(map(canonical_name, organs))
    except InputError as error:
        raise InputError(f"{error} `organloc index --organ` adds others to a table.") from None
    return read_rows(table, names), names


def _label_files(
    chosen: list[ScanRow], rows: list[ScanRow], folder: Path, organs: Sequence[str], summary: DatasetSummary
) -> dict[ScanRow, Any]:
    found = paired(chosen, [row.path for row in rows], folder, organs)
    labelled = {row.acquisition for row, files in found.items() if len(files) == 1} - {""}
    for row, files in found.items():
        if len(files) != 1 and row.acquisition in labelled:
            summary.left_out["another reconstruction of an acquisition"] += 1
        elif len(files) != 1:
            summary.left_out["its label file is " + ("ambiguous" if files else "missing")] += 1
            names = " or ".join(map(str, dict.fromkeys(files))) + " (which fits another scan too)" * (
                len(set(files)) == 1
            )
            summary.unpaired.append(
                f"The label file of {row.path} is " + (f"ambiguous: {names}." if files else "missing.")
            )
    return {row: files[0] for row, files in found.items() if len(files) == 1}


def _stated_names(labels: Path) -> dict[int, str]:
    """From a dataset.json, nnU-Net's or the Decathlon's, in or beside the folder."""
    for path in (labels / DESCRIPTION, labels.absolute().parent / DESCRIPTION):
        if (
            path.is_file()
            and isinstance(content := read_json(path), dict)
            and isinstance(content.get("labels"), dict)
        ):
            pairs = [
                (key, value) if str(key).isdecimal() else (value, key)
                for key, value in content["labels"].items()
            ]
            return {int(value): str(name) for value, name in pairs if str(value).isdecimal() and int(value)}
    return {}


def _cut_all(
    cuttings: list[Cutting], folder: Path, summary: DatasetSummary, overwrite: bool
) -> dict[str, CropRecord]:
    """Crops that are no longer wanted are removed, unless they were edited."""
    earlier, lock = manifest.read_manifest(folder), Lock()
    if not folder.is_dir():
        folder.mkdir(parents=True)
        (folder / OUTPUT_MARKER).touch()
    manifest.write_manifest(folder, earlier)

    def done(cutting: Cutting) -> CropRecord | None:
        record = earlier.get(cutting.case)
        if record and record.basis == cutting.basis and all(path.exists() for path in record.files(folder)):
            return record
        try:
            record = cutting.run(folder, overwrite)
        except LoginError:
            raise
        except InputError as error:
            summary.failed.append(
                str(error) if cutting.row.path in str(error) else f"{cutting.row.path}: {error}"
            )
            return None
        with lock, (folder / manifest.NAME).open("ab") as file:
            file.write(manifest.line_of(record))
            summary.written += 1
        return record

    try:
        records = {record.case: record for record in tracked_map(done, cuttings, "Cropping") if record}
    finally:
        forget_listings()
    if not records:
        raise InputError(" ".join(["No scan could be cropped.", *summary.failed[:5]]))
    wanted = {path for record in records.values() for path in record.files(folder)}
    for path in {path for record in earlier.values() for path in record.files(folder)} - wanted:
        if seal_of(path):
            path.unlink()
        elif path.exists():
            summary.failed.append(
                f"{path} is no longer part of the data set, but it was edited. Move it away."
            )
    return records


def _describe(
    records: dict[str, CropRecord],
    patients: dict[str, str],
    stated: dict[int, str],
    folder: Path,
    overwrite: bool,
) -> None:
    """nnU-Net wants the labels numbered 1, 2, 3 and so on, which a user's need not be."""
    values = sorted({own for record in records.values() for own, _ in record.values})
    numbers = {value: number for number, value in enumerate(values, 1)}
    with (folder / manifest.NAME).open("ab", buffering=0) as file:
        for case, record in records.items():
            records[case] = renumbered(record, numbers, folder, overwrite)
            file.write(manifest.line_of(records[case]) * (records[case] != record))
    manifest.write_manifest(folder, records)

    votes = Counter(pair for record in records.values() for pair in record.organs.items())
    names = dict(stated)
    for (organ, value), _ in votes.most_common():
        if organ not in map(canonical_name, names.values()):
            names.setdefault(value, organ)
    description = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0}
        | {names.get(value, f"label_{value}"): numbers[value] for value in values},
        "numTraining": len(patients),
        "file_ending": manifest.ENDING,
        "overwrite_image_reader_writer": "NibabelIOWithReorient",  # the crops keep their scans' own axes
        "description": f"Crops by organloc {__version__}",
    }
    contents: dict[Path, Any] = {folder / DESCRIPTION: description}
    if splits := choosing.folds(patients):
        contents[folder / SPLITS] = splits
    elif seal_of(folder / SPLITS):
        (folder / SPLITS).unlink()
    writers = {path: partial(write_json, content) for path, content in contents.items()}
    write_together(writers, overwrite=overwrite)
