"""Indexing one scan: locating its organs, auditing it, and writing its crops and exports."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from organloc.cohort import rows
from organloc.cohort.settings import Settings
from organloc.cohort.walk import OUTPUT_MARKER, file_state
from organloc.ct.audit import audit
from organloc.ct.localizer import locate
from organloc.ct.model import load_model
from organloc.errors import Finding, InputError
from organloc.export import DICOM_KINDS, export_result
from organloc.export.names import digest, file_safe, plain_words
from organloc.reading import open_volume
from organloc.reading.dicom.series import Series
from organloc.reading.intensities import LabelMapError, NotCtError
from organloc.reading.volume import Volume
from organloc.results import OrganResults, Result
from organloc.scout.model import load_model as load_scout_model

DETACHED_HEADERS = (".hdr", ".nhdr", ".mhd")


@dataclass(frozen=True)
class Scan:
    kind: Literal["ct", "scout"]
    path: Path
    series: Series | None = None  # None for a volume file


def index_scan(scan: Scan, settings: Settings) -> dict[str, Any]:
    """The reply for one scan: its cells and further files, or a failure, or why it is skipped."""
    _check_model(scan, settings)
    try:
        return _index_volume(scan, settings) if scan.kind == "ct" else _index_scouts(scan, settings)
    except Exception as error:
        if reason := _reason_to_skip(scan, error):
            return {"skipped": reason}
        reply = failure(error)
    # Mending a file's permissions, or the data file that a header names, does not change its fingerprint.
    files = scan.series.files if scan.series else [scan.path]
    if scan.path.suffix.lower() in DETACHED_HEADERS or not all(os.access(file, os.R_OK) for file in files):
        reply["passing"] = True
    return reply


def failure(error: BaseException) -> dict[str, Any]:
    """A failure is ``passing``, and tried again by the next run, unless the file itself was refused."""
    if not isinstance(error, InputError):
        return {"failure": f"{type(error).__name__}: {error}", "passing": True}
    cause = error.__context__
    is_systems = isinstance(cause, MemoryError) or (isinstance(cause, OSError) and cause.errno is not None)
    return {"failure": str(error), "passing": is_systems}


def _check_model(scan: Scan, settings: Settings) -> None:
    if scan.kind == "ct":
        found, wanted = load_model(settings.method, settings.model).description, settings.model_digest
    else:
        found, wanted = load_scout_model(None, settings.scout_model).description, settings.scout_digest
    if found["digest"] != wanted:
        raise InputError(
            "its model is not the one that the run began with. Use one release on every machine."
        )


def _reason_to_skip(scan: Scan, error: Exception) -> str | None:
    if not isinstance(error, NotCtError):
        return None
    from organloc.export.maps import is_our_map

    if is_our_map(scan.path):
        return "a confidence map"
    return "a label map" if isinstance(error, LabelMapError) else None


def _index_volume(scan: Scan, settings: Settings) -> dict[str, Any]:
    volume = open_volume(scan.series or scan.path)
    watched = [] if scan.series else [file for file in volume.files if file != scan.path]
    if settings.crops:
        from organloc.export.cropping import for_cropping

        volume = for_cropping(volume)
    result = locate(volume, method=settings.method, model=settings.model)
    cells, findings = rows.volume_cells(result), list(result.findings)
    if settings.protocol:
        audited = audit(result, settings.loaded_protocols[settings.protocol])
        cells |= rows.audit_cells(audited)
        findings = list(audited.findings)
    written = []
    if settings.crops or settings.exports:
        folder = _output_folder(scan, settings)
        crops = _write_crops(volume, result, settings, folder, findings)
        written = [*crops.values(), *_write_exports(result, volume, settings.exports, folder, findings)]
        cells |= {"outputs": str(folder), **{f"{organ}_crop": str(path) for organ, path in crops.items()}}
    return _reply(cells, findings, watched, written)


def _index_scouts(scan: Scan, settings: Settings) -> dict[str, Any]:
    from organloc.scout.localizer import locate_scout

    assert scan.series is not None
    result = locate_scout(scan.series, model=settings.scout_model, protocols=settings.loaded_protocols)
    cells, findings, written = rows.scout_cells(result), list(result.findings), []
    if settings.scout_exports:
        folder = _output_folder(scan, settings)
        written = _write_exports(result, None, settings.scout_exports, folder, findings)
        cells["outputs"] = str(folder)
    return _reply(cells, findings, [], written)


def _reply(
    cells: rows.Row, findings: list[Finding], inputs: list[Path], outputs: list[Path]
) -> dict[str, Any]:
    return {
        "cells": cells | rows.finding_cells(findings),
        "inputs": {str(path): file_state(path) for path in inputs},
        "outputs": list(map(str, outputs)),
    }


def _output_folder(scan: Scan, settings: Settings) -> Path:
    """Named after the scan for people, and after a digest of its first image so that no two collide."""
    identity = f"{scan.series.sources[0]} {scan.series.key}" if scan.series else str(scan.path)
    name = plain_words(f"{scan.path.parent.name[-16:]} {scan.path.name}")
    folder = Path(settings.outputs, f"{name}-{digest(f'{scan.kind} {identity}')[:16]}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()
    for unfinished in folder.glob(".partial-*"):  # left by a kill
        unfinished.unlink(missing_ok=True)
    return folder


def _write_crops(
    volume: Volume, result: Result, settings: Settings, folder: Path, findings: list[Finding]
) -> dict[str, Path]:
    from organloc.export.cropping import crop_located

    written = {}
    for organ in settings.crops:
        path = folder / f"crop_{file_safe(organ)}.nii.gz"
        if result[organ].status == "absent":
            path.unlink(missing_ok=True)
        else:
            crop_located(volume, result, [organ], margin=settings.margin).save(
                path, on_finding=findings.append
            )
            written[organ] = path
    return written


def _write_exports(
    result: OrganResults, volume: Volume | None, kinds: Sequence[str], folder: Path, findings: list[Finding]
) -> list[Path]:
    """An archive mixes formats and body parts, so a scan that allows no DICOM export still gets the rest."""
    if set(kinds) & set(DICOM_KINDS):
        from organloc.export.dicom_source import dicom_obstacle

        if obstacle := dicom_obstacle(result):
            findings.append(Finding("not_exported", obstacle))
            kinds = [kind for kind in kinds if kind not in DICOM_KINDS]
    return export_result(result, folder, kinds, volume=volume, on_finding=findings.append)
