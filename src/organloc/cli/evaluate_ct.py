"""``organloc evaluate ct``."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from organloc.cli import common
from organloc.cli.train_ct import DatasetArgument, OrgansOption
from organloc.progress import show_progress

_REFERENCES = {"people": "references by people", "model": "model-labelled references"}
_BOX_COLUMNS = {
    "count": "organs",
    "patients": "patients",
    "mean": "mean",
    "deviation": "deviation",
    "median": "median",
    "global_mean": "global step",
    "iou": "IoU",
    "missed": "missed",
    "invented": "invented",
}
_MAP_COLUMNS = {key: key for key in ("count", "mean", "deviation", "median", "sensitivity", "precision")}
_MARGIN_COLUMNS = {
    "count": "organs",
    "coverage": "coverage",
    "pooled_coverage": "pooled",
    "median_margin": "median margin",
}


class Split(StrEnum):
    validation = "validation"
    train = "train"
    all = "all"


def evaluate_ct(
    dataset: DatasetArgument,
    method: common.CtMethodOption = None,
    model: common.ModelOption = None,
    organs: OrgansOption = None,
    split: Annotated[
        Split, typer.Option(help="Which patients. Use all for data that the model never saw.")
    ] = Split.validation,
    stress: Annotated[
        bool, typer.Option("--stress", help="Also try thick slices, narrow fields, cuts, removals and flips.")
    ] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Measure boxes, maps and margins against labelled CT scans.

    \b
      organloc evaluate ct data/ --model model.npz
      organloc evaluate ct data/ --split all --stress
    """
    from organloc.ct.model import load_model
    from organloc.training.ct import evaluation
    from organloc.training.ct.stress import stress_test
    from organloc.training.datasets import read_dataset

    loaded = load_model(method, model)
    with show_progress():
        cases = read_dataset(dataset, organs=organs)
        cases = cases if split is Split.all else cases.split(split)
        figures = evaluation.evaluate_ct(loaded, cases)
        if stress:
            figures["stress"] = stress_test(loaded, cases)
    if figures["patients_trained_on"]:
        common.note(
            f"note: The model trained on {figures['patients_trained_on']} of these {figures['patients']} "
            "patients, so the figures flatter it. Evaluate a model that was trained without them."
        )
    if as_json:
        common.print_json({"schema": 1, **figures})
    else:
        _print_figures(figures)


def _print_figures(figures: dict[str, Any]) -> None:
    typer.echo(f"{figures['model']['method']}, {figures['patients']} patients")
    for by, references in _REFERENCES.items():
        _print_rows(f"Wall distance (mm), {references}", figures["boxes"][by], _BOX_COLUMNS)
        _print_rows(f"Map contour distance (mm), {references}", figures["maps"][by], _MAP_COLUMNS)
    margins = {_REFERENCES[by]: row for by, row in figures["safe_box"].items() if row}
    _print_rows("safe_box, leaving one patient out of its calibration", margins, _MARGIN_COLUMNS)
    worst = {f"{row['case']} {row['organ']}": row for row in figures["worst"]}
    _print_rows("Worst boxes", worst, {"mm": "mm", "status": "status", "by": "reference by"})
    if "stress" not in figures:
        return
    for by, references in _REFERENCES.items():
        overall = {
            condition: rows[by]["all organs"]
            for condition, rows in figures["stress"]["conditions"].items()
            if "all organs" in rows[by]
        }
        _print_rows(f"Wall distance (mm) over all organs, {references}", overall, _BOX_COLUMNS)
    _print_rows("Right answers", figures["stress"]["rates"], {"count": "trials", "share": "share"})


def _print_rows(title: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, str]) -> None:
    def cell(value: object) -> object:
        return f"{value:.{3 if value <= 1 else 1}f}" if isinstance(value, float) else value

    if rows:
        typer.echo(f"\n{title}")
        lines = [[name, *(cell(row.get(key, "")) for key in columns)] for name, row in rows.items()]
        common.print_table(["", *columns.values()], lines)
