"""Writing results in the formats that other tools open. Importing this loads no numerical library."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from organloc.core.errors import Finding, FindingHandler, InputError, report
from organloc.core.files import PathLike, Writer, write_together
from organloc.core.names import file_safe
from organloc.core.seals import seal_of
from organloc.core.structures import match_name

if TYPE_CHECKING:
    from organloc.core.results import OrganResults
    from organloc.core.volume import Volume


class Export(NamedTuple):
    """``writers`` is "module:function", imported when it is asked for.

    It takes the result and a list to add findings to, and returns a writer for each file's name.
    """

    writers: str
    files: str  # a pattern that their names match
    tasks: tuple[str, ...] = ("ct",)  # the kinds of result that have it
    default_for: tuple[str, ...] = ()
    needs_dicom: bool = False


BOTH = ("ct", "scout")
EXPORTS = {
    "json": Export("organloc.export.documents:result_json", "result.json", BOTH, BOTH),
    "maps": Export("organloc.export.maps:confidence_maps", "confidence_*.nii.gz", default_for=("ct",)),
    "labels": Export("organloc.export.maps:label_map", "organ_labels.nii.gz"),
    "slicer": Export("organloc.export.documents:slicer_json", "organs.mrk.json", BOTH, ("scout",)),
    "seg": Export("organloc.export.dicom_objects:seg", "organs.seg.dcm", needs_dicom=True),
    "rtstruct": Export("organloc.export.dicom_objects:rtstruct", "organs.rtstruct.dcm", needs_dicom=True),
    "picture": Export("organloc.export.documents:picture", "picture.png", BOTH, BOTH),
}


def match_kinds(kinds: str | Iterable[str]) -> tuple[str, ...]:
    """The members of ``EXPORTS`` that were meant, once each; refuses any other."""
    wanted = {
        match_name(kind, EXPORTS, what="export") for kind in ([kinds] if isinstance(kinds, str) else kinds)
    }
    return tuple(kind for kind in EXPORTS if kind in wanted)


def pushed_kinds(kinds: Iterable[str]) -> tuple[str, ...]:
    """What ``--push`` stores: the DICOM exports among ``kinds``, or else a SEG."""
    return tuple(kind for kind in kinds if EXPORTS[kind].needs_dicom) or ("seg",)


def default_kinds(task: str) -> tuple[str, ...]:
    return tuple(kind for kind, export in EXPORTS.items() if task in export.default_for)


def export_result(
    result: OrganResults,
    folder: PathLike,
    kinds: str | Iterable[str] | None = None,
    *,
    volume: Volume | None = None,
    overwrite: bool = False,
    on_finding: FindingHandler | None = None,
) -> list[Path]:
    """Write ``result`` into ``folder``, every file or none, and return the files.

    ``kinds`` are from ``EXPORTS``. ``volume``, if given, must be what was located. ``overwrite`` also allows
    files to be replaced that organloc did not write, or that were edited. ``on_finding`` hears what a format
    could not express; without it, that is a Python warning.
    """
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot export into {folder}: it is a file. Name a folder.")
    if volume is not None and not _is_of(result, volume):
        raise InputError(f"{volume.name} is not the volume that this result came from. Locate it again.")
    findings: list[Finding] = []
    writers: dict[str, Writer] = {}
    for kind in default_kinds(result.task) if kinds is None else match_kinds(kinds):
        if result.task not in EXPORTS[kind].tasks:
            choices = ", ".join(name for name, export in EXPORTS.items() if result.task in export.tasks)
            raise InputError(f"Scouts cannot be exported as {kind}. Choose from: {choices}.")
        writers |= resolve_name(EXPORTS[kind].writers)(result, findings)
    stale = _stale_files(result, folder)
    paths = {folder / name: writer for name, writer in writers.items()}
    written = write_together(paths, inputs=result.source.files, overwrite=overwrite, scan=result.fingerprint)
    for path in stale - set(written):
        path.unlink(missing_ok=True)
    report(dict.fromkeys(findings), on_finding)
    return written


def _is_of(result: OrganResults, volume: Volume) -> bool:
    affine = getattr(getattr(result, "grid", None), "affine", None)
    return volume.source == result.source and bool((volume.grid.affine == affine).all())


def _stale_files(result: OrganResults, folder: Path) -> set[Path]:
    """Our own unchanged exports of another scan, and our maps of organs that are absent now."""
    try:
        earlier = json.loads((folder / "result.json").read_bytes())["source"]
    except (OSError, ValueError, LookupError, TypeError):
        earlier = None
    own = {result.fingerprint, *([None] if earlier in (None, result.source) else [])}
    absent = {map_name(name) for name, organ in result.items() if organ.box is None}
    return {
        path
        for export in EXPORTS.values()
        for path in folder.glob(export.files)
        if (seal := seal_of(path))
        and (seal.scan not in own or path.name in absent)
        and path not in result.source.files
    }


def map_name(organ: str) -> str:
    return f"confidence_{file_safe(organ)}.nii.gz"
