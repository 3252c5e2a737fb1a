"""``organloc crop``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common


def crop(
    ct: common.CtArgument,
    organ: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            autocompletion=common.complete_organ,
            help="The organ to keep. Repeat it for the union of several.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .nii.gz, .nii, .nrrd or .mha file.")],
    margin: common.MarginOption = None,
    companions: Annotated[
        list[Path] | None,
        typer.Option("--with", metavar="FILE", help="A label map on the same grid to cut alike. Repeatable."),
    ] = None,
    method: common.CtMethodOption = None,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    frame: common.FrameOption = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Cut a CT to one organ or several, without resampling.

    Prints the files that it wrote: here, liver.nii.gz and liver_labels.nii.gz.

    \b
      organloc crop ct.nii.gz --organ liver --with labels.nii.gz -o liver.nii.gz
    """
    from organloc import pipeline
    from organloc.export import cropping

    cropping.output_paths(output, companions or ())  # refuse a bad name before the scan is read
    cropped = pipeline.crop(
        ct,
        organ,
        margin=margin,
        companions=companions or (),
        method=method,
        model=model,
        series=series,
        frame=frame,
    )
    common.print_findings(cropped.result.findings)
    for name, found in cropped.result.items():
        if cut := found.cut:
            common.note(f"note: The edge of the scan cuts the {name} ({', '.join(cut)}).")
    common.print_paths(
        cropped.save(output, overwrite=overwrite, on_finding=lambda finding: common.print_findings([finding]))
    )
