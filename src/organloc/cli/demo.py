"""``organloc demo``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common
from organloc.cli.scout import print_scout_result
from organloc.export import export_result


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the results and pictures go.")
    ] = Path("organloc-demo"),
    overwrite: common.OverwriteOption = False,
) -> None:
    """Run both pipelines on the built-in example, with pictures.

    The example is a synthetic average body, not a patient's scan. Nothing is downloaded.

    \b
      organloc demo -o example
    """
    from organloc.ct.localizer import locate
    from organloc.reading.example import example_volume
    from organloc.scout.localizer import locate_scout
    from organloc.scout.simulation import simulate_scouts

    volume = example_volume()
    organs = locate(volume, organs="all")
    typer.echo("Structures in a synthetic average body (no one patient's scan):\n")
    common.print_organs(organs)
    export_result(organs, output / "ct", overwrite=overwrite)

    scouts = locate_scout(simulate_scouts(volume))
    typer.echo("\nOrgans and scan plans in scouts simulated from it:\n")
    print_scout_result(scouts)
    export_result(scouts, output / "scouts", overwrite=overwrite)
    common.note(f"\nPictures: {output / 'ct' / 'picture.png'} and {output / 'scouts' / 'picture.png'}")
    common.note("Next, try a scan of your own: organloc locate FOLDER_OR_FILE")
