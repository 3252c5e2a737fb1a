"""``organloc train scout``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common
from organloc.cli.scout import DatasetsArgument
from organloc.progress import show_progress


def train_scout(
    datasets: DatasetsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The .npz file to write.")],
    method: Annotated[
        common.ScoutMethod, typer.Option(help="aam trains on a CPU; network needs torch.")
    ] = "aam",
    minutes: Annotated[float | None, typer.Option(min=0, help="How long to train the network.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds every random choice.")] = 0,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Train a scout model on labelled CT scans, on scouts marked in 3D Slicer, or on both.

    Of a CT data set it takes the training patients, and simulates scouts from them.

    \b
      organloc train scout marked_scouts -o mine.npz
    """
    if minutes is not None and method != "network":
        raise typer.BadParameter("it applies to --method network alone.", param_hint="--minutes")
    common.check_model_output(output, "scout", overwrite)

    from organloc.training.scout import train
    from organloc.training.scout.data import ScoutData

    with show_progress():
        data = ScoutData.read(*datasets, split="train")
        model = train.train_scout(data, method=method, minutes=minutes, seed=seed)
    model.save(output)
    if not model.metadata.get("margins"):
        common.note("note: There were too few CT scans to calibrate on, so safe boxes have a fixed margin.")
    common.note(f"wrote {output}")
