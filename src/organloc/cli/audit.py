"""``organloc audit``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from organloc.cli import common

if TYPE_CHECKING:
    from organloc.ct.audit import End


def audit(
    ct: common.CtArgument,
    protocol: Annotated[
        str, typer.Option(metavar="NAME", help="chest, cardiac, upper_abdomen, or one from --protocols.")
    ],
    protocols: common.ProtocolsOption = None,
    as_json: common.JsonOption = False,
    method: common.CtMethodOption = None,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    frame: common.FrameOption = None,
) -> None:
    """Measure how far a scan ran past its target, or fell short.

    \b
      organloc audit ct.nii.gz --protocol chest
    """
    from organloc.pipeline import audit

    outcome = audit(ct, protocol, protocols=protocols, method=method, model=model, series=series, frame=frame)
    common.print_findings(outcome.findings)
    if as_json:
        common.print_json(outcome.to_dict())
        return
    rows = [["scanned", _span(outcome.scanned)]]
    if outcome.target and outcome.superior and outcome.inferior:
        rows += [
            ["target", _span(outcome.target)],
            ["superior end", _described(outcome.superior)],
            ["inferior end", _described(outcome.inferior)],
            ["not needed", f"{outcome.unneeded_share:.0%} of the scan's length"],
        ]
    common.print_table([outcome.protocol, outcome.verdict], rows)


def _span(z: tuple[float, float]) -> str:
    return f"{z[1] - z[0]:.0f} mm, from z = {z[0]:.1f} to {z[1]:.1f}"


def _described(end: End) -> str:
    if end.shortfall is None:
        return "fell short: it cuts an organ"
    return f"fell {end.shortfall:.0f} mm short of the margin" if end.short else f"{end.excess:.0f} mm beyond"
