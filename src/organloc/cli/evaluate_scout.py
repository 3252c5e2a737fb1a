"""``organloc evaluate scout``."""

from typing import Annotated

import typer

from organloc.cli import common
from organloc.cli.scout import DatasetsArgument, Method
from organloc.progress import show_progress


def evaluate_scout(
    datasets: DatasetsArgument,
    method: Annotated[Method | None, typer.Option(help="Which bundled model to measure.")] = None,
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
    as_json: common.JsonOption = False,
) -> None:
    """Measure landmarks, boxes and plans against labelled scouts.

    Of a CT data set it takes the validation patients, and simulates scouts from them. --folds trains a
    model for each fold, which takes some minutes.

    \b
      organloc evaluate scout data/ct
      organloc evaluate scout data/ct --folds 4
    """
    if folds is not None and (model is not None or method is Method.network):
        raise typer.BadParameter(
            "it trains aam models of its own, so it takes no other.", param_hint="--folds"
        )

    from organloc.scout.model import load_model
    from organloc.training.ct.train import patient_digest
    from organloc.training.scout.data import ScoutData
    from organloc.training.scout.evaluation import evaluate
    from organloc.training.scout.simulation.appearance import Style

    style: Style = "unseen" if unseen_style else "training"
    familiar = 0
    with show_progress():
        if folds is None:
            loaded = load_model(method, model)
            data = ScoutData.read(*datasets, split="validation")
            evaluation = evaluate(loaded, data.test_pairs(style=style))
            familiar = sum(patient_digest(patient) in loaded.trained_on for patient in data.patients)
        else:
            from organloc.training.scout.cross_validation import cross_validate

            data = ScoutData.read(*datasets)
            evaluation = cross_validate(data, folds=folds, style=style)
    if familiar:
        common.note(f"note: The model trained on {familiar} of these patients, so the figures flatter it.")
    if data.bodies:
        common.note("note: Scouts simulated from CT have model-labelled references.")
    if as_json:
        common.print_json({"schema": 1, **evaluation.to_dict()})
        return
    for table in evaluation.tables():
        typer.echo(table.title)
        common.print_table(
            table.header, [["" if cell is None else cell for cell in row] for row in table.rows]
        )
        typer.echo()
