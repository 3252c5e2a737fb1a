"""Cross-validation of the paper's method over patients, with its ablation."""

from collections.abc import Sequence
from typing import cast

from organloc.core.errors import InputError
from organloc.progress import track
from organloc.scout.aam.method import AamMethod
from organloc.scout.localizer import result_of
from organloc.scout.model import ScoutModel
from organloc.training.scout.aam.train import train_aam
from organloc.training.scout.ablation import Ablation
from organloc.training.scout.calibration import margins_of
from organloc.training.scout.data import ScoutData
from organloc.training.scout.evaluation import Evaluation, outcome_of
from organloc.training.scout.pair import LabelledPair
from organloc.training.scout.simulation.appearance import Style


def cross_validate(
    data: ScoutData, *, folds: int = 4, style: Style = "training", seed: int = 0
) -> Evaluation:
    """Train on all folds but one and measure on that one, in turn.

    Scouts are simulated within each fold, so no part of a test patient completes a training patient.
    """
    if not 2 <= folds <= len(data.patients):
        raise InputError(f"Cannot split {len(data.patients)} patients into {folds} folds.")
    parts = data.folds(folds)
    training = [
        part.training_pairs(per_case=data.pairs_per_case(), seed=seed + fold)
        for fold, part in enumerate(parts)
    ]
    return cross_validate_pairs(training, [part.test_pairs(style=style) for part in parts], seed=seed)


def cross_validate_pairs(
    training: Sequence[Sequence[LabelledPair]], tests: Sequence[Sequence[LabelledPair]], *, seed: int = 0
) -> Evaluation:
    """``training`` and ``tests`` hold each fold's pairs."""
    ablation, runs = Ablation(), []
    for fold, pairs in enumerate(tests):
        others = [pair for other, each in enumerate(training) if other != fold for pair in each]
        model = ScoutModel(train_aam(others, seed=seed))
        method = cast(AamMethod, model.method)
        for pair in track(pairs, f"Evaluating fold {fold + 1}"):
            scouts = {view: each.scout for view, each in pair.views.items()}
            sightings = {view: method.sight(scout) for view, scout in scouts.items()}
            estimates = method.estimate_from(sightings)
            result = result_of(estimates, model, scouts)
            runs.append((fold, model, pair, estimates, result))
            if outcome_of(pair, result).whole_chest:
                ablation.add(method, pair, sightings)

    # A fold's margins come from the errors in the other folds.
    margins = [
        margins_of((pair, result) for other, _, pair, _, result in runs if other != fold)
        for fold in range(len(tests))
    ]
    outcomes = [
        outcome_of(pair, result_of(estimates, model.with_margins(margins[fold]), result.scouts))
        for fold, model, pair, estimates, result in runs
    ]
    return Evaluation(outcomes, ablation.tables())
