"""``organloc simulate``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common


def simulate(
    ct: common.CtArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for ap.dcm and lateral.dcm.")
    ],
    series: common.SeriesOption = None,
    frame: common.FrameOption = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Project a CT into an AP and a lateral scout, as DICOM.

    \b
      organloc simulate ct.nii.gz -o scouts
    """
    from organloc.export.dicom_scouts import write_scouts
    from organloc.reading import open_volume
    from organloc.scout.simulation import simulate_scouts

    volume = open_volume(ct, series=series, frame=frame)
    scouts = simulate_scouts(volume)
    common.print_findings(scouts.findings)
    common.print_paths(
        write_scouts(
            scouts.views,
            output,
            volume=volume,
            overwrite=overwrite,
            on_finding=lambda finding: common.print_findings([finding]),
        )
    )
