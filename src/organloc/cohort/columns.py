"""The columns of the index table: the name, the type and the value of each."""

from __future__ import annotations

import hmac
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from organloc.cohort.linking import PASS, Pass
from organloc.cohort.records import Cells
from organloc.core.numbers import rounded
from organloc.ct.contrast import contrast_of
from organloc.dicom.acquisition import Acquisition
from organloc.dicom.series import Series

if TYPE_CHECKING:
    from organloc.cohort.settings import Settings
    from organloc.pipeline import Outcome, Scan

FORMAT, FORMAT_COLUMN = 1, "organloc_format"
PATH, KIND, ERROR = "path", "kind", "error"


class Column(NamedTuple):
    name: str
    type: type
    value: Callable[[Any], Any]  # of what its group describes


class Group(NamedTuple):
    """``subject`` picks what the columns describe from an outcome. They stay empty if that is None."""

    subject: Callable[[Outcome], Any]
    columns: list[Column]


SCAN_COLUMNS = [
    Column(PATH, str, lambda scan: str(getattr(scan.source, "path", scan.source))),
    Column(KIND, str, lambda scan: scan.kind),
    Column(ERROR, str, lambda scan: None),
]
SERIES_COLUMNS = [
    Column("series", str, lambda series: series.key if series.kind != "scouts" else None),
    Column("series_uid", str, lambda series: series.uid or None),
    Column("series_number", int, lambda series: series.number),
    Column("series_description", str, lambda series: series.description or None),
]
ACQUISITION_COLUMNS = [
    Column("study_uid", str, lambda header: header.study_uid or None),
    # Like "audit_counted" and the plan, it is filled in by linking.
    Column("acquisition", str, lambda header: None),
    Column("patient_key", str, lambda header: None),
    Column("study_month", str, lambda header: header.month or None),
    Column("scanner", str, lambda header: header.scanner or None),
    Column("protocol_name", str, lambda header: header.protocol_name or None),
    Column("kvp", float, lambda header: header.kvp),
    Column("ctdi_vol", float, lambda header: rounded(header.ctdi_vol, 2)),
]


def identity_cells(scan: Scan, secret: bytes) -> Cells:
    """Those that are known before the scan is read."""
    cells, series = _cells(SCAN_COLUMNS, scan), scan.source
    if not getattr(series, "images", None):
        return cells
    cells |= _cells(SERIES_COLUMNS, series) | _cells(ACQUISITION_COLUMNS, Acquisition(series))
    return cells | {"patient_key": _patient_key(series, secret), PASS: Pass.of(series)}


def _patient_key(series: Series, secret: bytes) -> str | None:
    """Ids are short, so a plain digest could be reversed by trying them all."""
    tags, patient = series.tags, series.images[0].patient
    text = (
        f"{patient} {tags.text('PatientBirthDate') * ('PatientID' not in tags)}"
        if patient
        else tags.text("StudyInstanceUID")
    )
    return f"p{hmac.digest(secret, text.encode(), 'sha256').hex()[:15]}" if text else None


def outcome_cells(outcome: Outcome, settings: Settings) -> Cells:
    cells: Cells = {}
    for group in _groups(settings):
        if (subject := group.subject(outcome)) is not None:
            cells |= _cells(group.columns, subject)
    return cells


def column_types(settings: Settings) -> dict[str, type]:
    columns = [
        *SCAN_COLUMNS,
        *SERIES_COLUMNS,
        *ACQUISITION_COLUMNS,
        *(each for group in _groups(settings) for each in group.columns),
    ]
    return {column.name: column.type for column in columns} | {FORMAT_COLUMN: int}


def _cells(columns: list[Column], subject: Any) -> Cells:
    return {column.name: value for column in columns if (value := column.value(subject)) is not None}


def _groups(settings: Settings) -> Iterator[Group]:
    def volume(outcome: Outcome) -> Any:
        return outcome.result if outcome.result.task == "ct" else None

    def scouts(outcome: Outcome) -> Any:
        return outcome.result if outcome.result.task == "scout" else None

    yield Group(
        lambda outcome: getattr(outcome.result, "grid", None),
        [
            *(Column(f"size_{axis}", int, partial(_size, n)) for n, axis in enumerate("ijk")),
            *(Column(f"spacing_{axis}", float, partial(_spacing, n)) for n, axis in enumerate("ijk")),
            *_walls("extent"),
        ],
    )
    yield Group(scouts, [Column("views", str, lambda result: " ".join(result.scouts))])
    yield Group(volume, [Column("body_range", str, lambda result: " ".join(result.body_range) or None)])
    yield Group(
        lambda outcome: list(_levels(outcome)) or None,
        [
            Column("level_top", str, lambda names: names[0]),
            Column("level_bottom", str, lambda names: names[-1]),
        ],
    )
    yield Group(
        lambda outcome: _levels(outcome).get("L3"),
        [
            Column("L3_z", float, lambda level: round(level.centre[2], 1)),
            Column("L3_slice", int, lambda level: level.slice),
            Column("L3_confidence", float, lambda level: round(level.confidence, 4)),
        ],
    )
    yield Group(
        lambda outcome: contrast_of(outcome.whole) if outcome.whole else None,
        [
            Column("contrast", str, lambda found: found.contrast or None),
            Column("phase", str, lambda found: found.phase or None),
        ],
    )
    yield Group(lambda outcome: outcome.result, [Column("certainty", float, _certainty)])
    for organ in settings.organs:
        yield Group(partial(_organ, organ), _organ_columns(organ, is_measured=organ in settings.measured))
    for name in settings.protocols:
        yield Group(partial(_plan, name), _plan_columns(name))
    if settings.audit_by:
        yield from _audit_groups()
    for organ in settings.crops:
        yield Group(partial(_crop_file, organ), [Column(f"{organ}_crop", str, str)])
    if settings.crops or settings.exports:
        yield Group(lambda outcome: outcome.folder, [Column("outputs", str, str)])
    yield Group(
        lambda outcome: outcome,
        [
            Column("findings", str, lambda outcome: _joined(finding.code for finding in outcome.findings)),
            Column("notes", str, lambda outcome: _joined(finding.message for finding in outcome.findings)),
            Column("method", str, lambda outcome: outcome.result.model["method"]),
            Column("model", str, lambda outcome: outcome.result.model["digest"]),
        ],
    )


def _organ_columns(name: str, *, is_measured: bool) -> list[Column]:
    return [
        Column(f"{name}_status", str, lambda organ: organ.status),
        Column(f"{name}_confidence", float, lambda organ: round(organ.confidence, 4)),
        Column(f"{name}_cut", str, lambda organ: " ".join(organ.cut) or None),
        *_walls(name),
        Column(f"{name}_margins", str, _margins),
        Column(f"{name}_error_mm", float, lambda organ: rounded(organ.expected_error, 1)),
    ] + is_measured * [
        Column(f"{name}_ml", float, lambda organ: rounded(organ.volume_ml, 1)),
        Column(f"{name}_hu", float, lambda organ: rounded(organ.mean_hu, 1)),
    ]


def _margins(organ: Any) -> str | None:
    """From the box to the safe box, in whole millimetres, in the order of the walls' columns."""
    return organ.box and " ".join(
        str(math.ceil(mm)) for mm in abs(organ.safe_box.walls - organ.box.walls).T.ravel()
    )


def _plan_columns(name: str) -> list[Column]:
    return [
        Column(f"plan_{name}_z_min", float, lambda plan: round(plan.z_min, 1)),
        Column(f"plan_{name}_z_max", float, lambda plan: round(plan.z_max, 1)),
    ]


def _audit_groups() -> Iterator[Group]:
    yield Group(
        lambda outcome: outcome.audit,
        [
            Column("audit_protocol", str, lambda audit: audit.protocol),
            Column("audit_chosen_by", str, lambda audit: audit.chosen_by),
            Column("audit_counted", bool, lambda audit: None),
            Column("audit_verdict", str, lambda audit: audit.verdict),
            Column("audit_fault", str, lambda audit: audit.fault or None),
            Column("audit_z_min", float, lambda audit: round(audit.scanned[0], 1)),
            Column("audit_z_max", float, lambda audit: round(audit.scanned[1], 1)),
            Column("audit_plan_z_min", float, lambda audit: None),
            Column("audit_plan_z_max", float, lambda audit: None),
            Column("audit_scanned_mm", float, lambda audit: round(audit.scanned[1] - audit.scanned[0], 1)),
            Column("audit_excess_mm", float, lambda audit: rounded(audit.excess, 1)),
            Column("audit_unneeded_share", float, lambda audit: rounded(audit.unneeded_share, 4)),
        ],
    )
    for name in ("superior", "inferior"):
        yield Group(
            partial(_end, name),
            [
                Column(f"audit_{name}_excess_mm", float, lambda end: round(end.excess, 1)),
                Column(f"audit_{name}_short", bool, lambda end: bool(end.short)),
                Column(f"audit_{name}_shortfall_mm", float, lambda end: rounded(end.shortfall, 1)),
                Column(f"audit_{name}_tolerance_mm", float, lambda end: round(end.tolerance, 1)),
            ],
        )
    yield Group(
        lambda outcome: outcome.audit and outcome.audit.dose.size,
        [
            Column("water_equivalent_diameter", float, lambda size: round(size.water_equivalent_diameter, 1)),
            Column("size_truncated", bool, lambda size: size.truncated),
        ],
    )
    yield Group(
        lambda outcome: outcome.audit and outcome.audit.dose,
        [
            Column("ssde", float, lambda dose: rounded(dose.ssde, 2)),
            Column("excess_dlp", float, lambda dose: rounded(dose.excess_dlp, 1)),
            Column(
                "off_centre_x", float, lambda dose: dose.off_centre and round(dose.off_centre[0], 1) + 0.0
            ),
            Column(
                "off_centre_y", float, lambda dose: dose.off_centre and round(dose.off_centre[1], 1) + 0.0
            ),
        ],
    )


def _walls(prefix: str) -> list[Column]:
    """Of anything with a ``box``."""

    def wall(axis: int, end: str, subject: Any) -> float | None:
        return subject.box and subject.box.to_dict()[end][axis]

    ends = ("min", "max")
    return [
        Column(f"{prefix}_{axis}_{end}", float, partial(wall, n, end))
        for n, axis in enumerate("xyz")
        for end in ends
    ]


def _size(axis: int, grid: Any) -> int:
    return int(grid.shape[axis])


def _spacing(axis: int, grid: Any) -> float:
    return round(float(grid.spacing[axis]), 4)


def _organ(name: str, outcome: Outcome) -> Any:
    return outcome.result.organs.get(name) if outcome.result.task == "ct" else None


def _levels(outcome: Outcome) -> dict[str, Any]:
    return getattr(outcome.whole, "levels", None) or {}


def _plan(name: str, outcome: Outcome) -> Any:
    return getattr(outcome.result, "plans", {}).get(name)


def _end(name: str, outcome: Outcome) -> Any:
    return getattr(outcome.audit, name, None)


def _crop_file(name: str, outcome: Outcome) -> Any:
    return outcome.crop_files.get(name)


def _certainty(result: Any) -> float:
    return round(min(max(organ.confidence, 1 - organ.confidence) for organ in result.values()), 4)


def _joined(texts: Iterator[str]) -> str | None:
    return " ".join(dict.fromkeys(texts)) or None
