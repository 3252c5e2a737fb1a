"""Writing results in the formats that other tools open. Importing this loads no numerical library."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from organloc.core.errors import Finding, FindingHandler, InputError, report
from organloc.core.files import PathLike, Writer, write_together
from organloc.core.structures import match_name

if TYPE_CHECKING:
    from organloc.core.results import OrganResults
    from organloc.core.volume import Volume


class Export(NamedTuple):
    """``writers`` is "module:function", imported when it is asked for.

    It takes the result and a list to add findings to, and returns a writer for each file's name.
    """

    writers: str
    tasks: tuple[str, ...] = ("ct",)  # the kinds of result that have it
    default_for: tuple[str, ...] = ()
    needs_dicom: bool = False


BOTH = ("ct", "scout")
EXPORTS = {
    "json": Export("organloc.export.documents:result_json", BOTH, BOTH),
    "maps": Export("organloc.export.maps:confidence_maps", default_for=("ct",)),
    "labels": Export("organloc.export.maps:label_map"),
    "slicer": Export("organloc.export.documents:slicer_json", BOTH, ("scout",)),
    "seg": Export("organloc.export.dicom_objects:seg", needs_dicom=True),
    "rtstruct": Export("organloc.export.dicom_objects:rtstruct", needs_dicom=True),
    "picture": Export("organloc.export.documents:picture", BOTH, BOTH),
}


def match_kinds(kinds: str | Iterable[str]) -> tuple[str, ...]:
    """The members of ``EXPORTS`` that were meant, once each; refuses any other."""
    wanted = {
        match_name(kind, EXPORTS, what="export") for kind in ([kinds] if isinstance(kinds, str) else kinds)
    }
    return tuple(kind for kind in EXPORTS if kind in wanted)


def default_kinds(task: str) -> tuple[str, ...]:
    return tuple(kind for kind, export in EXPORTS.items() if task in export.default_for)


def export_result(
    result: OrganResults,
    folder: PathLike,
    kinds: str | Iterable[str] | None = None,
    *,
    volume: Volume | None = None,
    on_finding: FindingHandler | None = None,
) -> list[Path]:
    """Write ``result`` into ``folder``, every file or none, and return the files.

    ``kinds`` are from ``EXPORTS``. ``volume``, if given, must be what was located. ``on_finding`` hears what
    a format could not express; without it, that is a Python warning.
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
    written = write_together(
        {folder / name: each for name, each in writers.items()}, inputs=result.source.files
    )
    if any(folder.glob("confidence_*")):
        resolve_name("organloc.export.maps:remove_stale_maps")(result, folder)
    report(dict.fromkeys(findings), on_finding)
    return written


def _is_of(result: OrganResults, volume: Volume) -> bool:
    affine = getattr(getattr(result, "grid", None), "affine", None)
    return volume.source == result.source and bool((volume.grid.affine == affine).all())
