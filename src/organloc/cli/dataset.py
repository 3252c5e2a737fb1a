"""``organloc dataset`` and ``organloc uncrop``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common
from organloc.progress import show_progress

OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")]


def dataset(
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE", help="An index, or the review page's export; or a folder or DICOMweb address."
        ),
    ],
    organ: Annotated[
        list[str],
        typer.Option(
            metavar="NAME", autocompletion=common.complete_organ, help="Crop to this. Repeat for a union."
        ),
    ],
    output: OutputOption,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Label files, named as the scans or by their relative paths."),
    ] = None,
    margin: common.MarginOption = None,
    include: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help="Keep these rows too: truncated, rejected, repaired, reconstructions."
        ),
    ] = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Write an nnU-Net v2 data set of crops, from the boxes in a table.

    Run it again to go on after an interruption. Exits with 1 if any scan failed.

    \b
      organloc dataset index.csv --organ liver --labels masks/ -o Dataset101_Liver
    """
    from organloc.cohort.dataset import building

    with show_progress():
        summary = building.dataset(
            table, organ, output, labels=labels, margin=margin, include=include or (), overwrite=overwrite
        )
    for message in summary.unpaired:
        common.note(message)
    for message in sorted(summary.failed):
        common.note(f"failed: {message}")
    for reason, count in summary.left_out.items():
        common.note(f"left out {count:,}: {reason}")
    where = "imagesTr and labelsTr" if labels else "imagesTs, since they have no labels"
    common.note(f"{len(summary.cases):,} crops in {where}. Wrote {summary.written:,} now.")
    common.print_paths([output])
    if summary.failed:
        raise typer.Exit(1)


def uncrop(
    predictions: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Predictions, named as the data set's cases.")
    ],
    dataset: Annotated[Path, typer.Option(metavar="DIR", help="The folder that `organloc dataset` wrote.")],
    output: OutputOption,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Put predictions on crops back on their scans' own grids.

    \b
      organloc uncrop predictions/ --dataset Dataset101_Liver -o whole/
    """
    from organloc.cohort.dataset import uncropping

    with show_progress():
        written = uncropping.uncrop(predictions, dataset, output, overwrite=overwrite)
    common.print_paths(written)
