"""What a child process does with a request: survey headers, or sort a bundle into scans and index each."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from organloc.cohort.scans import Scan, failure, index_scan
from organloc.cohort.settings import Settings
from organloc.cohort.survey import key_of, survey
from organloc.reading import is_volume_file
from organloc.reading.dicom.files import DicomFile, find_files, is_zip
from organloc.reading.dicom.series import Record, Series, read_records, sort_into_series

Step = Callable[[], dict[str, Any]]


def steps_of(job: str, paths: list[str], **options: Any) -> list[Step]:
    return [partial(survey, paths)] if job == "survey" else _index_steps(paths, **options)


def _index_steps(paths: list[str], guessed_key: str | None, settings: dict[str, Any]) -> list[Step]:
    """The first step lists the scans, so that each can get its row even if its own step crashes."""
    skipped = Counter[str]()
    if is_volume_file(paths[0]):
        scans = [Scan("ct", Path(paths[0]))]
    else:
        try:
            records = read_records(find_files(paths) if is_zip(paths[0]) else map(DicomFile, paths))
            if guessed_key and any(key_of(each.images[0]) != guessed_key for each in records if each.images):
                return [lambda: {"mixed": True}]
            scans, skipped = _sorted(records)
        except Exception as error:
            return [partial(failure, error)]
    overview = {"scans": list(map(_identity, scans)), "skipped": skipped}
    return [lambda: overview, *(partial(index_scan, scan, Settings(**settings)) for scan in scans)]


def _sorted(records: list[Record]) -> tuple[list[Scan], Counter[str]]:
    found = sort_into_series(records)
    if not any(series.kind == "damaged" for series in found):
        # A file that is named as DICOM but is not gets a row even where the series beside it is whole.
        strays = [record for record in records if record.tags is None]
        found += sort_into_series(strays) if found else []
    scans, skipped = [], Counter[str]()
    scouts: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for series in found:
        if series.kind == "skipped":
            skipped[series.reason] += 1
        elif series.kind == "scouts":
            study = series.tags.text("StudyInstanceUID") or series.sources[0].folder
            scouts[series.images[0].patient, study].append(series)
        else:
            scans.append(Scan("ct", series.path, series))
    for views in scouts.values():
        images = tuple(image for series in views for image in series.images)
        pair = replace(views[0], images=images, sources=tuple(dict.fromkeys(image.file for image in images)))
        scans.append(Scan("scout", pair.path, pair))
    packed = [record.file for record in records if record.file.archive and is_volume_file(record.file.name)]
    if packed:
        skipped["a volume file inside a zip; unpack it"] += len(packed)
    return scans, skipped


def _identity(scan: Scan) -> dict[str, Any]:
    cells = {"path": os.fspath(scan.path), "kind": scan.kind}
    if scan.series is None or not scan.series.images:
        return cells
    described = scan.series.describe()
    if scan.kind == "scout":  # `organloc scout` takes files, not a series
        described["series"] = None
    return cells | described
