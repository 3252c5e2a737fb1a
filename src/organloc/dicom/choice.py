"""Which series a path means."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from organloc.core.errors import Finding, InputError
from organloc.core.formats import VOLUME_ENDINGS, is_volume_file
from organloc.core.volume import choose_frame
from organloc.dicom.archives import is_archive
from organloc.dicom.files import DicomFile, find_files
from organloc.dicom.images import read_header, series_uid_of
from organloc.dicom.series import Record, Series, sort_into_series

MAX_LISTED = 20
# Modalities that are not counted as other series to choose from.
DERIVED_OBJECTS = (
    "RTSTRUCT",
    "RTPLAN",
    "RTDOSE",
    "SEG",
    "SR",
    "PR",
    "KO",
    "REG",
    "DOC",
)
FEW_SLICES = 0.1  # of the longest series: bolus tracking, or a few key images

# Among one patient's series, one that passes a test is taken before one that fails it.
PREFERENCES: tuple[Callable[[Series, int], bool], ...] = (
    lambda series, most: len(series.images) > FEW_SLICES * most,
    lambda series, _: series.images[0].is_axial,
    lambda series, _: not series.images[0].image_type.startswith("DERIVED"),
)


def choose_series(
    path: Path | str, records: list[Record], given: DicomFile | None, wanted: str | None, frame: int | None
) -> Series:
    """The CT volume among the ``records`` of ``path``, or the one that the ``given`` file is part of."""
    found, files = sort_into_series(records), [record.file for record in records]
    if given:
        found = [series for series in found if given in series.sources]
    candidates = [series for series in found if series.name]
    if not candidates:
        raise InputError(_why_none(path, found, [given] if given else files))
    chosen = _matching(candidates, wanted) if wanted else _preferred(candidates)
    if frame is not None and len({(series.uid, series.number) for series in chosen}) == 1:
        return chosen[choose_frame(len(chosen), frame, path)]  # the passes of one series are its frames
    if len(chosen) != 1:
        problem = f"no series {wanted!r}" if not chosen else f"{len(chosen)} CT series"
        raise InputError(f"{path} holds {problem}. Choose one with --series:\n{_listing(candidates)}")
    series = chosen[0]
    others = [each for each in found if each.tags.text("Modality") not in DERIVED_OBJECTS]
    if len(others) > 1 and not wanted and series.kind == "volume":
        finding = Finding("series_chosen", f"Used series {_line(series)}, of {len(others)} found.")
        return replace(series, findings=(finding, *series.findings))
    return series


def files_round(path: Path) -> tuple[list[DicomFile], DicomFile | None]:
    """The files to sort, and which of them ``path`` is."""
    if path.is_dir() or is_archive(path):
        return find_files([path]), None
    if path.name.upper() == "DICOMDIR":
        return find_files([path.parent]), None
    header = read_header(DicomFile(str(path)))
    if header is None:
        raise InputError(
            f"{path} is not a DICOM file, and its name ends as none of: {', '.join(VOLUME_ENDINGS)}."
        )
    files = [file for file in find_files([path.parent], nested=False) if Path(file.name).name != path.name]
    if header.frames:  # each may be long to read
        uid = header.tags.text("SeriesInstanceUID")
        files = [file for file in files if uid and series_uid_of(file) == uid]
    given = DicomFile(str(path))
    others = [
        file
        for file in files
        if Path(file.name).name.lower() != path.name.lower() or not path.samefile(file.name)
    ]
    return [*others, given], given


def _matching(candidates: list[Series], wanted: str) -> list[Series]:
    wanted = wanted.strip().casefold()
    exact = [
        series
        for series in candidates
        if wanted in (series.name, series.key, series.uid, series.description.casefold())
        or (wanted.isdecimal() and int(wanted) == series.number)
    ]
    if exact or wanted.isdecimal():
        return _preferred(exact)
    return [series for series in candidates if wanted in series.description.casefold()]


def _preferred(candidates: list[Series]) -> list[Series]:
    if len({series.images[0].patient for series in candidates}) != 1:
        return candidates
    most = max(len(series.images) for series in candidates)
    for preferred in PREFERENCES:
        candidates = [series for series in candidates if preferred(series, most)] or candidates
    return candidates


def _line(series: Series) -> str:
    description = f' "{series.description}"' if series.description else ""
    return (
        f"{series.name}{description} ({series.phase}{', ' * bool(series.phase)}{len(series.images)} slices)"
    )


def _listing(candidates: list[Series]) -> str:
    patients = list(dict.fromkeys(series.images[0].patient for series in candidates))
    lines = []
    for series in candidates[:MAX_LISTED]:
        whose = f", patient {patients.index(series.images[0].patient) + 1}" if len(patients) > 1 else ""
        lines.append(f"  {_line(series)}{whose}, in {series.path}")
    if len(candidates) > MAX_LISTED:
        lines.append(f"  and {len(candidates) - MAX_LISTED} more. For an archive, use `organloc index`.")
    return "\n".join(lines)


def _why_none(path: Path | str, found: list[Series], files: list[DicomFile]) -> str:
    if damaged := [series for series in found if series.kind == "damaged"]:
        return damaged[0].reason
    if found:
        reasons = {series.reason or "scouts (for these, use `organloc scout`)" for series in found}
        return f"{path} holds no CT volume, only: {'; '.join(sorted(reasons))}."
    if volumes := [file for file in files if is_volume_file(file.name)]:
        way_out = "Unpack it, and give" if is_archive(path) else "Give"
        return f"{path} holds no DICOM images. {way_out} one file, such as {volumes[0]}."
    if zips := [file for file in files if is_archive(file.name)]:
        return f"{path} holds no DICOM images, but it does hold {zips[0]}. Give that archive itself."
    return f"{path} holds no DICOM images." if files else f"{path} is empty."
