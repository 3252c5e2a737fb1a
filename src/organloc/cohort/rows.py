"""A result as cells of the index table. ``table.py`` gives the columns their order and types."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from PIL import Image

from organloc.ct.audit import Audit
from organloc.errors import Finding
from organloc.export.picture import CORONAL, busiest_position, draw_view
from organloc.geometry import Box
from organloc.results import OrganResults, Result
from organloc.scout.result import ScoutResult

Row = dict[str, Any]

THUMBNAIL_PIXELS = 144
THUMBNAIL_QUALITY = 55


def volume_cells(result: Result) -> Row:
    grid, size = result.grid, result.working_image.box.size
    view = draw_view(result, CORONAL, busiest_position(result, 1), max(size[0], size[2]) / THUMBNAIL_PIXELS)
    return {
        **{f"size_{axis}": int(count) for axis, count in zip("ijk", grid.shape, strict=True)},
        **{f"spacing_{axis}": round(float(mm), 4) for axis, mm in zip("ijk", grid.spacing, strict=True)},
        **_wall_cells("extent", grid.box),
        "body_range": " ".join(result.body_range) or None,
        **_organ_cells(result),
        "thumbnail": _thumbnail(view),
    }


def scout_cells(result: ScoutResult) -> Row:
    from organloc.export.scout_picture import draw_scouts

    cells: Row = {"views": " ".join(result.scouts), "thumbnail": _thumbnail(draw_scouts(result))}
    for name, plan in result.plans.items():
        if plan is not None:
            cells |= {f"plan_{name}_z_min": round(plan.z_min, 1), f"plan_{name}_z_max": round(plan.z_max, 1)}
    return cells | _organ_cells(result)


def audit_cells(audit: Audit) -> Row:
    told = audit.to_dict()
    cells = {
        "audit_protocol": told["protocol"],
        "audit_verdict": told["verdict"],
        "audit_scanned_mm": told["scanned"]["length"],
        "audit_unneeded_share": told["unneeded_share"],
    }
    if told["target"]:
        for end in ("superior", "inferior"):
            cells[f"audit_{end}_short"] = bool(told[end]["short"])
            cells[f"audit_{end}_excess_mm"] = told[end]["excess"]
            cells[f"audit_{end}_shortfall_mm"] = told[end]["shortfall"]
        cells["audit_excess_mm"] = round(told["superior"]["excess"] + told["inferior"]["excess"], 1)
    return cells


def finding_cells(findings: Sequence[Finding]) -> Row:
    return {
        "findings": " ".join(dict.fromkeys(finding.code for finding in findings)) or None,
        "notes": " ".join(dict.fromkeys(finding.message for finding in findings)) or None,
    }


def _organ_cells(result: OrganResults) -> Row:
    cells: Row = {
        "certainty": round(min(max(organ.confidence, 1 - organ.confidence) for organ in result.values()), 4),
        "method": result.model["method"],
        "model": result.model["digest"],
    }
    for name, organ in result.items():
        cells |= {f"{name}_status": organ.status, f"{name}_confidence": round(organ.confidence, 4)}
        if organ.box is not None:
            cells |= {f"{name}_cut": " ".join(organ.cut) or None, **_wall_cells(name, organ.box)}
    return cells


def _wall_cells(prefix: str, box: Box) -> Row:
    return {
        f"{prefix}_{axis}_{end}": mm
        for end, walls in box.to_dict().items()
        for axis, mm in zip("xyz", walls, strict=True)
    }


def _thumbnail(picture: Image.Image) -> str:
    """As WebP, in base64. Every row gets one, so that asking for the page later rereads nothing."""
    picture.thumbnail((2 * THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    encoded = io.BytesIO()
    picture.save(encoded, "WEBP", quality=THUMBNAIL_QUALITY, method=0)
    return base64.b64encode(encoded.getvalue()).decode()
