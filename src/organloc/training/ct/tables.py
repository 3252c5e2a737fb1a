"""The figures of a CT model as tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from organloc.training.tables import Table

_REFERENCES = {"people": "references by people", "model": "model-labelled references"}
_BOX_COLUMNS = {
    "count": "organs",
    "patients": "patients",
    "mean": "mean",
    "deviation": "deviation",
    "median": "median",
    "global_mean": "global step",
    "iou": "IoU",
    "held": "in safe_box",
    "missed": "missed",
    "invented": "invented",
}
_MAP_COLUMNS = {key: key for key in ("count", "mean", "deviation", "median", "sensitivity", "precision")}
_MAP_COLUMNS |= {"volume_error": "volume off", "hu_error": "HU off"}
_RANK_COLUMNS = {
    "count": "organs",
    "expected": "expected",
    "real": "real",
    "correlation": "rank correlation",
    "worst_found": "worst tenth in top fifth",
}
_LEVEL_COLUMNS = {
    "count": "levels",
    "patients": "patients",
    "within": "within 10 mm",
    "median": "median",
    "confidence": "confidence",
    "sure_and_wrong": "wrong at over 0.9",
}
_MARGIN_COLUMNS = {
    "count": "organs",
    "coverage": "coverage",
    "pooled_coverage": "pooled",
    "median_margin": "median margin",
}


def tables_of(figures: dict[str, Any]) -> Iterator[Table]:
    yield Table(figures["model"]["method"], ["patients", str(figures["patients"])], [])
    for by, references in _REFERENCES.items():
        yield from _table(f"Wall distance (mm), {references}", figures["boxes"][by], _BOX_COLUMNS)
        yield from _table(f"Map contour distance (mm), {references}", figures["maps"][by], _MAP_COLUMNS)
    margins = {_REFERENCES[by]: row for by, row in figures["safe_box"].items() if row}
    yield from _table("safe_box, leaving one patient out of its calibration", margins, _MARGIN_COLUMNS)
    ranking = {_REFERENCES[by]: row for by, row in figures["ranking"].items() if row}
    yield from _table("Expected and real wall distance (mm)", ranking, _RANK_COLUMNS)
    yield from _table("Anchored levels", figures["levels"], _LEVEL_COLUMNS)
    worst = {f"{row['case']} {row['organ']}": row for row in figures["worst"]}
    yield from _table("Worst boxes", worst, {"mm": "mm", "status": "status", "by": "reference by"})
    if stress := figures.get("stress"):
        for by, references in _REFERENCES.items():
            overall = {
                name: rows[by]["all organs"]
                for name, rows in stress["conditions"].items()
                if "all organs" in rows[by]
            }
            yield from _table(f"Wall distance (mm) over all organs, {references}", overall, _BOX_COLUMNS)
        yield from _table(
            "Distance (mm) from the upright, full-size box",
            stress["poses"],
            {"count": "organs", "mean": "mean"},
        )
        yield from _table("Right answers", stress["rates"], {"count": "trials", "share": "share"})


def _table(title: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, str]) -> Iterator[Table]:
    def cell(value: Any) -> Any:
        return f"{value:.{3 if value <= 1 else 1}f}" if isinstance(value, float) else value

    if rows:
        lines = [[name, *(cell(row.get(key)) for key in columns)] for name, row in rows.items()]
        yield Table(title, ["", *columns.values()], lines)
