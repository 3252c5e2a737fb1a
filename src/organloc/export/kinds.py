"""Which files each kind of export writes. A kind's libraries are imported only when it is asked for."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from organloc.errors import Finding, InputError
from organloc.export import DEFAULT_KINDS, DICOM_KINDS, SCOUT_KINDS
from organloc.export.batch import FindingHandler, Writer, report, write_together
from organloc.export.names import file_safe
from organloc.reading.volume import Volume
from organloc.results import OrganResults, Result


def export_kinds(
    result: OrganResults,
    folder: Path,
    kinds: Sequence[str] | None,
    volume: Volume | None,
    on_finding: FindingHandler | None,
) -> list[Path]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot export into {folder}: it is a file. Name a folder.")
    findings: list[Finding] = []
    writers: dict[str, Writer] = {}
    if isinstance(result, Result):
        kinds = DEFAULT_KINDS if kinds is None else kinds
        writers |= _nifti_writers(result, kinds, findings)
        writers |= _dicom_writers(result, kinds, volume, findings)
    else:
        kinds = SCOUT_KINDS if kinds is None else kinds
        for kind in set(kinds) - set(SCOUT_KINDS):
            raise InputError(f"Scouts cannot be exported as {kind}. Choose from: {', '.join(SCOUT_KINDS)}.")
    if "slicer" in kinds:
        from organloc.export.slicer import slicer_markups

        writers["organs.mrk.json"] = partial(_write_json, slicer_markups(result))
    if "picture" in kinds:
        writers["picture.png"] = partial(_write_picture, result)
    if "json" in kinds:
        described = replace(result, findings=(*result.findings, *findings))
        writers["result.json"] = partial(_write_json, described.to_dict())

    given = result.source.get("path") or []  # scouts may come from several
    inputs = [*([given] if isinstance(given, str) else given), *(volume.files if volume else ())]
    written = write_together({folder / name: writer for name, writer in writers.items()}, inputs=inputs)
    if isinstance(result, Result):
        _remove_stale_maps(result, folder)
    report(findings, on_finding)
    return written


def _map_name(organ: str) -> str:
    return f"confidence_{file_safe(organ)}.nii.gz"


def _nifti_writers(result: Result, kinds: Sequence[str], findings: list[Finding]) -> dict[str, Writer]:
    if not {"maps", "labels"} & set(kinds):
        return {}
    from organloc.export import maps, nifti, sampling

    writers: dict[str, Writer] = {}
    if "labels" in kinds:
        writers["organ_labels.nii.gz"] = partial(maps.write_labels, result)
    if "maps" in kinds:
        for name, confidence in sampling.mapped_organs(result).items():
            writers[_map_name(name)] = partial(maps.write_map, confidence, result.grid)
    if writers:
        findings += nifti.uneven_findings(result.grid)
    return writers


def _dicom_writers(
    result: Result, kinds: Sequence[str], volume: Volume | None, findings: list[Finding]
) -> dict[str, Writer]:
    if not set(DICOM_KINDS) & set(kinds):
        return {}
    from organloc.export.dicom_source import source_series

    source = source_series(result, volume)
    findings += source.findings
    writers: dict[str, Writer] = {}
    if "seg" in kinds:
        from organloc.export.seg import write_seg

        writers["organs.seg.dcm"] = partial(write_seg, result, source)
    if "rtstruct" in kinds:
        from organloc.export.rtstruct import write_rtstruct

        writers["organs.rtstruct.dcm"] = partial(write_rtstruct, result, source)
    return writers


def _remove_stale_maps(result: Result, folder: Path) -> None:
    """Remove the maps that an earlier export left for organs that are absent now."""
    for name, organ in result.items():
        path = folder / _map_name(name)
        if organ.status == "absent" and path.exists():
            from organloc.export.maps import is_our_map

            if is_our_map(path):
                path.unlink()


def _write_json(content: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _write_picture(result: Any, path: Path) -> None:
    if isinstance(result, Result):
        from organloc.export.picture import draw_volume as draw
    else:
        from organloc.export.scout_picture import draw_scouts as draw  # type: ignore[assignment]

    draw(result).save(path, "PNG", compress_level=1)
