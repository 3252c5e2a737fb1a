"""How far a CT scan ran past its protocol's target, or fell short of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from organloc.core.errors import Finding
from organloc.core.geometry import OUTWARD, SIDES, Box, VoxelGrid
from organloc.core.numbers import rounded
from organloc.core.protocols import Protocol
from organloc.core.results import SCHEMA, Coverage, OrganResult, Result
from organloc.core.structures import structure
from organloc.ct.dose import Dose, dose_of
from organloc.ct.frames import moved_box, moved_grid
from organloc.ct.gaps import TOUCHING, meeting
from organloc.ct.protocol_choice import choose_protocol

Verdict = Literal["covered", "short", "absent", "unmatched"]
ENDS = (SIDES[0][2], SIDES[1][2])
WITHIN = 15.0  # mm inside the scan that an absent organ's usual middle must lie, for it to count as removed
TOLERATED_ERRORS = 2.0  # times the error that is expected of a wall
LEAST_TOLERANCE = 3.0  # mm: a voxel of the working image


@dataclass(frozen=True)
class End:
    """One end of the scan."""

    short: bool  # it stops inside the organs, or misses the protocol's margin by more than the tolerance
    excess: float  # mm scanned beyond the target; 0 if it stops inside it
    shortfall: float | None  # mm of the target left out; None if an organ is cut, since its end is unknown
    tolerance: float = 0.0  # mm

    @property
    def fault(self) -> str:
        """One of "organ cut", "margin missed" and ""."""
        return "organ cut" if self.shortfall is None else "margin missed" if self.short else ""

    def to_dict(self) -> dict[str, Any]:
        return {"short": self.short, "excess": round(self.excess, 1), "shortfall": rounded(self.shortfall)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Audit:
    """``target`` and the ends are ``None`` if no protocol fits, or the scan holds none of its organs."""

    protocol: str | None  # None: none of those to choose among fits
    chosen_by: str  # "header" or "anatomy"; or "user", for the only one named, in a scan of another region
    organs: tuple[str, ...]
    scanned: tuple[float, float]  # z, low then high
    target: tuple[float, float] | None  # the organs, as far as the scan holds them, with the margins
    inferior: End | None
    superior: End | None
    missing: float  # mm of the target that lie in gaps between slices
    dose: Dose
    findings: tuple[Finding, ...]
    result: Result

    @property
    def verdict(self) -> Verdict:
        if self.inferior is None or self.superior is None:
            return "absent" if self.protocol else "unmatched"
        return "short" if self.fault else "covered"

    @property
    def fault(self) -> str:
        """Why it is short: "organ cut", "slices missing" or "margin missed", in that order; else ""."""
        faults = [end.fault for end in (self.inferior, self.superior) if end]
        faults += ["slices missing"] if self.missing else []
        return next((each for each in ("organ cut", "slices missing", "margin missed") if each in faults), "")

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
        ends = {"superior": self.superior, "inferior": self.inferior}
        return {
            "schema": SCHEMA,
            "frame": "LPS",
            "source": self.result.source.to_dict(),
            "model": deepcopy(self.result.model),
            "findings": [finding.to_dict() for finding in self.findings],
            "protocol": self.protocol,
            "chosen_by": self.chosen_by,
            "organs": list(self.organs),
            "verdict": self.verdict,
            "fault": self.fault or None,
            "scanned": _span(self.scanned),
            "target": self.target and _span(self.target),
            **{name: end and end.to_dict() for name, end in ends.items()},
            "tolerance": {name: end and round(end.tolerance, 1) for name, end in ends.items()},
            "missing": round(self.missing, 1),
            "unneeded_share": rounded(self.unneeded_share, 4),
            **self.dose.to_dict(),
        }


def audit_result(result: Result, candidates: Sequence[Protocol], others: Iterable[Protocol] = ()) -> Audit:
    """Audit by the one of ``candidates`` that fits, or by the only one.

    A header may name one of the ``others``.
    """
    chosen, chosen_by = choose_protocol(result, candidates, others)
    is_forced = chosen is None and len(candidates) == 1
    chosen = candidates[0] if is_forced else chosen
    names = chosen.organs_among(result) if chosen else ()
    findings, coverage = list(result.findings), result.coverage
    frame, ends_in_header, is_upside_down = _frame(coverage)
    boxes = {name: moved_box(box, frame) for name in names if (box := result[name].box)}
    if absent := [name for name in names if name not in boxes]:
        findings.append(Finding("organ_absent", f"The scan does not show {', '.join(absent)}."))
    cut = {side for name in boxes for side in _cut_by_the_edge(result[name], coverage)}
    if sides := sorted(cut.difference(ends_in_header)):
        message = f"The field of view cuts the target on these sides: {', '.join(sides)}."
        findings.append(Finding("field_of_view_cut", message))

    grid, gaps = moved_grid(coverage.grid, frame), [moved_box(gap, frame) for gap in coverage.gaps]
    order = -1 if is_upside_down else 1
    target = Box.union(boxes.values()).grown(chosen.wall_margins[::order]) if chosen and boxes else None
    scanned = _scanned_range(grid, (target or grid.box).centre)
    ends: list[End | None] = [None, None]
    missing = 0.0
    if chosen and target:
        unscanned = {_unscanned_place(name, coverage.heights) for name in absent}
        for n, (side, place) in enumerate(zip(ends_in_header, ENDS[::order], strict=True)):
            outermost = max(boxes, key=lambda name: OUTWARD[n, 0] * boxes[name].walls[n, 2])
            tolerance = max(chosen.tolerance, _own_error(result[outermost], side))
            beyond = float(OUTWARD[n, 0] * (scanned[n] - target.walls[n, 2]))
            ends[n] = _end(beyond, tolerance, cut=side in cut or place in unscanned)
        holes = [gap if "gap" in unscanned else gap.intersection(target.grown(TOUCHING)) for gap in gaps]
        missing = sum(float(hole.size[2]) for hole in holes if hole)
    needed = [scanned[n] - OUTWARD[n, 0] * end.excess for n, end in enumerate(ends) if end]
    return Audit(
        protocol=chosen.name if chosen else None,
        chosen_by="user" if is_forced else chosen_by,
        organs=names,
        scanned=scanned,
        target=(target.min[2], target.max[2]) if target else None,
        inferior=ends[0],
        superior=ends[1],
        missing=missing,
        dose=dose_of(result, frame, scanned, needed),
        findings=tuple(findings),
        result=result,
    )


def _cut_by_the_edge(organ: OrganResult, coverage: Coverage) -> set[str]:
    """The sides on which it is cut, but for those on which it ends in a gap."""
    assert organ.box
    return set(organ.cut).difference(np.array(SIDES)[meeting(organ.box, coverage.gaps, coverage.grid.box)[1]])


def _own_error(organ: OrganResult, side: str) -> float:
    """A model that knows no expected errors still has the margin of its safe box."""
    assert organ.box and organ.safe_box
    margins = np.abs(organ.safe_box.walls - organ.box.walls)
    errors = margins if organ.wall_errors is None else TOLERATED_ERRORS * organ.wall_errors
    return max(float(errors[np.equal(SIDES, side)][0]), LEAST_TOLERANCE)


def _frame(coverage: Coverage) -> tuple[np.ndarray, tuple[str, str], bool]:
    """A matrix that lays the patient along z; the header's names for the ends; whether the head is low."""
    axis = int(np.abs(coverage.headward).argmax())
    frame = np.roll(np.eye(3), 2 - axis, axis=0) * np.linalg.norm(coverage.upright, axis=0)
    return frame, (SIDES[0][axis], SIDES[1][axis]), bool(coverage.headward[axis] < 0)


def _unscanned_place(name: str, heights: np.ndarray) -> str:
    """Where an absent organ would lie: beyond one of ``ENDS``, in a "gap", or "" for within the scan."""
    entry = structure(name)
    middle = np.mean(entry.height)
    if not len(heights) or np.isnan(middle):
        return ""
    depths = np.minimum(middle - heights[:, 0], heights[:, 1] - middle)
    if depths.max() > (WITHIN if entry.removable or entry.sex else WITHIN + np.ptp(entry.height)):
        return ""
    edge = np.abs(heights.ravel() - middle).argmin()
    return {0: ENDS[0], heights.size - 1: ENDS[1]}.get(int(edge), "gap")


def _end(beyond: float, tolerance: float, *, cut: bool) -> End:
    if cut:
        return End(True, 0.0, None, tolerance)
    return End(-beyond > tolerance, max(beyond, 0.0), max(0.0, -beyond), tolerance)


def _scanned_range(grid: VoxelGrid, through: np.ndarray) -> tuple[float, float]:
    """Where the scan starts and ends at one place in it. The corners of tilted slices reach farther."""
    along_z = np.argmax(np.abs(grid.affine[2, :3]) / grid.spacing)
    faces = np.tile(grid.world_to_index(through), (2, 1))
    faces[:, along_z] = -0.5, grid.shape[along_z] - 0.5
    low, high = sorted(grid.index_to_world(faces)[:, 2].tolist())
    return low, high


def _span(z: tuple[float, float]) -> dict[str, float]:
    return {"z_min": round(z[0], 1), "z_max": round(z[1], 1), "length": round(z[1] - z[0], 1)}
