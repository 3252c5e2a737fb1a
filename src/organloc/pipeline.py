"""One scan from end to end: read, locate, audit, crop, export.

Every command and the index come through here.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from organloc.core.errors import Finding
from organloc.core.files import PathLike
from organloc.core.names import file_safe
from organloc.core.protocols import Protocol, ProtocolSource, find_protocol
from organloc.core.results import Result
from organloc.core.seals import seal_of
from organloc.ct.audit import Audit, audit_result
from organloc.ct.localizer import locate
from organloc.export import EXPORTS, export_result
from organloc.reading import open_volume, read_volume

if TYPE_CHECKING:
    from organloc.export.cropping import Crop

MOST_VOXELS_HELD = 512 * 512 * 400  # a scan that is to be cropped stays in memory, so that it is read once


@dataclass(frozen=True)
class Scan:
    source: Any  # what ``locate`` takes, or ``locate_scout``
    kind: Literal["ct", "scout"] = "ct"
    series: str | None = None
    frame: int | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    method: str | None = None
    model: PathLike | None = None
    organs: tuple[str, ...] = ()
    protocols: ProtocolSource = None  # scouts get a plan for each
    audit_by: Protocol | None = None
    crops: tuple[tuple[str, ...], ...] = ()  # the organs of each
    margin: float | None = None
    folder: Path | None = None  # for the exports, and the crops of organs that are there
    exports: tuple[str, ...] = ()
    overwrite: bool = False
    is_one_of_many: bool = False  # an export that this scan does not allow is then a finding, not a refusal


@dataclass(eq=False)
class Outcome:
    result: Any  # a Result, or a ScoutResult
    findings: list[Finding]  # of every step
    audit: Audit | None = None
    folder: Path | None = None
    crops: dict[tuple[str, ...], Crop] = field(default_factory=dict)  # unless they were written
    crop_files: dict[str, Path] = field(default_factory=dict)
    exported: list[Path] = field(default_factory=list)


def process(scan: Scan, options: Options) -> Outcome:
    outcome = (_process_volume if scan.kind == "ct" else _process_scouts)(scan, options)
    outcome.folder = options.folder
    if options.folder and options.exports:
        kinds = _allowed(options.exports, outcome) if options.is_one_of_many else options.exports
        outcome.exported = export_result(
            outcome.result,
            options.folder,
            kinds,
            overwrite=options.overwrite,
            on_finding=outcome.findings.append,
        )
    return outcome


def _process_scouts(scan: Scan, options: Options) -> Outcome:
    from organloc.scout.localizer import locate_scout

    result = locate_scout(
        scan.source, method=options.method, model=options.model, protocols=options.protocols
    )
    return Outcome(result, list(result.findings))


def _process_volume(scan: Scan, options: Options) -> Outcome:
    volume = open_volume(scan.source, series=scan.series, frame=scan.frame)
    if options.crops and math.prod(volume.grid.shape) <= MOST_VOXELS_HELD:
        volume.load()
    result = locate(volume, method=options.method, organs=options.organs, model=options.model)
    audited = audit_result(result, options.audit_by) if options.audit_by else None
    outcome = Outcome(result, list((audited or result).findings), audited)
    for organs in options.crops:
        from organloc.export.cropping import cut_to

        if options.folder is None:
            outcome.crops[organs] = cut_to(volume, result, organs, options.margin)
            continue
        path = options.folder / f"crop_{file_safe(organs[0])}.nii.gz"
        if result[organs[0]].box is not None:
            cut_to(volume, result, organs, options.margin).write(
                path, [], options.overwrite, outcome.findings.append
            )
            outcome.crop_files[organs[0]] = path
        elif seal_of(path):
            path.unlink()
    return outcome


def _allowed(kinds: tuple[str, ...], outcome: Outcome) -> tuple[str, ...]:
    if any(EXPORTS[kind].needs_dicom for kind in kinds):
        from organloc.export.dicom_objects import dicom_obstacle

        if obstacle := dicom_obstacle(outcome.result):
            outcome.findings.append(Finding("not_exported", obstacle))
            return tuple(kind for kind in kinds if not EXPORTS[kind].needs_dicom)
    return kinds


def audit(
    source: Any,
    protocol: str | Protocol = "chest",
    *,
    protocols: ProtocolSource = None,
    method: str | None = None,
    model: PathLike | None = None,
    series: str | None = None,
    frame: int | None = None,
) -> Audit:
    """Audit a CT scan's range. ``source`` is whatever ``locate`` takes, or its ``Result``.

    ``protocols`` is a TOML file of further protocols; the other options are those of ``locate``.
    """
    chosen = find_protocol(protocol, protocols) if isinstance(protocol, str) else protocol
    if isinstance(source, Result):
        return audit_result(source, chosen)
    outcome = process(Scan(source, "ct", series, frame), Options(method=method, model=model, audit_by=chosen))
    assert outcome.audit
    return outcome.audit


def crop(
    source: Any,
    organs: str | Iterable[str],
    *,
    margin: float | None = None,
    companions: PathLike | Iterable[PathLike] = (),
    method: str | None = None,
    model: PathLike | None = None,
    series: str | None = None,
    frame: int | None = None,
) -> Crop:
    """Locate ``organs`` in ``source``, which is anything that ``locate`` takes, and cut it to their union.

    Cuts to ``safe_box``, or to ``margin`` millimetres round ``box``. ``companions`` are files on the same
    grid, such as label maps, to cut alike. An absent organ is refused.
    """
    names = (organs,) if isinstance(organs, str) else tuple(organs)
    paths = [companions] if isinstance(companions, str | os.PathLike) else companions
    others = {Path(path): read_volume(path) for path in paths}
    options = Options(method=method, model=model, organs=names, crops=(names,), margin=margin)
    return process(Scan(source, "ct", series, frame), options).crops[names].with_companions(others)
