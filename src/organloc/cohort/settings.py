"""What an index run was asked for, checked once and then sent with every job."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from organloc import __version__
from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.names import digest
from organloc.core.protocols import Protocol, find_protocol, load_protocols
from organloc.core.structures import match_names
from organloc.ct.model import CtModel
from organloc.export import EXPORTS, match_kinds
from organloc.pipeline import Options
from organloc.scout.model import ScoutModel


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Paths are absolute, since a worker has a working folder of its own."""

    method: str
    model: Path | None
    model_digest: str
    scout_model: Path | None
    scout_digest: str
    organs: tuple[str, ...]  # that get columns
    protocols: dict[str, Protocol]  # all that are known: scouts get a plan for each
    protocol: Protocol | None  # the one to audit by
    crops: tuple[str, ...]
    margin: float | None
    exports: tuple[str, ...]
    overwrite: bool
    outputs: Path  # the folder for crops and exports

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
        overwrite: bool,
    ) -> Settings:
        ct, scout, known = (
            CtModel.read(method, model),
            ScoutModel.read(None, scout_model),
            load_protocols(protocols),
        )
        if chosen := None if protocol is None else find_protocol(protocol, known):
            chosen.organs_among(ct.organs)
        crops = match_names(crop, ct.organs)
        if margin is not None and not (crops and 0 <= margin < float("inf")):
            raise InputError(f"A margin must be 0 mm or more and needs an organ to crop to; got {margin}.")
        return cls(
            method=ct.stored.method,
            model=None if model is None else Path(model).absolute(),
            model_digest=ct.digest,
            scout_model=None if scout_model is None else Path(scout_model).absolute(),
            scout_digest=scout.digest,
            organs=tuple(dict.fromkeys(ct.organs + scout.organs)),
            protocols=known,
            protocol=chosen,
            crops=crops,
            margin=margin,
            exports=match_kinds(export),
            overwrite=overwrite,
            outputs=outputs.absolute(),
        )

    def options(self, kind: str) -> Options:
        """For a scan of this ``kind``, on a worker whose models must be those that the run began with."""
        if kind == "scout":
            is_same = ScoutModel.read(None, self.scout_model).digest == self.scout_digest
            options = Options(model=self.scout_model, protocols=self.protocols)
        else:
            is_same = CtModel.read(self.method, self.model).digest == self.model_digest
            crops = tuple((organ,) for organ in self.crops)
            options = Options(
                method=self.method, model=self.model, audit_by=self.protocol, crops=crops, margin=self.margin
            )
        if not is_same:
            raise InputError(
                "its model is not the one that the run began with. Use one release on every machine."
            )
        exports = tuple(name for name in self.exports if kind in EXPORTS[name].tasks)
        return replace(options, exports=exports, overwrite=self.overwrite, is_one_of_many=True)

    def stamps(self) -> dict[str, str]:
        """For each kind of row, a digest of all that it depends on besides its files."""
        grounds = {"any": repr(__version__)}
        for kind, model in (("ct", self.model_digest), ("scout", self.scout_digest)):
            options = replace(self.options(kind), model=None, overwrite=False)
            grounds[kind] = repr((model, options, self.outputs if options.crops or options.exports else None))
        return {kind: digest(text)[:16] for kind, text in grounds.items()}
