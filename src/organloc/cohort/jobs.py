"""What a worker does with a bundle of files: sort them into scans, and send each through the pipeline."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from organloc.cohort.columns import identity_cells, outcome_cells
from organloc.cohort.records import Failure, Indexed, Overview, Skipped
from organloc.cohort.settings import Settings
from organloc.cohort.survey import key_of
from organloc.core.formats import is_volume_file
from organloc.core.names import digest, plain_words
from organloc.core.walk import OUTPUT_MARKER, file_state
from organloc.dicom.archives import is_archive
from organloc.dicom.files import DicomFile, find_files
from organloc.dicom.series import Record, Series, read_records, scout_sets, sort_into_series
from organloc.pipeline import Scan, process
from organloc.reading.intensities import LabelMapError, NotCtError

DETACHED_HEADERS = (".hdr", ".nhdr", ".mhd")


@dataclass(frozen=True)
class IndexJob:
    paths: list[str]
    guessed_key: str | None  # what every image must have, if some headers were not surveyed
    settings: Settings
    counts: Sequence[int] = ()  # where the paths are the addresses of series: how many images each has

    def steps(self) -> list[Callable[[], Any]]:
        """An ``Overview``, and then one for each scan."""
        paths = self.paths
        skipped: list[tuple[str, str]] = []
        if is_volume_file(paths[0]) and not self.counts:
            scans = [Scan(Path(paths[0]))]
        else:
            try:
                records = self._records()
                if self.guessed_key and any(
                    key_of(r.images[0]) != self.guessed_key for r in records if r.images
                ):
                    return [partial(Overview, is_mixed=True)]
                scans = _sorted(records, skipped)
            except Exception as error:
                return [partial(Failure.of, error)]
        overview = partial(Overview, [identity_cells(scan, self.settings.secret) for scan in scans], skipped)
        return [overview, *(partial(index_scan, scan, self.settings) for scan in scans)]

    def _records(self) -> list[Record]:
        if not self.counts:
            return read_records(
                find_files(self.paths) if is_archive(self.paths[0]) else map(DicomFile, self.paths)
            )
        from organloc.dicom.web import address, client, retrieve, search

        client.limit_requests(self.settings.requests)
        return retrieve.records_of(map(search.Listed, map(address.Address.parse, self.paths), self.counts))


def _sorted(records: list[Record], skipped: list[tuple[str, str]]) -> list[Scan]:
    found = sort_into_series(records)
    if found and not any(series.kind == "damaged" for series in found):
        # A file that is named as DICOM but is not gets a row even where the series beside it is whole.
        found += sort_into_series(record for record in records if record.tags is None)
    skipped += [(series.reason, str(series.path)) for series in found if series.kind == "skipped"]
    skipped += [
        ("a volume file inside an archive; unpack it", str(r.file))
        for r in records
        if is_volume_file(r.file.name)
    ]
    scouts = scout_sets(image for series in found if series.kind == "scouts" for image in series.images)
    volumes = [series for series in found if series.kind in ("volume", "damaged")]
    return [*map(Scan, volumes), *(Scan(pair, "scout") for pair in scouts)]


def index_scan(scan: Scan, settings: Settings) -> Indexed | Skipped | Failure:
    from organloc.cohort.pictures import pictures_of

    options, is_file = settings.options(scan.kind), not isinstance(scan.source, Series)
    try:
        if options.crops or options.exports:
            options = replace(options, folder=_output_folder(scan, settings))
        outcome = process(scan, options)
        watched = [file for file in outcome.result.source.files if is_file and file != scan.source]
        described, pictures = pictures_of(outcome)
        return Indexed(
            outcome_cells(outcome, settings) | described,
            {str(path): file_state(path) for path in watched},
            list(map(str, [*outcome.crop_files.values(), *outcome.exported])),
            pictures,
        )
    except Exception as error:
        if reason := _reason_to_skip(scan, error):
            return Skipped(reason)
        # Mending a file's permissions, or the data file that a header names, does not change its fingerprint.
        files = [scan.source] if is_file else scan.source.files
        if any(file.suffix.lower() in DETACHED_HEADERS or not os.access(file, os.R_OK) for file in files):
            return replace(Failure.of(error), is_transient=True)
        return Failure.of(error)


def _reason_to_skip(scan: Scan, error: Exception) -> str | None:
    if not isinstance(error, NotCtError):
        return None
    from organloc.export.maps import is_our_map

    if isinstance(scan.source, Path) and is_our_map(scan.source):
        return "a confidence map"
    return "a label map" if isinstance(error, LabelMapError) else None


def _output_folder(scan: Scan, settings: Settings) -> Path:
    """Named after the scan for people, and after a digest of its first image so that no two collide."""
    series = scan.source if isinstance(scan.source, Series) else None
    path, identity = (
        (Path(series.path), f"{series.sources[0]} {series.key}") if series else (scan.source, scan.source)
    )
    name = plain_words(f"{path.parent.name[-16:]} {path.name}")
    folder = Path(settings.outputs, f"{name}-{digest(f'{scan.kind} {identity}')[:16]}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()
    for unfinished in folder.glob(".partial-*"):  # left by a kill
        unfinished.unlink(missing_ok=True)
    return folder
