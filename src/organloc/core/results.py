"""What a localizer returns, and its JSON form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

import numpy as np

from organloc import __version__
from organloc.core.errors import Finding, InputError
from organloc.core.geometry import SIDES, Box, VoxelGrid
from organloc.core.names import fingerprint
from organloc.core.raster import Raster
from organloc.core.source import Source
from organloc.core.structures import match_name, match_names

SCHEMA = 1
PRESENT = 0.5  # the confidence from which an organ is not absent
Status = Literal["complete", "truncated", "absent"]


@dataclass(frozen=True, eq=False)
class OrganResult:
    """One organ. All but ``status`` and ``confidence`` are empty when it is absent."""

    status: Status
    confidence: float  # the probability that the organ is in the scan
    box: Box | None = None  # bounds the part that is in the scan
    safe_box: Box | None = None  # box with calibrated margins
    cut: tuple[str, ...] = ()  # the sides, from geometry.SIDES, where the edge of the scan cuts it
    voxels: tuple[slice, ...] | None = None  # box on the input's own grid, ready to index its array
    confidence_map: Raster | None = field(default=None, repr=False)  # 0 to 1, and 0 outside its box
    # In volumes only, and where the model can tell:
    # (2, 3), mm: to be expected of each wall.
    wall_errors: np.ndarray | None = field(default=None, repr=False)
    volume_ml: float | None = None  # of a complete organ
    mean_hu: float | None = None  # likewise

    @property
    def expected_error(self) -> float | None:
        """The expected mean error, in millimetres, of the walls that are not cut."""
        if self.wall_errors is None:
            return None
        return float(np.average(self.wall_errors, weights=~np.isin(SIDES, self.cut) + 1e-9))

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "confidence": round(self.confidence, 4),
            "cut": list(self.cut),
            "box": self.box and self.box.to_dict(),
            "safe_box": self.safe_box and self.safe_box.to_dict(),
            "voxels": self.voxels
            and {"start": [part.start for part in self.voxels], "stop": [part.stop for part in self.voxels]},
        }


@dataclass(frozen=True)
class Level:
    """A vertebra whose body's centre is in the scan."""

    centre: tuple[float, ...]  # LPS, mm
    slice: int  # the index of the input's axial slice through it
    confidence: float  # the probability that its name is right

    def to_dict(self) -> dict[str, Any]:
        centre = [round(mm, 2) for mm in self.centre]
        return {"centre": centre, "slice": self.slice, "confidence": round(self.confidence, 4)}


@dataclass(frozen=True, eq=False)
class Coverage:
    """What was scanned, and where in the body that is."""

    grid: VoxelGrid  # the input's, without its padding
    gaps: tuple[Box, ...] = ()  # where slices are missing
    # From the header's frame to the patient's. Unless the anatomy contradicts the header, it changes nothing.
    upright: np.ndarray = field(default_factory=lambda: np.eye(3))
    # (parts, 2): the bottom and top of each stretch between gaps, as heights in the table of structures
    heights: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def headward(self) -> np.ndarray:
        """The direction of the patient's head, in the header's frame."""
        return self.upright[2] / np.linalg.norm(self.upright[2])


class UnknownOrganError(InputError, KeyError):
    """A refusal that is also what a mapping raises, so that ``in`` and ``get`` work."""

    __str__ = InputError.__str__


@dataclass(frozen=True, eq=False, kw_only=True)
class OrganResults(Mapping[str, OrganResult]):
    """What results from volumes and from scouts share: a mapping from organ name to its result."""

    task: ClassVar[str]  # "ct" or "scout"
    organs: dict[str, OrganResult]
    findings: tuple[Finding, ...]
    source: Source
    model: dict[str, Any]

    def __getitem__(self, name: str) -> OrganResult:
        try:
            return self.organs[name if name in self.organs else match_name(name, self.organs)]
        except InputError as error:
            raise UnknownOrganError(str(error)) from None

    @property
    def fingerprint(self) -> str:
        """Eight hexadecimal digits that tell this scan from another. They come from its pixels alone."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[str]:
        return iter(self.organs)

    def __len__(self) -> int:
        return len(self.organs)

    def rows(self) -> list[dict[str, Any]]:
        """A flat row for each organ, as ``pandas.DataFrame`` takes them."""
        rows = []
        for name, organ in self.to_dict()["organs"].items():
            box = organ.pop("box") or {"min": [None] * 3, "max": [None] * 3}
            walls = {f"{axis}_{end}": box[end][n] for n, axis in enumerate("xyz") for end in ("min", "max")}
            plain = {key: value for key, value in organ.items() if key not in ("safe_box", "voxels")}
            rows.append({"organ": name, **plain, "cut": " ".join(organ["cut"]), **walls})
        return rows

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        return resolve_name("organloc.export.notebook:result_html")(self)

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return {
            "schema": SCHEMA,
            "release": __version__,
            "frame": "LPS",
            "source": self.source.to_dict(),
            "model": deepcopy(self.model),
            "findings": [finding.to_dict() for finding in self.findings],
            "organs": {name: organ.to_dict() for name, organ in self.organs.items()},
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(OrganResults):
    """The organs of one CT volume."""

    task = "ct"
    grid: VoxelGrid = field(repr=False)  # the input's own
    working_image: Raster = field(repr=False)  # HU at about 3 mm, for pictures
    coverage: Coverage = field(default=None, repr=False)  # type: ignore[assignment]  # by default, all of grid
    body_range: tuple[str, ...] = ()  # of "head", "neck", "chest", "abdomen", "pelvis" and "limb"
    levels: dict[str, Level] | None = None  # by name, such as "L3", from the top; None unless asked for

    def __post_init__(self) -> None:
        object.__setattr__(self, "coverage", self.coverage or Coverage(self.grid))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.working_image.values)

    def slices(self, *organs: str, margin: float | None = None) -> tuple[slice, ...]:
        """Index the input's (i, j, k) array with this to crop it to the union of ``organs``.

        Cuts to ``safe_box``, or to ``margin`` millimetres round ``box``.
        """
        if not organs:
            raise InputError("Name at least one organ to crop to.")
        if margin is not None and not 0 <= margin < float("inf"):
            raise InputError(f"The margin must be 0 mm or more, not {margin}.")
        boxes = []
        for name in match_names(organs, self.organs):
            organ = self[name]
            if organ.box is None or organ.safe_box is None:
                raise InputError(f"Cannot crop to {name}: it is not in this scan.")
            boxes.append(organ.safe_box if margin is None else organ.box.grown(margin))
        return self.grid.slices_of(Box.union(boxes))

    def to_dict(self) -> dict[str, Any]:
        stored = {**super().to_dict(), "body_range": list(self.body_range)}
        for name, organ in self.organs.items():
            measures = {
                "expected_error": organ.expected_error,
                "volume_ml": organ.volume_ml,
                "mean_hu": organ.mean_hu,
            }
            stored["organs"][name] |= {key: value and round(value, 1) for key, value in measures.items()}
        if self.levels is not None:
            stored["levels"] = {name: level.to_dict() for name, level in self.levels.items()}
        return stored
