"""Options and printing that several commands share."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from organloc import ct, scout
from organloc.core.errors import Finding, InputError
from organloc.core.files import OverwriteError
from organloc.core.formats import VOLUME_ENDINGS
from organloc.core.names import printable
from organloc.core.structures import ALL, STRUCTURES

if TYPE_CHECKING:
    from organloc.core.results import OrganResults
    from organloc.pipeline import Options, Outcome, Scan
    from organloc.training.datasets.case import Dataset


if TYPE_CHECKING:
    CtMethod = str
    ScoutMethod = str
else:
    CtMethod, ScoutMethod = (StrEnum("Method", list(task.METHODS)) for task in (ct, scout))

CtMethodOption = Annotated[
    CtMethod | None, typer.Option(help="The network (default), or the paper's forest.")
]
ProtocolsOption = Annotated[Path | None, typer.Option(help="A TOML file of your own scan protocols.")]
ProtocolOption = Annotated[
    list[str],
    typer.Option(
        metavar="NAME",
        help="Audit by this, such as chest. Several are chosen among, and auto means all.",
    ),
]
PushOption = Annotated[
    bool,
    typer.Option("--push", help="Store the seg and rtstruct exports, or else a SEG, on the DICOMweb server."),
]
CtArgument = Annotated[
    str,
    typer.Argument(
        metavar="CT",
        help=f"A DICOM folder, archive, slice or DICOMweb address, or a file: {' '.join(VOLUME_ENDINGS)}",
    ),
]
SeriesOption = Annotated[str | None, typer.Option(help="Which series to use, where there are several.")]
FrameOption = Annotated[int | None, typer.Option(min=0, help="Which frame of a 4D file to use, from 0.")]
ModelOption = Annotated[Path | None, typer.Option(help="A model from `organloc train`, not the bundled one.")]
OverwriteOption = Annotated[
    bool,
    typer.Option("--overwrite", help="Also replace files that organloc did not write, or that were edited."),
]
MarginOption = Annotated[
    float | None, typer.Option(min=0, metavar="MM", help="Crop this far round the box, not to the safe box.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def complete_organ(start: str) -> list[str]:
    groups = dict.fromkeys(name for entry in STRUCTURES.values() for name in entry.groups)
    return [name for name in (*STRUCTURES, *groups, ALL) if name.casefold().startswith(start.casefold())]


def note(message: str) -> None:
    typer.echo(printable(message), err=True)


def print_paths(paths: Iterable[object]) -> None:
    for path in paths:
        typer.echo(printable(path))


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        note(f"note: {finding.message}")


def processed(scan: Scan, options: Options, *, quiet: Sequence[str] = ()) -> Outcome:
    """Run the pipeline, and tell of its files, and of its findings but for those with a ``quiet`` code."""
    from organloc.pipeline import process

    outcome = process(scan, options)
    print_findings(finding for finding in outcome.findings if finding.code not in quiet)
    if outcome.exported:
        note(f"wrote {len(outcome.exported)} files to {options.folder}")
    return outcome


def print_json(content: Any) -> None:
    typer.echo(json.dumps(content, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_organs(result: OrganResults) -> None:
    rows = []
    for name, organ in result.items():
        box = organ.box.to_dict() if organ.box else {"min": [None] * 3, "max": [None] * 3}
        spans = [
            "" if low is None else f"{low:7.1f} to {high:7.1f}"
            for low, high in zip(box["min"], box["max"], strict=True)
        ]
        error = "" if organ.expected_error is None else f"{organ.expected_error:.0f} mm"
        rows.append([name, organ.status, f"{organ.confidence:.2f}", *spans, ", ".join(organ.cut), error])
    header = ["organ", "status", "confidence", "x (LPS, mm)", "y", "z", "cut", "expected error"]
    print_table(header if any(row[-1] for row in rows) else [*header[:-1], ""], rows)
    if levels := getattr(result, "levels", None):
        typer.echo()
        print_table(
            ["level", "slice", "z (mm)", "confidence"],
            (
                [name, each.slice, f"{each.centre[2]:.1f}", f"{each.confidence:.2f}"]
                for name, each in levels.items()
            ),
        )


def check_model_output(path: Path, task: str, overwrite: bool) -> None:
    """Refuse, before any training, an output that cannot be written or that holds something else."""
    from organloc.models import read_model

    if path.exists() and not overwrite:
        try:
            read_model(path, task=task)
        except InputError as error:
            raise OverwriteError(path, f"it is not a {task} model") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")


def read_cases(path: Path, organs: list[str] | None) -> Dataset:
    from organloc.training.datasets import read_dataset

    dataset = read_dataset(path, organs=organs)
    if dataset.not_ct:
        note(f"note: Passed over {len(dataset.not_ct)} cases that are MR: {', '.join(dataset.not_ct)}.")
    return dataset
