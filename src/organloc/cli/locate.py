"""``organloc locate``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common
from organloc.export import EXPORTS, default_kinds, match_kinds, pushed_kinds


def locate(
    ct: common.CtArgument,
    method: common.CtMethodOption = None,
    organ: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            autocompletion=common.complete_organ,
            help="A structure, or a group: all, spine, bones, vessels, lungs, kidneys. Repeatable.",
        ),
    ] = None,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    frame: common.FrameOption = None,
    as_json: common.JsonOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write the JSON, the maps and a picture here."),
    ] = None,
    export: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help=f"Write the JSON and this, to DIR: {', '.join(list(EXPORTS)[1:])}. Repeatable.",
        ),
    ] = None,
    push: common.PushOption = False,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Find organs in a CT volume.

    \b
      organloc locate scan/
      organloc locate ct.nii.gz --organ liver --organ "left kidney" --json
      organloc locate scan/ --organ spine
      organloc locate scan/ -o results --export labels --export rtstruct
    """
    if export and output is None and not (push and pushed_kinds(match_kinds(export)) == match_kinds(export)):
        raise typer.BadParameter("say where to write it, with -o DIR.", param_hint="--export")
    kinds = match_kinds(["json", *export]) if export else default_kinds("ct")

    from organloc.pipeline import Options, Scan

    options = Options(
        method=method,
        model=model,
        organs=tuple(organ or ()),
        folder=output,
        exports=kinds,
        pushes=pushed_kinds(kinds) if push else (),
        overwrite=overwrite,
    )
    result = common.processed(Scan(ct, "ct", series, frame), options).result
    if as_json:
        common.print_json(result.to_dict())
        return
    common.print_organs(result)
    if result.body_range:
        typer.echo(f"\nbody range: {', '.join(result.body_range)}")
