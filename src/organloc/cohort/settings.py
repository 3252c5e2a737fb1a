"""What an index run was asked for, checked once and then sent with every job."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from organloc import __version__
from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.names import digest
from organloc.core.protocols import Protocol, load_protocols, named_protocols
from organloc.core.structures import VERTEBRA_NAMES, match_names
from organloc.ct.contrast import MARKERS
from organloc.ct.model import CtModel
from organloc.export import EXPORTS, match_kinds, pushed_kinds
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
    measured: tuple[str, ...]  # those of them whose volume and HU do too
    further: tuple[str, ...]  # that are located only for the levels and the contrast
    protocols: dict[str, Protocol]  # all that are known: scouts get a plan for each
    audit_by: tuple[Protocol, ...]  # those to choose among
    crops: tuple[str, ...]
    margin: float | None
    exports: tuple[str, ...]
    pushes: tuple[str, ...]
    overwrite: bool
    outputs: Path  # the folder for crops and exports
    secret: bytes = field(default=b"", repr=False)  # the journal's, which makes the patients' keys
    requests: int = 1  # that a worker may have in flight to a server

    @classmethod
    def checked(
        cls,
        *,
        method: str | None,
        model: PathLike | None,
        scout_model: PathLike | None,
        organs: str | Iterable[str],
        protocol: str | Iterable[str] | None,
        protocols: PathLike | None,
        crop: str | Iterable[str],
        margin: float | None,
        export: str | Iterable[str],
        push: bool,
        outputs: Path,
        overwrite: bool,
    ) -> Settings:
        ct, scout, known = (
            CtModel.read(method, model),
            ScoutModel.read(None, scout_model),
            load_protocols(protocols),
        )
        crops, exports = match_names(crop, ct.organs), match_kinds(export)
        names = tuple(dict.fromkeys((*ct.default_organs, *match_names(organs, ct.organs), *crops)))
        if margin is not None and not (crops and 0 <= margin < float("inf")):
            raise InputError(f"A margin must be 0 mm or more and needs an organ to crop to; got {margin}.")
        return cls(
            method=ct.stored.method,
            model=None if model is None else Path(model).absolute(),
            model_digest=ct.digest,
            scout_model=None if scout_model is None else Path(scout_model).absolute(),
            scout_digest=scout.digest,
            organs=names,
            measured=tuple(name for name in names if name in ct.calibration.measured),
            further=tuple(name for name in (*VERTEBRA_NAMES, *MARKERS) if name in ct.organs),
            protocols=known,
            audit_by=named_protocols(protocol or (), known, ct.organs),
            crops=crops,
            margin=margin,
            exports=exports,
            pushes=pushed_kinds(exports) if push else (),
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
                method=self.method,
                model=self.model,
                organs=self.organs,
                further=self.further,
                audit_by=self.audit_by,
                protocols=self.protocols if self.audit_by else None,
                crops=crops,
                margin=self.margin,
                pushes=self.pushes,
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
