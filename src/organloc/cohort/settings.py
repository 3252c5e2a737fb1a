"""What an index run was asked for, checked once and then sent with every job."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from organloc import __version__
from organloc.anatomy import match_name
from organloc.ct.model import METHODS as CT_METHODS
from organloc.errors import InputError
from organloc.export import SCOUT_KINDS, match_kinds
from organloc.export.names import digest
from organloc.files import PathLike
from organloc.models import StoredModel
from organloc.models.loading import describe, load_once
from organloc.protocols import Protocol, find_protocol, load_protocols
from organloc.scout.landmarks import SCOUT_ORGANS
from organloc.scout.model import METHODS as SCOUT_METHODS


@dataclass(frozen=True)
class Settings:
    """Plain values only. Paths are absolute, since a worker has a working folder of its own."""

    method: str
    model: str | None
    model_digest: str
    organs: list[str]
    scout_model: str | None
    scout_digest: str
    scout_organs: list[str]
    protocols: dict[str, dict[str, Any]]  # all that are known: scouts get a plan for each
    protocol: str | None  # the one to audit by
    crops: list[str]
    margin: float | None
    exports: list[str]
    outputs: str  # the folder for crops and exports

    @classmethod
    def checked(
        cls,
        *,
        method: str | None,
        model: PathLike | None,
        scout_model: PathLike | None,
        protocol: str | None,
        protocols: PathLike | None,
        crop: str | Iterable[str],
        margin: float | None,
        export: str | Iterable[str],
        outputs: Path,
    ) -> Settings:
        ct = load_once("ct", CT_METHODS, _about, method, model)
        scout = load_once("scout", SCOUT_METHODS, _about, None, scout_model)
        known = load_protocols(protocols)
        if protocol is not None:
            find_protocol(protocol, known).organs_among(ct["organs"])
            protocol = match_name(protocol, known)
        crops = [match_name(name, ct["organs"]) for name in ([crop] if isinstance(crop, str) else crop)]
        if margin is not None and not (crops and 0 <= margin < float("inf")):
            raise InputError(f"A margin must be 0 mm or more and needs an organ to crop to; got {margin}.")
        return cls(
            method=ct["method"],
            model=None if model is None else str(Path(model).absolute()),
            model_digest=ct["digest"],
            organs=list(ct["organs"]),
            scout_model=None if scout_model is None else str(Path(scout_model).absolute()),
            scout_digest=scout["digest"],
            scout_organs=list(scout["organs"]),
            protocols={name: asdict(each) for name, each in known.items()},
            protocol=protocol,
            crops=list(dict.fromkeys(crops)),
            margin=margin,
            exports=match_kinds(export),
            outputs=str(outputs.absolute()),
        )

    @property
    def loaded_protocols(self) -> dict[str, Protocol]:
        return {name: Protocol(**fields) for name, fields in self.protocols.items()}

    @property
    def scout_exports(self) -> list[str]:
        return [kind for kind in self.exports if kind in SCOUT_KINDS]

    def stamps(self) -> dict[str, str]:
        """For each kind of row, a digest of all that it depends on besides its files."""
        audit = self.protocol and self.protocols[self.protocol]
        ct = [self.model_digest, audit, sorted(self.crops), self.margin, self.exports]
        scout = [self.scout_digest, self.protocols, self.scout_exports]
        grounds = {
            "any": [__version__],
            "ct": [*ct, self.outputs if self.crops or self.exports else None],
            "scout": [*scout, self.outputs if self.scout_exports else None],
        }
        return {kind: digest(json.dumps(values))[:16] for kind, values in grounds.items()}


def _about(stored: StoredModel) -> dict[str, Any]:
    """Only workers run a model, so here it is described and never built."""
    return {**describe(stored), "organs": stored.metadata.get("organs", SCOUT_ORGANS)}
