"""``organloc scout``."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from organloc.cli import common
from organloc.core.structures import VERTEBRA_NAMES, structure

if TYPE_CHECKING:
    from organloc.scout.result import ScoutResult


DatasetsArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATASET...",
        help="Labelled CT scans, or scouts with .mrk.json landmarks; to evaluate, also DICOM studies.",
    ),
]


def scout(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE_OR_FOLDER...", help="An AP scout, a lateral, or both; or a DICOMweb address."
        ),
    ],
    method: Annotated[
        common.ScoutMethod | None, typer.Option(help="The network (default), or the paper's method.")
    ] = None,
    model: common.ModelOption = None,
    protocols: Annotated[Path | None, typer.Option(help="A TOML file of further scan protocols.")] = None,
    as_json: common.JsonOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write result.json and picture.png here."),
    ] = None,
    export: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Also write this: slicer, for organs.mrk.json.")
    ] = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Find organs and vertebrae in scouts, and plan scans from them.

    \b
      organloc scout ap.dcm lateral.dcm -o results
    """
    from organloc.export import match_kinds

    if export and output is None:
        raise typer.BadParameter("say where to write it, with -o DIR.", param_hint="--export")
    kinds = match_kinds(["json", "picture", *(export or ())])

    from organloc.pipeline import Options, Scan

    options = Options(
        method=method, model=model, protocols=protocols, folder=output, exports=kinds, overwrite=overwrite
    )
    result = common.processed(Scan(paths, "scout"), options, quiet=() if as_json else ("no_plan",)).result
    if as_json:
        common.print_json(result.to_dict())
    else:
        print_scout_result(result)


def print_scout_result(result: ScoutResult) -> None:
    from organloc.scout.planning import off_centre_text

    shown = {name: organ for name, organ in result.items() if name not in VERTEBRA_NAMES}
    common.print_organs(replace(result, organs=shown))
    typer.echo()
    if levels := [structure(name).level for name in result if name not in shown and result[name].box]:
        typer.echo(f"Vertebrae: {levels[0]} to {levels[-1]}")
    if offset := off_centre_text(result.off_centre):
        typer.echo(f"The body's middle is {offset} the centre of rotation.\n")
    rows, reasons = [], [finding.message for finding in result.findings if finding.code == "no_plan"]
    for name, plan in result.plans.items():
        box = plan and plan.box
        rows.append(
            [name, f"{box.min[2]:7.1f} to {box.max[2]:7.1f}", f"{box.size[2]:.0f}", ""]
            if box
            else [name, "none", "", reasons.pop(0).partition(": ")[2]]
        )
    common.print_table(["plan", "z (LPS, mm)", "length", ""], rows)
    typer.echo()
    counts = [
        [view, sum(not mark.inferred for mark in marks), sum(mark.inferred for mark in marks)]
        for view, marks in result.landmarks.items()
        if view in result.scouts
    ]
    common.print_table(["view", "landmarks found", "inferred"], counts)
