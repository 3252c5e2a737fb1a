"""Measure the bundled scout network's plans, with margins that never saw the patient they are tried on.

    python benchmarks/scout_plans.py

Simulates scouts of the validation patients of $ORGANLOC_DATA/ct. For each patient in turn, the margins are
calibrated on the others, in the training styles alone. Also compares the real scouts with their readings.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import organloc
from organloc.cli.common import print_table
from organloc.core.geometry import Box
from organloc.core.protocols import load_protocols
from organloc.scout.boxes import views_key
from organloc.scout.localizer import analyse
from organloc.scout.model import load_model
from organloc.scout.planning import plan_scans
from organloc.scout.result import ScoutResult
from organloc.training.scout import measures
from organloc.training.scout.calibration import margins_of
from organloc.training.scout.data import ScoutData
from organloc.training.scout.pair import LabelledPair

PAIRS_PER_CASE = 8
Results = list[tuple[LabelledPair, ScoutResult]]


def results_of(pairs: list[LabelledPair], views: tuple[str, ...]) -> Results:
    model = load_model("network")
    return [
        (pair, analyse(model, {view: each.scout for view, each in pair.views.items() if view in views}))
        for pair in pairs
        if pair.boxes
    ]


def plan_rows(name: str, results: Results, calibration: Results) -> Iterator[list[object]]:
    planned = []
    for patient in {pair.patient for pair, _ in results}:
        margins = margins_of(each for each in calibration if each[0].patient != patient)
        for pair, result in (each for each in results if each[0].patient == patient):
            model, views = load_model().with_margins(margins), views_key(result.scouts)
            organs = {
                organ: replace(
                    found,
                    safe_box=found.box
                    and found.box.grown(model.margins_of(organ, views, result.spreads[organ])),
                )
                for organ, found in result.items()
            }
            planned.append((pair, result, plan_scans(organs, result.scouts)[0]))
    for protocol in load_protocols().values():
        whole = [
            each
            for each in planned
            if measures.true_status(each[0], protocol.organs_among(each[1])) == "complete"
        ]
        given = [(pair, result, plan) for pair, result, plans in whole if (plan := plans[protocol.name])]
        if not given:
            continue
        spare = np.array([measures.spare_length(pair, plan.box, plan.organs) for pair, _, plan in given])
        errors = np.mean([measures.wall_errors(pair, result, plan.organs) for pair, result, plan in given], 0)
        yield [
            protocol.name,
            name,
            len({pair.patient for pair, _, _ in whole}),
            f"{len(given)} of {len(whole)}",
            f"{errors[1, 2]:.1f} / {errors[0, 2]:.1f}",
            f"{(spare >= 0).all(axis=1).mean():.1%}",
            " / ".join(f"{share:.0%}" for share in (spare >= 0).mean(axis=0)[::-1]),
            f"{spare.clip(0).sum(axis=1).mean():.1f}",
            f"{max(0, -spare.min()):.1f}",
        ]


def reading_rows(folder: Path) -> Iterator[list[object]]:
    for name, readings in json.loads((folder / "readings.json").read_bytes()).items():
        if isinstance(readings, dict):
            result = organloc.locate_scout(folder / name, method="network")
            lungs = Box.union(box for lung in measures.LUNGS if (box := result[lung].box))
            heart = result["heart"].box or lungs
            ends = (lungs.max[2], lungs.min[2], heart.max[2], heart.min[2])
            found = dict(zip(("lung_top", "lung_bottom", "heart_top", "heart_bottom"), ends, strict=True))
            errors = {end: found[end] - z for end, z in readings.items()}
            listed = ", ".join(f"{end} {mm:+.1f}" for end, mm in errors.items())
            yield [name, f"{np.abs(list(errors.values())).mean():.1f}", listed]


def main() -> None:
    folder = Path(os.environ["ORGANLOC_DATA"])
    data, both = ScoutData.read(folder / "ct", split="validation"), ("ap", "lateral")
    pairs = data.test_pairs(per_case=PAIRS_PER_CASE)
    by_views = {views: results_of(pairs, views) for views in (both, ("ap",), ("lateral",))}
    rows = [row for views, each in by_views.items() for row in plan_rows(views_key(views), each, each)]
    unseen = results_of(data.test_pairs(per_case=PAIRS_PER_CASE, style="unseen"), both)
    rows += plan_rows("ap+lateral, unseen style", unseen, by_views[both])
    header = [
        "plan",
        "views",
        "patients",
        "given",
        "error top / bottom",
        "holds",
        "top / bottom",
        "spare",
        "worst cut",
    ]
    print_table(header, sorted(rows, key=lambda row: str(row[0])))
    print_table(["real scout", "mean, mm", "found less read"], reading_rows(folder / "scouts"))


if __name__ == "__main__":
    main()
