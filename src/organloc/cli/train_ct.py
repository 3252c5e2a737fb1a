"""``organloc train ct``."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common
from organloc.cli.common import CtMethod
from organloc.progress import show_progress

DatasetArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATASET", help="A TotalSegmentator or nnU-Net folder, a manifest, or a table of boxes."
    ),
]
OrgansOption = Annotated[
    list[str] | None, typer.Option("--organ", metavar="NAME", help="Use only this organ. Repeat for more.")
]


def train_ct(
    dataset: DatasetArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    method: Annotated[
        CtMethod | None, typer.Option(help="The forest, the default, takes minutes; the network needs torch.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="MODEL", help='Add to this network, or tune it: "bundled", or a model file.'
        ),
    ] = None,
    organs: OrgansOption = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    refit: Annotated[
        bool, typer.Option("--refit", help="After calibrating, train on the validation patients too.")
    ] = False,
    search: Annotated[
        bool, typer.Option("--search", help="Forest: first search for its parameters by cross-validation.")
    ] = False,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="Network: training steps, instead of the default."),
    ] = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Train a model that finds organs in CT volumes.

    It trains on the train split, and calibrates on the validation split. A network's training that was
    stopped goes on where it was when you give the same command again.

    \b
      organloc train ct data/ -o model.npz --organ liver --organ aorta
      organloc locate scan/ --model model.npz
    """
    method = method or ("network" if start else "forest")
    if search and method == "network":
        raise typer.BadParameter("only the forest has a parameter search.", param_hint="--search")
    if steps and method == "forest":
        raise typer.BadParameter("it is for --method network.", param_hint="--steps")
    common.check_model_output(output, "ct", overwrite)

    from organloc.training.ct import train

    checkpoints = output.with_name(f".{output.name}.checkpoints")
    with show_progress():
        cases = common.read_cases(dataset, organs)
        stored = train.train_ct(
            cases,
            method=method,
            seed=seed,
            refit=refit,
            search=search,
            steps=steps,
            checkpoints=checkpoints,
            start=start,
        )
    stored.save(output)
    shutil.rmtree(checkpoints, ignore_errors=True)
    common.note(f"wrote {output}")
