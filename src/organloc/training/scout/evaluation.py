"""Measuring a scout model of either method, as ``organloc evaluate scout`` prints it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from organloc.core.protocols import load_protocols
from organloc.core.results import Status
from organloc.core.structures import VERTEBRA_NAMES, canonical_name
from organloc.progress import track
from organloc.scout.landmarks import LUNGS
from organloc.scout.localizer import VIEW_NAMES, analyse
from organloc.scout.model import ScoutModel
from organloc.scout.result import ScoutResult
from organloc.training.scout import measures
from organloc.training.scout.pair import LabelledPair
from organloc.training.tables import Cell, Table


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one pair adds to the tables."""

    patient: str
    simulated: bool
    pristine: bool
    truth: Status | None  # of the lungs
    status: Status
    false_landmarks: int
    figures: dict[str, Any]  # by the name of a row: the values to pool, NaN where unknown
    # By protocol whose organs are shown whole: the spare length below and above, or NaN without a plan.
    plans: dict[str, np.ndarray]

    @property
    def whole_chest(self) -> bool:
        return self.truth in ("complete", None)


@dataclass(frozen=True, eq=False)
class Evaluation:
    outcomes: list[Outcome]
    further: tuple[Table, ...] = ()

    def tables(self) -> list[Table]:
        return [self._accuracy(), self._plans(), *self._statuses(), *self.further]

    def to_dict(self) -> dict[str, Any]:
        """By table, then row, then column."""
        return {
            table.title: {row[0]: dict(zip(table.header[1:], row[1:], strict=True)) for row in table.rows}
            for table in self.tables()
        }

    def _accuracy(self) -> Table:
        whole = [each for each in self.outcomes if each.whole_chest]
        groups = {
            "simulated": [each for each in whole if each.simulated],
            "of pristine chests": [each for each in whole if each.simulated and each.pristine],
            "real": [each for each in whole if not each.simulated],
        }
        groups = {name: group for name, group in groups.items() if group}
        rows: list[list[Cell]] = [
            ["patients", *(len({each.patient for each in group}) for group in groups.values())],
            ["pairs", *map(len, groups.values())],
        ]
        for name in dict.fromkeys(name for each in whole for name in each.figures):
            means = [pooled(each.figures.get(name, ()) for each in group) for group in groups.values()]
            if any(mean is not None for mean in means):
                rows.append([name, *means])
        return Table("Whole chests", ["mean", *groups], rows)

    def _plans(self) -> Table:
        rows: list[list[Cell]] = []
        for name in dict.fromkeys(name for each in self.outcomes for name in each.plans):
            own = [each for each in self.outcomes if name in each.plans]
            spare = np.array([each.plans[name] for each in own])
            shares = [np.isfinite(spare[:, 0]), (spare >= 0).all(axis=1), *(spare >= 0).T[::-1]]
            lengths = [spare.clip(0).sum(axis=1), *spare.T[::-1]]
            counts = [len({each.patient for each in own}), len(own)]
            rows.append([name, *counts, *(pooled([100.0 * each]) for each in shares), *map(pooled, lengths)])
        header = ["plan", "patients", "pairs", "given, %", "holds, %", "top holds, %", "bottom holds, %"]
        return Table("Plans", [*header, "spare, mm", "above, mm", "below, mm"], rows)

    def _statuses(self) -> list[Table]:
        rows: list[list[Cell]] = []
        for truth in get_args(Status):
            if group := [each for each in self.outcomes if each.truth == truth]:
                counts = Counter(each.status for each in group)
                false = sum(each.false_landmarks for each in group)
                rows.append([truth, *(counts[status] for status in get_args(Status)), false])
        header = ["truly", *(f"called {status}" for status in get_args(Status)), "false landmarks"]
        return [Table("Status of the lungs", header, rows)] if rows else []


def pooled(values: Iterable[Any]) -> float | None:
    """The mean of all that are not NaN, to a tenth."""
    flat = np.concatenate([np.zeros(0), *map(np.ravel, values)])
    return round(float(np.nanmean(flat)), 1) if np.isfinite(flat).any() else None


def evaluate(model: ScoutModel, pairs: Sequence[LabelledPair]) -> Evaluation:
    return Evaluation(
        [
            outcome_of(pair, analyse(model, {view: each.scout for view, each in pair.views.items()}))
            for pair in track(pairs, "Evaluating")
        ]
    )


def outcome_of(pair: LabelledPair, result: ScoutResult) -> Outcome:
    figures: dict[str, Any] = {}
    for view in sorted(pair.views):
        errors = measures.landmark_errors(pair.views[view], measures.positions_in(result, view))
        figures[f"{VIEW_NAMES[view]} landmarks, mm"] = errors
    bottom, top = measures.wall_errors(pair, result, LUNGS)[:, 2]
    figures["lung top, mm"], figures["lung bottom, mm"] = top, bottom
    for organ in result:
        if organ not in VERTEBRA_NAMES and measures.true_status(pair, [organ]) != "absent":
            figures[f"{organ} box walls, mm"] = measures.wall_errors(pair, result, [organ])
    ends = [
        measures.wall_errors(pair, result, [name])[:, 2]
        for name in result
        if name in VERTEBRA_NAMES and measures.true_status(pair, [name]) == "complete"
    ]
    figures["vertebrae's ends, mm"] = np.array(ends)
    plans = {}
    figures["safe box holds its organ, %"] = np.array(
        [measures.held(pair, result, organ) for organ in result]
    )
    for name, protocol in load_protocols().items():
        plan, organs = result.plans.get(name), tuple(map(canonical_name, protocol.organs))
        if (
            name in result.plans
            and set(organs) <= set(result)
            and measures.true_status(pair, organs) == "complete"
        ):
            spare = measures.spare_length(pair, plan.box, organs) if plan else np.full(2, np.nan)
            plans[name] = spare
            figures[f"{name} plan is given, %"] = 100.0 * (plan is not None)
            figures[f"{name} plan holds its organs, %"] = 100.0 * (spare >= 0).all()
            figures[f"{name} plan's spare length, mm"] = spare.clip(0).sum()
    found = {result[lung].status for lung in LUNGS}
    return Outcome(
        pair.patient,
        pair.simulated,
        pair.pristine,
        measures.true_status(pair),
        found.pop() if len(found) == 1 else "truncated",
        sum(measures.false_landmarks(each, result) for each in pair.views.values()),
        figures,
        plans,
    )
