"""``organloc index``."""

import re
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from organloc.cli import common
from organloc.core.errors import InputError
from organloc.export import EXPORTS

ERRORS_SHOWN = 10


def index(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER|URL", help="A tree of DICOM, archives and volume files, or a DICOMweb root."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TABLE", help="A .csv or .parquet file.")],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a review page.")
    ] = None,
    organ: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            autocompletion=common.complete_organ,
            help="Add columns for this structure or group. Repeatable.",
        ),
    ] = None,
    protocol: common.ProtocolOption = [],  # noqa: B006
    protocols: common.ProtocolsOption = None,
    crop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ORGAN",
            autocompletion=common.complete_organ,
            help="Write a crop of each scan. Repeatable.",
        ),
    ] = None,
    margin: common.MarginOption = None,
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
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Server: studies from this day or month on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="Server: studies up to this day or month.")
    ] = None,
    study: Annotated[
        list[str] | None,
        typer.Option(
            metavar="UID|FILE", help="Server: only this study, or those listed in a file. Repeatable."
        ),
    ] = None,
    push: common.PushOption = False,
    requests: Annotated[int, typer.Option(min=1, help="Server: how many requests may be in flight.")] = 4,
    method: common.CtMethodOption = None,
    model: common.ModelOption = None,
    scout_model: Annotated[Path | None, typer.Option(help="A model from `organloc train scout`.")] = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Locate the organs of every scan in an archive, into one table.

    Run it again to go on after an interruption, or to take in new scans. Exits with 1 if any scan failed.

    \b
      organloc index archive/ -o index.csv --report index.html
      organloc index https://pacs.example.org/dicom-web --since 2026-03 --protocol auto -o march.csv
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
            organs=organ or (),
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
            since=since,
            until=until,
            studies=[uid for given in study or () for uid in _study_uids(given)],
            push=push,
            requests=requests,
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
    if audit := summary.get("audit"):
        _print_audit(audit)
    common.print_paths(filter(None, (output, report)))
    if failures:
        raise typer.Exit(1)


def _study_uids(given: str) -> list[str]:
    """A file may be a bare list, or any table with the UIDs in one column."""
    if re.fullmatch(r"[\d.,;\s]+", given):
        return [given]
    text = Path(given).read_text("utf-8-sig", "replace")
    lines = [re.findall(r"\d+(?:\.\d+){2,}", line) for line in text.splitlines()]
    if not any(lines) or max(map(len, lines)) > 1 < sum(map(bool, lines)):
        raise InputError(
            f"{given} must be UTF-8 text with one study UID on each line, and no other UID or date."
        )
    return [uid for line in lines for uid in line]


def _print_audit(audit: dict[str, Any]) -> None:
    for row in audit["by_protocol"]:
        above, below = (row[f"{end}_excess_mm_median"] for end in ("superior", "inferior"))
        excess = (
            "" if None in (above, below) else f"; median excess {above:.0f} mm above and {below:.0f} below"
        )
        common.note(f"{row['protocol']}: {row['cut_short']:,} of {row['scans']:,} cut short{excess}.")
    for reason, count in audit["left_out"].items():
        common.note(f"left out of the audit, {count:,}: {reason}")
