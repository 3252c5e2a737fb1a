"""What a localizer returns, and its JSON form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from organloc import __version__
from organloc.core.errors import Finding, InputError
from organloc.core.geometry import Box, VoxelGrid
from organloc.core.names import fingerprint
from organloc.core.raster import Raster
from organloc.core.source import Source
from organloc.core.structures import match_name, match_names

SCHEMA = 1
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
    body_range: tuple[str, ...] = ()  # of "chest", "abdomen" and "pelvis"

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
        return {**super().to_dict(), "body_range": list(self.body_range)}
