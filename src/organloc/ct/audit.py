"""How far a CT scan ran past its protocol's target, or fell short of it."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import OUTWARD, SIDES, Box, VoxelGrid
from organloc.core.protocols import Protocol
from organloc.core.results import SCHEMA, Result

Verdict = Literal["covered", "short", "absent"]
ENDS = (SIDES[0][2], SIDES[1][2])


@dataclass(frozen=True)
class End:
    """One end of the scan."""

    short: bool  # it stops inside the organs or inside the protocol's margin
    excess: float  # mm scanned beyond the target; 0 if short
    shortfall: float | None  # mm of the target left out; None if an organ is cut, since its end is unknown

    def to_dict(self) -> dict[str, Any]:
        shortfall = None if self.shortfall is None else round(self.shortfall, 1)
        return {"short": self.short, "excess": round(self.excess, 1), "shortfall": shortfall}


@dataclass(frozen=True, eq=False, kw_only=True)
class Audit:
    """``target`` and the ends are ``None`` for a scan that holds none of the protocol's organs."""

    protocol: str
    organs: tuple[str, ...]
    scanned: tuple[float, float]  # z, low then high
    target: tuple[float, float] | None  # the organs, as far as the scan holds them, with the margins
    inferior: End | None
    superior: End | None
    findings: tuple[Finding, ...]
    result: Result

    @property
    def verdict(self) -> Verdict:
        if self.inferior is None or self.superior is None:
            return "absent"
        return "short" if self.inferior.short or self.superior.short else "covered"

    @property
    def excess(self) -> float | None:
        """The millimetres scanned beyond the target, at both ends together."""
        if self.inferior is None or self.superior is None:
            return None
        return self.inferior.excess + self.superior.excess

    @property
    def unneeded_share(self) -> float | None:
        """The share of the scan's length that lies beyond the target."""
        return None if self.excess is None else self.excess / (self.scanned[1] - self.scanned[0])

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "frame": "LPS",
            "source": self.result.source.to_dict(),
            "model": deepcopy(self.result.model),
            "findings": [finding.to_dict() for finding in self.findings],
            "protocol": self.protocol,
            "organs": list(self.organs),
            "verdict": self.verdict,
            "scanned": _span(self.scanned),
            "target": self.target and _span(self.target),
            "superior": self.superior and self.superior.to_dict(),
            "inferior": self.inferior and self.inferior.to_dict(),
            "unneeded_share": None if self.unneeded_share is None else round(self.unneeded_share, 4),
        }


def audit_result(result: Result, chosen: Protocol) -> Audit:
    try:
        names = chosen.organs_among(result)
    except InputError as error:
        raise InputError(f"Cannot audit by the protocol {chosen.name}. {error}") from None

    findings = list(result.findings)
    boxes = {name: box for name in names if (box := result[name].box)}
    if absent := [name for name in names if name not in boxes]:
        findings.append(Finding("organ_absent", f"The scan does not show {', '.join(absent)}."))
    cut = {side for name in boxes for side in result[name].cut}
    if sides := sorted(cut.difference(ENDS)):
        message = f"The field of view cuts the target on these sides: {', '.join(sides)}."
        findings.append(Finding("field_of_view_cut", message))

    target = Box.union(boxes.values()).grown(chosen.wall_margins) if boxes else None
    scanned = _scanned_range(result.grid, (target or result.grid.box).centre)
    ends: list[End | None] = [None, None]
    if target:
        beyond = OUTWARD[:, 0] * (scanned - target.walls[:, 2])
        ends = [_end(mm, cut=side in cut) for side, mm in zip(ENDS, beyond.tolist(), strict=True)]
    return Audit(
        protocol=chosen.name,
        organs=names,
        scanned=scanned,
        target=(target.min[2], target.max[2]) if target else None,
        inferior=ends[0],
        superior=ends[1],
        findings=tuple(findings),
        result=result,
    )


def _end(beyond: float, *, cut: bool) -> End:
    if cut:
        return End(short=True, excess=0.0, shortfall=None)
    return End(short=round(beyond, 1) < 0, excess=max(beyond, 0.0), shortfall=max(0.0, -beyond))


def _scanned_range(grid: VoxelGrid, through: np.ndarray) -> tuple[float, float]:
    """Where the scan starts and ends at one place in it. The corners of tilted slices reach farther."""
    along_z = np.argmax(np.abs(grid.affine[2, :3]) / grid.spacing)
    faces = np.tile(grid.world_to_index(through), (2, 1))
    faces[:, along_z] = -0.5, grid.shape[along_z] - 0.5
    low, high = sorted(grid.index_to_world(faces)[:, 2].tolist())
    return low, high


def _span(z: tuple[float, float]) -> dict[str, float]:
    return {"z_min": round(z[0], 1), "z_max": round(z[1], 1), "length": round(z[1] - z[0], 1)}
