"""Scan plans from the organs that the scouts show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import SIDES, Box
from organloc.core.numbers import rounded
from organloc.core.protocols import Protocol, ProtocolSource, load_protocols
from organloc.core.results import OrganResult
from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.core.structures import structure
from organloc.scout.boxes import turned_walls
from organloc.scout.landmarks import LUNGS

_ENDS = {SIDES[0][2]: "lower", SIDES[1][2]: "upper"}


@dataclass(frozen=True)
class Plan:
    """Where to scan. What no view shows is NaN, and ``None`` in ``to_dict``."""

    organs: tuple[str, ...]
    box: Box  # the organs, with the model's calibrated margins and the protocol's own
    off_centre: tuple[float, float]  # x and y of the middle of the trunk, from the centre of rotation

    @property
    def z_min(self) -> float:
        return self.box.min[2]

    @property
    def z_max(self) -> float:
        return self.box.max[2]

    def to_dict(self) -> dict[str, Any]:
        size = self.box.size
        return {
            "organs": list(self.organs),
            "z_min": rounded(self.z_min),
            "z_max": rounded(self.z_max),
            "length": rounded(size[2]),
            "fov_centre": [rounded(mm) for mm in self.box.centre[:2]],
            "fov_size": [rounded(mm) for mm in size[:2]],
            "off_centre": [rounded(mm) for mm in self.off_centre],
        }


def plan_scans(
    organs: Mapping[str, OrganResult],
    scouts: Mapping[View, Scout],
    protocols: ProtocolSource = None,
    flipped: ArrayLike = False,
) -> tuple[dict[str, Plan | None], list[Finding]]:
    """A plan for each protocol, or ``None`` and a finding where the scouts cannot support one.

    ``flipped`` tells which of the patient's axes run against the header's.
    """
    plans: dict[str, Plan | None] = {}
    findings = []
    for name, protocol in load_protocols(protocols).items():
        if reason := _obstacle(protocol, organs):
            plans[name] = None
            findings.append(Finding("no_plan", f"No {name} plan: {reason}"))
            continue
        names = protocol.organs_among(organs)
        target = Box.union(box for organ in names if (box := organs[organ].safe_box))
        plans[name] = Plan(
            names, target.grown(turned_walls(protocol.wall_margins, flipped)), off_centre(organs, scouts)
        )
        if sides := sorted({side for organ in names for side in organs[organ].cut}):
            message = f"The {name} plan's field of view may be too small: the scouts cut its {sides[0]} side."
            findings.append(Finding("field_of_view_cut", message))
    return plans, findings


def _obstacle(protocol: Protocol, organs: Mapping[str, OrganResult]) -> str | None:
    try:
        names = protocol.organs_among(organs)
    except InputError:
        return f"it needs {', '.join(protocol.organs)}, and this model finds only {', '.join(organs)}."
    if absent := [name for name in names if organs[name].safe_box is None]:
        return f"the scouts do not show {_listed(absent)}."
    for side, end in _ENDS.items():
        if cut := [name for name in names if side in organs[name].cut]:
            return f"the scouts stop short of the {end} end of {_listed(cut)}."
    return None


def _listed(names: list[str]) -> str:
    return ", ".join(structure(name).level or name for name in names)


def off_centre(organs: Mapping[str, OrganResult], scouts: Mapping[View, Scout]) -> tuple[float, float]:
    """From the centre of rotation to the middle of the body, in x and y; NaN where no view tells.

    The lungs fill the trunk evenly, so they stand for it; without them, all that was found does.
    """
    found = {name: organ.box for name, organ in organs.items() if organ.box}
    if not found:
        return np.nan, np.nan
    trunk = Box.union([found[name] for name in LUNGS] if found.keys() >= set(LUNGS) else found.values())
    offsets = [np.nan, np.nan]
    for view, scout in scouts.items():
        offsets[ACROSS_AXIS[view]] = float(trunk.centre[ACROSS_AXIS[view]] - scout.centre)
    return offsets[0], offsets[1]


def off_centre_text(offsets: tuple[float, float]) -> str:
    """To be followed by "the centre of rotation". The sides are the patient's.

    >>> off_centre_text((-3.2, 25.0))
    '3 mm to the right of, and 25 mm behind'
    """
    words = (("to the right of", "to the left of"), ("in front of", "behind"))
    return ", and ".join(
        f"{abs(mm):.0f} mm {sides[int(mm > 0)]}"
        for mm, sides in zip(offsets, words, strict=True)
        if np.isfinite(mm)
    )
