"""One scan from end to end: read, locate, audit, crop, export.

Every command and the index come through here.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.files import PathLike
from organloc.core.formats import is_address
from organloc.core.limits import MOST_VOXELS_HELD
from organloc.core.names import file_safe
from organloc.core.protocols import Protocol, ProtocolSource, load_protocols, named_protocols
from organloc.core.results import Result
from organloc.core.seals import seal_of
from organloc.core.structures import VERTEBRA_NAMES, match_names
from organloc.core.volume import Volume
from organloc.ct.localizer import locate
from organloc.ct.model import CtModel
from organloc.export import EXPORTS, export_result
from organloc.reading import VolumeSource, open_volume, read_volume

if TYPE_CHECKING:
    from organloc.ct.audit import Audit
    from organloc.export.cropping import Crop


@dataclass(frozen=True)
class Scan:
    source: Any  # what ``locate`` takes, or ``locate_scout``
    kind: Literal["ct", "scout"] = "ct"
    series: str | int | None = None
    frame: int | None = None
    companions: Mapping[Path, VolumeSource | np.ndarray] = field(default_factory=dict)  # to crop alike


@dataclass(frozen=True, kw_only=True)
class Options:
    method: str | None = None
    model: PathLike | None = None
    organs: tuple[str, ...] = ()
    further: tuple[str, ...] = ()  # structures to locate as well, which are not exported
    protocols: ProtocolSource = None  # all that are known. Scouts get a plan for each
    audit_by: tuple[Protocol, ...] = ()  # those to choose among
    crops: tuple[tuple[str, ...], ...] = ()  # the organs of each
    margin: float | None = None
    folder: Path | None = None  # for the exports, and the crops of organs that are there
    exports: tuple[str, ...] = ()
    pushes: tuple[str, ...] = ()  # the exports to store on the server that the scan is on
    overwrite: bool = False
    is_one_of_many: bool = False  # an export that this scan does not allow is then a finding, not a refusal


@dataclass(eq=False)
class Outcome:
    result: Any  # a Result, or a ScoutResult
    findings: list[Finding]  # of every step
    whole: Any = None  # the result with the further structures, and those of the protocols
    audit: Audit | None = None
    folder: Path | None = None
    crops: dict[tuple[str, ...], Crop] = field(default_factory=dict)  # unless they were written
    crop_files: dict[str, Path] = field(default_factory=dict)
    exported: list[Path] = field(default_factory=list)


def process(scan: Scan, options: Options) -> Outcome:
    if options.pushes and not is_address(getattr(scan.source, "path", scan.source)):
        raise InputError(
            "--push stores exports on the server that a scan came from, so it needs a DICOMweb address."
        )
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
    if options.pushes:
        from organloc.export.dicom_objects import push_result

        kinds = _allowed(options.pushes, outcome) if options.is_one_of_many else options.pushes
        push_result(outcome.result, kinds, outcome.findings)
    return outcome


def _process_scouts(scan: Scan, options: Options) -> Outcome:
    from organloc.scout.localizer import locate_scout

    result = locate_scout(
        scan.source, method=options.method, model=options.model, protocols=options.protocols
    )
    return Outcome(result, list(result.findings))


def _process_volume(scan: Scan, options: Options) -> Outcome:
    volume = open_volume(scan.source, series=scan.series, frame=scan.frame)
    if (
        options.crops
        and math.prod(volume.grid.shape) <= MOST_VOXELS_HELD
        and not is_address(volume.source.path)
    ):
        volume.load()
    companions = {path: _companion(each, volume) for path, each in scan.companions.items()}
    model = CtModel.read(options.method, options.model)
    names = match_names(options.organs, model.organs) or model.default_organs
    further = (
        *options.further,
        *(name for each in options.audit_by for name in each.organs_among(model.organs)),
    )
    whole = locate(volume, method=options.method, organs=(*names, *further), model=options.model)
    levels = None if set(VERTEBRA_NAMES).isdisjoint(names) else whole.levels
    result = replace(whole, organs={name: whole.organs[name] for name in names}, levels=levels)
    audited = None
    if options.audit_by:
        from organloc.ct.audit import audit_result

        audited = audit_result(whole, options.audit_by, load_protocols(options.protocols).values())
    outcome = Outcome(result, list((audited or result).findings), whole, audited)
    for organs in options.crops:
        from organloc.export.cropping import cut_to

        if options.folder is None:
            outcome.crops[organs] = cut_to(volume, result, organs, options.margin, companions)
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


def _companion(source: VolumeSource | np.ndarray, scan: Volume) -> Volume:
    return (
        Volume(source, scan.grid) if type(source) is np.ndarray else read_volume(cast("VolumeSource", source))
    )


def audit(
    source: VolumeSource | Result,
    protocol: str | Protocol | Iterable[str] = "chest",
    *,
    protocols: ProtocolSource = None,
    method: str | None = None,
    model: PathLike | None = None,
    series: str | int | None = None,
    frame: int | None = None,
) -> Audit:
    """Audit a CT scan's range, size and dose. ``source`` is whatever ``locate`` takes, or its ``Result``.

    ``protocol`` names the one to audit by, or several to choose among; "auto" stands for all. ``protocols``
    is a TOML file of further ones. ``method``, ``model``, ``series`` and ``frame`` are as for ``locate``.
    """
    from organloc.ct.audit import audit_result

    organs = source.organs if isinstance(source, Result) else CtModel.read(method, model).organs
    candidates = (
        (protocol,) if isinstance(protocol, Protocol) else named_protocols(protocol, protocols, organs)
    )
    if not candidates:
        raise InputError('Name a protocol to audit by, or "auto".')
    if isinstance(source, Result):
        return audit_result(source, candidates, load_protocols(protocols).values())
    options = Options(method=method, model=model, protocols=protocols, audit_by=candidates)
    return cast("Audit", process(Scan(source, "ct", series, frame), options).audit)


def crop(
    source: VolumeSource,
    organs: str | Iterable[str],
    *,
    margin: float | None = None,
    companions: VolumeSource
    | np.ndarray
    | Iterable[VolumeSource | np.ndarray]
    | Mapping[str, VolumeSource | np.ndarray] = (),
    method: str | None = None,
    model: PathLike | None = None,
    series: str | int | None = None,
    frame: int | None = None,
) -> Crop:
    """Locate ``organs`` in ``source``, which is anything that ``locate`` takes, and cut it to their union.

    Cuts to ``safe_box``, or to ``margin`` millimetres round ``box``. An absent organ is refused.
    ``companions`` are files, images or arrays on the same grid to cut alike, such as label maps; a mapping
    names them. With no ``margin``, the crop grows to hold the organs as they are labelled there. ``method``,
    ``model``, ``series`` and ``frame`` are as for ``locate``.
    """
    names = (organs,) if isinstance(organs, str) else tuple(organs)
    if not names:
        raise InputError("Name at least one organ to crop to.")
    options = Options(method=method, model=model, organs=names, crops=(names,), margin=margin)
    return process(Scan(source, "ct", series, frame, _named(companions)), options).crops[names]


def _named(companions: Any) -> dict[Path, Any]:
    """Files go by their paths, and images in memory by "companion1" and so on."""
    is_one = isinstance(companions, str) or hasattr(companions, "affine") or hasattr(companions, "GetSize")
    is_one |= isinstance(companions, np.ndarray) or not isinstance(companions, Iterable)
    if not is_one and isinstance(companions, Mapping):
        return {Path(name): each for name, each in companions.items()}
    return {
        Path(each if isinstance(each, str | os.PathLike) else f"companion{number}"): each
        for number, each in enumerate([companions] if is_one else companions, 1)
    }
