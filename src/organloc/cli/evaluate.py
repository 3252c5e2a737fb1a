"""``organloc evaluate``."""

from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from organloc.cli import common
from organloc.cli.scout import DatasetsArgument
from organloc.cli.train_ct import DatasetArgument, OrgansOption
from organloc.core.errors import InputError
from organloc.progress import show_progress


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
    from organloc.training.ct.tables import tables_of

    loaded = load_model(method, model)
    with show_progress():
        cases = common.read_cases(dataset, organs)
        cases = cases if split is Split.all else cases.split(split)
        figures = evaluation.evaluate_ct(loaded, cases)
        if stress:
            figures["stress"] = stress_test(loaded, cases)
    _print(figures, tables_of(figures), figures["patients_trained_on"], as_json=as_json)


def evaluate_scout(
    datasets: DatasetsArgument,
    method: Annotated[common.ScoutMethod | None, typer.Option(help="Which bundled model to measure.")] = None,
    model: common.ModelOption = None,
    folds: Annotated[
        int | None,
        typer.Option(
            min=2, help="Cross-validate the aam method over all patients, with the paper's ablation."
        ),
    ] = None,
    unseen_style: Annotated[
        bool, typer.Option("--unseen-style", help="Simulate image processing that training never sees.")
    ] = False,
    recalibrate: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Also write the model with margins from these scouts."),
    ] = None,
    as_json: common.JsonOption = False,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Measure landmarks, boxes and plans against labelled scouts, or against the CT of their studies.

    A folder of DICOM studies needs no marking. Of a CT data set it takes the validation patients, and
    simulates scouts from them. --folds trains a model for each fold, which takes some minutes.

    \b
      organloc evaluate scout studies/ --recalibrate ours.npz
      organloc evaluate scout data/ct
      organloc evaluate scout data/ct --folds 4
    """
    if folds is not None and (model or recalibrate or method == "network"):
        raise typer.BadParameter(
            "it trains aam models of its own, so it takes no other.", param_hint="--folds"
        )

    if recalibrate:
        common.check_model_output(recalibrate, "scout", overwrite)

    from organloc.cohort.studies import study_pairs
    from organloc.scout.model import load_model
    from organloc.training.overlap import familiar_patients
    from organloc.training.scout.data import ScoutData
    from organloc.training.scout.evaluation import evaluate
    from organloc.training.scout.simulation.appearance import Style

    style: Style = "unseen" if unseen_style else "training"
    familiar = 0
    with show_progress():
        if folds is None:
            loaded = load_model(method, model)
            data = ScoutData.read(
                *datasets, split="validation", studies=partial(study_pairs, organs=loaded.organs)
            )
            pairs = data.test_pairs(style=style)
            evaluation = evaluate(loaded, pairs)
            if recalibrate:
                _recalibrate(loaded, pairs, recalibrate)
            familiar = familiar_patients(loaded.stored, data.scans)
        else:
            from organloc.training.scout.cross_validation import cross_validate

            data = ScoutData.read(*datasets)
            evaluation = cross_validate(data, folds=folds, style=style)
    if data.bodies:
        common.note("note: Scouts simulated from CT have model-labelled references.")
    if any(pair.boxes for pair in data.marked):
        common.note("note: The references are the organs that organloc found in each CT, in another breath.")
    _print(evaluation.to_dict(), evaluation.tables(), familiar, as_json=as_json)


def _recalibrate(model: Any, pairs: list[Any], path: Path) -> None:
    from organloc.training.scout.calibration import FEWEST_BOXES, calibrated

    stored = calibrated(model.stored, pairs)
    if stored.metadata["margins"] == model.stored.metadata.get("margins", {}):
        raise InputError(f"New margins need {FEWEST_BOXES} studies or more that show the same organ whole.")
    stored.save(path)
    common.note(f"wrote {path}. The figures below are those of the margins before.")


def _print(figures: dict[str, Any], tables: Iterable[Any], familiar: int, *, as_json: bool) -> None:
    if familiar:
        common.note(
            f"note: The model trained on {familiar} of these patients, so the figures flatter it. Evaluate a "
            "model that was trained without them."
        )
    if as_json:
        common.print_json({"schema": 1, **figures})
        return
    for table in tables:
        typer.echo(table.title)
        common.print_table(
            table.header, [["" if cell is None else cell for cell in row] for row in table.rows]
        )
        typer.echo()
