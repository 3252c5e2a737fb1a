"""Writing results in the formats that other tools open. Importing this loads no numerical library."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from organloc.anatomy import match_name
from organloc.files import PathLike

if TYPE_CHECKING:
    from organloc.export.batch import FindingHandler
    from organloc.reading.volume import Volume
    from organloc.results import OrganResults

KINDS = ("json", "maps", "labels", "slicer", "seg", "rtstruct", "picture")
DEFAULT_KINDS = ("json", "maps", "picture")
SCOUT_KINDS = ("json", "slicer", "picture")
DICOM_KINDS = ("seg", "rtstruct")


def match_kinds(kinds: str | Iterable[str]) -> list[str]:
    """The members of ``KINDS`` that were meant, once each; refuses any other."""
    wanted = {
        match_name(kind, KINDS, what="export") for kind in ([kinds] if isinstance(kinds, str) else kinds)
    }
    return [kind for kind in KINDS if kind in wanted]


def export_result(
    result: OrganResults,
    folder: PathLike,
    kinds: str | Iterable[str] | None = None,
    *,
    volume: Volume | None = None,
    on_finding: FindingHandler | None = None,
) -> list[Path]:
    """Write ``result`` into ``folder``, every file or none, and return the files.

    ``kinds`` are from ``KINDS``; the default is ``DEFAULT_KINDS``, or ``SCOUT_KINDS`` for scouts.
    ``volume`` is what was located; the DICOM kinds reopen it if it is not given. ``on_finding`` hears what
    a format could not express; without it, that is a Python warning.
    """
    from organloc.export.kinds import export_kinds

    return export_kinds(
        result, Path(folder), None if kinds is None else match_kinds(kinds), volume, on_finding
    )
