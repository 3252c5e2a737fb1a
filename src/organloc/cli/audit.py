"""``organloc audit``."""

from pathlib import Path
from typing import Annotated

import typer

from organloc.cli import common


def audit(
    ct: common.CtArgument,
    protocol: common.ProtocolOption,
    protocols: common.ProtocolsOption = None,
    as_json: common.JsonOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write audit.json and audit.png here."),
    ] = None,
    method: common.CtMethodOption = None,
    model: common.ModelOption = None,
    series: common.SeriesOption = None,
    frame: common.FrameOption = None,
    overwrite: common.OverwriteOption = False,
) -> None:
    """Measure how far a scan ran past its target or fell short, and the patient's size, centring and dose.

    \b
      organloc audit ct.nii.gz --protocol chest
      organloc audit study/ --protocol auto -o results
    """
    from organloc.export.audit_picture import described
    from organloc.pipeline import audit

    outcome = audit(ct, protocol, protocols=protocols, method=method, model=model, series=series, frame=frame)
    common.print_findings(outcome.findings)
    if output:
        from organloc.export.audits import export_audit

        export_audit(outcome, output, protocols=protocols, overwrite=overwrite)
        common.note(f"wrote 2 files to {output}")
    if as_json:
        common.print_json(outcome.to_dict())
        return
    rows, dose = [["scanned", _span(outcome.scanned)]], outcome.dose
    if outcome.target and outcome.superior and outcome.inferior:
        rows += [
            ["target", _span(outcome.target)],
            ["superior end", described(outcome.superior)],
            ["inferior end", described(outcome.inferior)],
            ["not needed", f"{outcome.unneeded_share:.0%} of the scan's length"],
        ]
    size = dose.size
    facts = {
        "slices missing": outcome.missing and f"{outcome.missing:.0f} mm of the target",
        "water-equivalent diameter": size
        and f"{size.water_equivalent_diameter:.0f} mm"
        + ", or more: the field of view cuts the body" * size.truncated,
        "off centre": dose.off_centre
        and "{:.0f} mm to the left, {:.0f} mm to the back".format(*dose.off_centre),
        "CTDIvol": dose.ctdi_vol and f"{dose.ctdi_vol:.1f} mGy",
        "SSDE": dose.ssde and f"{dose.ssde:.1f} mGy",
        "excess DLP": dose.excess_dlp and f"{dose.excess_dlp:.0f} mGy cm",
    }
    rows += [[name, str(text)] for name, text in facts.items() if text]
    common.print_table([outcome.protocol or "no protocol fits", outcome.verdict], rows)


def _span(z: tuple[float, float]) -> str:
    return f"{z[1] - z[0]:.0f} mm, from z = {z[0]:.1f} to {z[1]:.1f}"
