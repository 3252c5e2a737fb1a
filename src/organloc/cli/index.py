"""``organloc index``."""

import time
from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common
from organloc.export import EXPORTS

ERRORS_SHOWN = 10


def index(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A tree of DICOM, zips and volume files.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TABLE", help="A .csv or .parquet file.")],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a review page.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(metavar="NAME", help="Add this protocol's audit.")] = None,
    protocols: common.ProtocolsOption = None,
    crop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ORGAN",
            autocompletion=common.complete_organ,
            help="Write a crop of each scan. Repeatable.",
        ),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(min=0, metavar="MM", help="Crop this far round the box, not to the safe box."),
    ] = None,
    export: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Write for each scan: {', '.join(EXPORTS)}. Repeatable."),
    ] = None,
    outputs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where crops and exports go.  [default: TABLE_files]")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="How many scans at once.  [default: one for each core]")
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Use this Dask cluster, which must see the same files."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give up on a scan after this long.")
    ] = 300,
    retry: Annotated[bool, typer.Option("--retry", help="Try the scans that failed before again.")] = False,
    method: common.CtMethodOption = None,
    model: common.ModelOption = None,
    scout_model: Annotated[Path | None, typer.Option(help="A model from `organloc train scout`.")] = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Locate the organs of every scan in an archive, into one table.

    Run it again to go on after an interruption, or to take in new scans. Exits with 1 if any scan failed.

    \b
      organloc index archive/ -o index.csv --report index.html
    """
    from organloc.cohort import run
    from organloc.progress import show_progress

    started = time.monotonic()
    with show_progress():
        table = run.index(
            folder,
            output,
            method=method,
            model=model,
            scout_model=scout_model,
            protocol=protocol,
            protocols=protocols,
            crop=crop or (),
            margin=margin,
            export=export or (),
            outputs=outputs,
            report=report,
            workers=workers,
            scheduler=scheduler,
            timeout=timeout,
            retry=retry,
            overwrite=overwrite,
        )
    summary = run.index_summary(table)
    failures = [row for row in table.select(["path", "error"]).to_pylist() if row["error"]]
    for row in failures[:ERRORS_SHOWN]:
        common.note(f"failed: {'' if row['path'] in row['error'] else row['path'] + ': '}{row['error']}")
    if len(failures) > ERRORS_SHOWN:
        common.note(f"failed: {len(failures) - ERRORS_SHOWN:,} more; see the table's error column.")
    for reason, count in summary["skipped"].items():
        common.note(f"skipped {count:,}: {reason}")
    common.note(
        f"{summary['rows']:,} rows: {summary['volumes']:,} CT, {summary['scouts']:,} scout, "
        f"{summary['failed']:,} failed. Read {summary['read']:,} in {time.monotonic() - started:.1f} s."
    )
    common.print_paths(filter(None, (output, report)))
    if failures:
        raise typer.Exit(1)
