"""The figures of the scan-range report, from an index table."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from organloc.cohort.records import Cells

ENDS = ("superior", "inferior")
UNKNOWN = "unknown"
OFF_CENTRE = 20.0  # mm from which a patient counts as off centre
FURTHER = (
    "error",
    "scanner",
    "study_month",
    "off_centre_x",
    "off_centre_y",
    "ssde",
    "excess_dlp",
    "water_equivalent_diameter",
    "size_truncated",
)


def reason_left_out(row: Cells) -> str:
    """Why the report does not count a CT, or ""."""
    if row["error"]:
        return "could not be read"
    if not row["audit_counted"]:
        return "another reconstruction of an acquisition"
    if row["audit_chosen_by"] == "user":
        return "of another region"
    if row["audit_verdict"] == "unmatched":
        return "fits no protocol"
    return "shows none of its protocol's organs" if row["audit_verdict"] == "absent" else ""


def audited_rows(table: pa.Table) -> list[Cells]:
    names = [name for name in table.column_names if name.startswith("audit_") or name in ("kind", *FURTHER)]
    return table.select(names).to_pylist()


def audit_summary(table: pa.Table) -> dict[str, Any]:
    """The counts, and four tables as lists of rows."""
    rows = [row for row in audited_rows(table) if row["kind"] != "scout"]
    counted = [row for row in rows if not reason_left_out(row)]
    return {
        "counted": len(counted),
        "left_out": dict(Counter(filter(None, map(reason_left_out, rows))).most_common()),
        "chosen_by": dict(Counter(row["audit_chosen_by"] for row in counted)),
        "by_protocol": [
            keys | _range_figures(own) | _dose_figures(own)
            for keys, own in _grouped(counted, protocol="audit_protocol")
        ],
        "by_scanner": [
            keys | _range_figures(own)
            for keys, own in _grouped(counted, protocol="audit_protocol", scanner="scanner")
        ],
        "by_month": [
            keys | _range_figures(own)
            for keys, own in _grouped(counted, protocol="audit_protocol", month="study_month")
        ],
        "centring": [
            keys | _centring_figures(own)
            for keys, own in _grouped(
                [row for row in counted if row["off_centre_x"] is not None], scanner="scanner"
            )
        ],
    }


def _grouped(rows: Sequence[Cells], **columns: str) -> list[tuple[Cells, list[Cells]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] or UNKNOWN for column in columns.values())].append(row)
    return [(dict(zip(columns, key, strict=True)), groups[key]) for key in sorted(groups)]


def _range_figures(rows: Sequence[Cells]) -> Cells:
    faults = Counter(row["audit_fault"] for row in rows)
    cut = faults["organ cut"] + faults["slices missing"]
    figures: Cells = {
        "scans": len(rows),
        "cut_short": cut,
        "cut_short_percent": round(100 * cut / len(rows), 1),
    }
    figures["margin_missed"] = faults["margin missed"]
    for end in ENDS:  # an end that cuts an organ has no excess to speak of
        known = [
            row[f"audit_{end}_excess_mm"] for row in rows if row[f"audit_{end}_shortfall_mm"] is not None
        ]
        figures |= _quartiles(f"{end}_excess_mm", known)
    return figures


def _dose_figures(rows: Sequence[Cells]) -> Cells:
    return (
        _quartiles("diameter_mm", [row["water_equivalent_diameter"] for row in rows])
        | _quartiles("ssde_mgy", [row["ssde"] for row in rows])
        | _quartiles("excess_dlp_mgy_cm", [row["excess_dlp"] for row in rows])
        | {"size_truncated": sum(bool(row["size_truncated"]) for row in rows)}
    )


def _centring_figures(rows: Sequence[Cells]) -> Cells:
    x, y = ([row[f"off_centre_{axis}"] for row in rows] for axis in "xy")
    share = round(100 * float(np.mean(np.hypot(x, y) > OFF_CENTRE)), 1)
    return {
        "scans": len(rows),
        **_quartiles("left_mm", x),
        **_quartiles("back_mm", y),
        "off_centre_percent": share,
    }


def _quartiles(name: str, values: Sequence[float | None]) -> Cells:
    known = [value for value in values if value is not None]
    found = np.percentile(known, (50, 25, 75)).round(1).tolist() if known else [None] * 3
    return {f"{name}_{part}": value for part, value in zip(("median", "q1", "q3"), found, strict=True)}
