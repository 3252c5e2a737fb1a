"""Sorting DICOM files into series, from their headers alone."""

from __future__ import annotations

import math
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from organloc.core.errors import Finding, InputError
from organloc.core.files import PathLike
from organloc.core.formats import is_address
from organloc.core.source import Source
from organloc.dicom.files import DicomFile, find_files
from organloc.dicom.images import CT_MODALITIES, DamagedFileError, Image, images_of, read_header
from organloc.dicom.privacy import without_patient
from organloc.dicom.stacks import split_into_stacks
from organloc.dicom.tags import Header, Tags

Kind = Literal["volume", "scouts", "skipped", "damaged"]

SAME_PLANE = 2e-3  # in direction cosines, and in millimetres of pixel size
OTHER_MODALITIES = {"MR": "MR", "PT": "PET", "NM": "nuclear medicine", "US": "ultrasound"}


class Record(NamedTuple):
    """What the header of one file says."""

    file: DicomFile
    tags: Tags | None  # None: it is not DICOM
    images: Sequence[Image] = ()
    error: str = ""


@dataclass(frozen=True, eq=False)
class Series:
    """Files that belong together. A DICOM series with a localizer or two passes in it gives several.

    It can be pickled, and so sent to another process.
    """

    kind: Kind
    sources: tuple[DicomFile, ...]
    tags: Tags  # of one of its images
    images: tuple[Image, ...] = ()  # of a volume, in slice order
    reason: str = ""  # why it is skipped, or the whole message for a damaged one
    name: str = ""  # what `--series` takes: the series number, with a letter where that is shared
    findings: tuple[Finding, ...] = ()
    phase: str = ""  # what tells it from the other passes of its DICOM series

    @property
    def files(self) -> tuple[Path, ...]:
        """Its files on disk, in slice order; a zip counts once."""
        return tuple(dict.fromkeys(Path(file.path) for file in self.sources if not file.is_remote))

    @property
    def path(self) -> Path | str:
        """Its file, archive or folder; or its address, which is the study's if it spans several series."""
        if self.sources[0].is_remote and len({file.path for file in self.sources}) > 1:
            return str(self.sources[0].path).rpartition("/series/")[0]
        if len(self.sources) == 1 or self.sources[0].container:
            return self.sources[0].path
        return Path(os.path.commonpath({file.folder for file in self.sources}))

    @property
    def uid(self) -> str:
        return self.tags.text("SeriesInstanceUID")

    @property
    def key(self) -> str:
        """Like ``name``, but the same whatever other series are found beside it."""
        first = [(image.position, image.frame) for image in self.images[:1]]
        identity = (self.uid, self.number, Path(self.sources[0].name).name, first)
        return f"{zlib.crc32(ascii(identity).encode()):08x}"

    @property
    def number(self) -> int | None:
        return int(self.tags.number("SeriesNumber")) if self.tags.numbers("SeriesNumber") else None

    @property
    def description(self) -> str:
        return without_patient(self.tags, "SeriesDescription")

    def source(self, path: PathLike) -> DicomSource:
        sex = self.tags.text("PatientSex").upper()
        return DicomSource("dicom", os.fspath(path), self.files, self.describe(), sex, self)

    def describe(self) -> dict[str, Any]:
        """What results say of their source. It names no patient."""
        return {
            "series": self.key,
            "series_uid": self.uid or None,
            "series_number": self.number,
            "series_description": self.description or None,
        }


@dataclass(frozen=True, eq=False, repr=False)
class DicomSource(Source):
    series: Series | None = None  # what DICOM exports refer to


def series_of(source: Source) -> Series | None:
    return source.series if isinstance(source, DicomSource) else None


def find_series(paths: PathLike | Iterable[PathLike], *, nested: bool = True) -> list[Series]:
    """Sort files, folders, archives and DICOMweb addresses into series.

    Files that are not DICOM are left out. With ``nested=False``, the folders inside a folder are not entered.
    """
    given = as_paths(paths)
    records = read_records(find_files([path for path in given if not is_address(path)], nested=nested))
    for address in filter(is_address, given):
        from organloc.dicom.web.retrieve import records_at

        records += records_at(str(address))
    return sort_into_series(records)


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def read_records(files: Iterable[DicomFile]) -> list[Record]:
    """Read the headers of ``files``. Any share of a folder can be read apart, and the records joined."""
    return [record_of(file) for file in files]


def record_of(file: DicomFile, header: Header | None = None) -> Record:
    try:
        header = header or read_header(file)
        return Record(file, header.tags, images_of(file, header)) if header else Record(file, None)
    except InputError as error:
        partial = error.tags if isinstance(error, DamagedFileError) else Tags()
        return Record(file, header.tags if header else partial, error=str(error))


def sort_into_series(records: Iterable[Record]) -> list[Series]:
    images: list[Image] = []
    damaged: list[Series] = []
    strays: list[DicomFile] = []
    others: dict[Hashable, list[tuple[DicomFile, Tags]]] = defaultdict(list)
    for file, tags, found, error in records:
        images += found
        if tags is None:
            strays += [file] if file.name.lower().endswith((".dcm", ".ima")) else []
        elif error:
            damaged.append(Series("damaged", (file,), tags, reason=error))
        elif not found and tags.text("Modality"):
            others[tags.text("SeriesInstanceUID"), file.folder, tags.text("Modality")].append((file, tags))
    series = [part for group in _by_identity(images) for part in _split(group)]
    for members in others.values():
        tags = members[0][1]
        reason = f"not an image ({tags.text('Modality')})"
        series.append(Series("skipped", tuple(file for file, _ in members), tags, reason=reason))
    return _named(_with_damage(series, damaged, strays))


def scout_sets(images: Iterable[Image]) -> list[Series]:
    """Group scouts by patient and study.

    Two lone views in a folder are a pair, whatever their studies' UIDs.
    """
    studies: dict[tuple[str, str], list[Image]] = defaultdict(list)
    for image in images:
        studies[image.patient, image.tags.text("StudyInstanceUID") or image.file.folder].append(image)
    sets: list[list[Image]] = []
    lone: dict[tuple[str, str], list[list[Image]]] = defaultdict(list)
    for (patient, _), members in studies.items():
        (lone[patient, members[0].file.folder] if len(members) == 1 else sets).append(members)
    for alone in lone.values():
        views = {abs(image.normal[1]) > abs(image.normal[0]) for (image,) in alone}
        sets += [[image for (image,) in alone]] if len(views) == len(alone) else alone
    return [_series("scouts", members) for members in sets]


def _by_identity(images: list[Image]) -> Iterable[list[Image]]:
    """Group by series UID. Where anonymisation left none, or a new one in each file, group by folder."""
    uids = [image.tags.text("SeriesInstanceUID") for image in images]
    sharing = Counter(uids)
    groups: dict[Hashable, list[Image]] = defaultdict(list)
    for image, uid in zip(images, uids, strict=True):
        tags = image.tags
        where = uid if uid and sharing[uid] > 1 else (image.file.folder, tags.get("SeriesDescription"))
        groups[image.patient, where, tags.numbers("SeriesNumber"), tags.text("Modality")].append(image)
    return groups.values()


def _split(images: list[Image]) -> Iterator[Series]:
    modality = images[0].tags.text("Modality").upper()
    if modality not in CT_MODALITIES:
        yield _series("skipped", images, f"{OTHER_MODALITIES.get(modality, modality)}, not CT")
        return
    if lacking := _missing_parts(images):
        yield _series("damaged", images, lacking)
        return
    unusable: dict[str, list[Image]] = defaultdict(list)
    scouts, slices = [], []
    for image in images:
        if image.is_colour:
            unusable["a colour (RGB) capture, not CT slices"].append(image)
        elif image.is_derived_map:
            unusable["a perfusion or spectral map, not Hounsfield units"].append(image)
        elif not image.is_placed:
            lacking = "ImagePositionPatient, ImageOrientationPatient or PixelSpacing"
            unusable[f"images with no place in the patient (they lack {lacking})"].append(image)
        elif image.is_localizer and image.may_be_scout:
            scouts.append(image)
        else:
            slices.append(image)
    for parallel in _by_plane(slices):
        for stack in split_into_stacks(parallel):
            if len(stack.images) > 1:
                yield replace(_series("volume", stack.images), findings=stack.findings, phase=stack.phase)
            elif parallel[0].may_be_scout:
                scouts += stack.images
            else:
                unusable["a single slice, not a volume"] += stack.images
    if scouts:
        yield _series("scouts", scouts)
    for reason, members in unusable.items():
        yield _series("skipped", members, reason)


def _missing_parts(images: list[Image]) -> str:
    """What to say if the images are of a concatenation that is not all there."""
    parts: dict[tuple[str, int], dict[int, DicomFile]] = defaultdict(dict)
    for tags, file in ((image.tags, image.file) for image in images if "ConcatenationUID" in image.tags):
        whole = tags.text("ConcatenationUID"), tags.integer("InConcatenationTotalNumber")
        parts[whole][tags.integer("InConcatenationNumber")] = file
    for (_, total), files in parts.items():
        if len(files) < max(total, *files, 2):
            return f"{files[min(files)]} is a part of a scan whose other parts are not in its folder."
    return ""


def _by_plane(images: list[Image]) -> list[list[Image]]:
    """Group images of one size, direction and pixel spacing, give or take rounding."""
    groups: dict[tuple[float, ...], list[Image]] = {}
    for image in images:
        plane = (*image.shape, *image.orientation, *image.spacing)
        if plane not in groups:
            plane = next((known for known in groups if math.dist(known, plane) < SAME_PLANE), plane)
        groups.setdefault(plane, []).append(image)
    return list(groups.values())


def _series(kind: Kind, images: list[Image], reason: str = "") -> Series:
    files = tuple(dict.fromkeys(image.file for image in images))
    return Series(kind, files, images[0].tags, tuple(images), reason)


def _with_damage(series: list[Series], damaged: list[Series], strays: list[DicomFile]) -> list[Series]:
    """Mark the volumes that a broken file is, or may be, a slice of."""
    marked, blamed = [], set()
    for one in series:
        if one.kind == "volume" and (damaged or strays):
            folders = {file.folder for file in one.sources}
            own = [broken for broken in damaged if _may_belong(broken, one, folders)]
            blamed.update(own)
            # A file with no trace of DICOM in it is taken for a slice only if one is missing.
            stray = next((file for file in strays if file.folder in folders), None)
            if own:
                one = replace(one, kind="damaged", reason=own[0].reason)
            elif stray and any(finding.code == "slice_gap" for finding in one.findings):
                one = replace(one, kind="damaged", reason=_not_dicom(stray))
            elif stray:
                finding = Finding("file_ignored", f"Ignored {stray}, which is not DICOM.")
                one = replace(one, findings=(*one.findings, finding))
        marked.append(one)
    if not series:
        damaged = damaged + [Series("damaged", (file,), Tags(), reason=_not_dicom(file)) for file in strays]
    return marked + [broken for broken in damaged if broken not in blamed]


def _not_dicom(file: DicomFile) -> str:
    return str(DamagedFileError(file, "it does not begin as a DICOM file does"))


def _may_belong(broken: Series, volume: Series, folders: set[str]) -> bool:
    if broken.tags.text("Modality") not in CT_MODALITIES or "LOCALIZER" in broken.tags.text("ImageType"):
        return False
    if broken.uid and volume.uid:
        return volume.uid == broken.uid
    return broken.sources[0].folder in folders


def _named(series: list[Series]) -> list[Series]:
    """Name each stack of slices by its series number, with a letter where several have the same."""
    series = sorted(series, key=lambda one: (one.number is None, one.number, one.sources[0].folder))
    stacks = [one for one in series if one.kind in ("volume", "damaged") and one.images]
    sharing, seen = Counter(one.number or 0 for one in stacks), Counter[int]()
    names = {}
    for one in stacks:
        number = one.number or 0
        turn, letter = divmod(seen[number], 26)
        names[one] = f"{number}{chr(ord('a') + letter)}{turn or ''}" if sharing[number] > 1 else str(number)
        seen[number] += 1
    return [replace(one, name=names.get(one, "")) for one in series]
