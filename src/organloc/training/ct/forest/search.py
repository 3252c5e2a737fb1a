"""The paper's greedy search: each parameter in turn takes the value that cross-validates best."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from organloc.core.errors import InputError
from organloc.ct.forest.cascade import ForestMethod
from organloc.ct.forest.settings import Settings
from organloc.models import StoredModel
from organloc.progress import track
from organloc.training.ct.measures import MISS, wall_distance
from organloc.training.datasets.case import Dataset

FOLDS = 3
LEAST_GAIN = 0.03  # of the error: less is within the noise of one training
TRIAL_TREES, TRIAL_VIEWS, TRIAL_SAMPLES = 3, 100, 60_000  # at most, in the forests that are only compared
Grid = Mapping[str, Sequence[float]]

TRAINING_GRID: Grid = {
    "global_step.depth": (14, 18),
    "global_step.patch_reach": (70.0, 130.0),
    "global_step.patch_size": (50.0, 80.0),
    "training_threshold": (0.3, 0.5),
    "local_step.depth": (12, 18),
    "local_step.patch_reach": (30.0, 42.0, 60.0),
    "local_step.patch_size": (20.0, 30.0, 40.0),
}
# These need no new training.
VOTING_GRID: Grid = {
    "global_step.voters": (3000, 6000, 12000),
    "global_step.best_share": (0.01, 0.03, 0.08, 0.15),
    "voting_threshold": (0.2, 0.35, 0.5),
    "local_step.voters": (500, 1000, 2000),
    "local_step.best_share": (0.01, 0.03, 0.07, 0.15),
}


def patient_folds(dataset: Dataset, seed: int) -> list[tuple[Dataset, Dataset]]:
    """For each fold, the cases to train on and those held out. No patient is in both."""
    patients = np.random.default_rng(seed).permutation(sorted({case.patient for case in dataset.cases}))
    if len(patients) < FOLDS:
        raise InputError(
            f"The search needs {FOLDS} training patients or more, and there are {len(patients)}."
        )

    def parted(held_out: set[str]) -> tuple[Dataset, Dataset]:
        return (
            dataset.where(lambda case: case.patient not in held_out),
            dataset.where(lambda case: case.patient in held_out),
        )

    return [parted(set(patients[fold::FOLDS])) for fold in range(FOLDS)]


def search_settings(
    dataset: Dataset, start: Settings, train: Callable[[Dataset, Settings], StoredModel], *, seed: int
) -> Settings:
    folds = patient_folds(dataset, seed)

    @lru_cache(maxsize=1)
    def methods(settings: Settings) -> list[ForestMethod]:
        return [ForestMethod(train(cases, _trial(settings))) for cases, _ in folds]

    def error(trained_with: Settings, voting_with: Settings) -> float:
        for method in methods(trained_with):
            method.settings = voting_with
        return mean_wall_distance(methods(trained_with), [held_out for _, held_out in folds])

    trained = greedy_search(start, TRAINING_GRID, lambda settings: error(settings, settings))
    return greedy_search(trained, VOTING_GRID, lambda settings: error(trained, settings))


def greedy_search(start: Settings, grid: Grid, error: Callable[[Settings], float]) -> Settings:
    """A parameter keeps its value unless another is clearly better."""
    best, error = start, cache(error)
    for name in track(grid, "Searching parameters"):
        leader = min((changed(best, name, value) for value in grid[name]), key=error)
        best = leader if error(leader) < (1 - LEAST_GAIN) * error(best) else best
    return best


def changed(settings: Any, name: str, value: Any) -> Any:
    """``settings`` with another value for a dotted name, such as "local_step.depth"."""
    field, _, rest = name.partition(".")
    return replace(settings, **{field: changed(getattr(settings, field), rest, value) if rest else value})


def mean_wall_distance(methods: Sequence[ForestMethod], held_out: Sequence[Dataset]) -> float:
    """The mean of the organs' means. A missed organ counts as ``MISS`` mm off."""
    distances = defaultdict(list)
    for method, fold in zip(methods, held_out, strict=True):
        for case in fold.cases:
            scan = case.load()
            shown = {name: reference for name, reference in scan.references.items() if reference.box}
            estimates = method.estimate(scan.hu, [name for name in shown if name in method.organs])
            for name, reference in shown.items():
                box = estimates[name].box.intersection(scan.hu.box) if name in estimates else None
                distances[name].append(wall_distance(box, reference) if box else MISS)
    return float(np.mean([np.mean(organ) for organ in distances.values()]))


def _trial(settings: Settings) -> Settings:
    first, second = (
        replace(step, trees=min(step.trees, TRIAL_TREES), samples=min(step.samples, TRIAL_SAMPLES))
        for step in (settings.global_step, settings.local_step)
    )
    return replace(settings, views=min(settings.views, TRIAL_VIEWS), global_step=first, local_step=second)
