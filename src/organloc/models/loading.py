"""A model in use, loaded once per process."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import numpy as np

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.structures import match_name
from organloc.models import StoredModel, bundled_path, read_model


@dataclass(frozen=True, eq=False)
class Model:
    """What models of both tasks have. Each task's class adds its calibration."""

    task: ClassVar[str]
    methods: ClassVar[Mapping[str, str]]
    stored: StoredModel

    @classmethod
    def load(cls, method: str | None = None, path: PathLike | None = None) -> Self:
        """The model at ``path``, or else the bundled one of ``method``. Each loads once per process."""
        model = cls.read(method, path)
        with damage_refused(path):
            model.method  # noqa: B018
        return model

    @classmethod
    def read(cls, method: str | None = None, path: PathLike | None = None) -> Self:
        """Like ``load``, for a caller that describes the model but does not run it."""
        if method is not None:
            method = match_name(method, cls.methods, what="method")
        file = (
            bundled_path(cls.task, method or next(iter(cls.methods)))
            if path is None
            else Path(path).resolve()
        )
        model = _load(cls, file, file.stat().st_mtime_ns if file.is_file() else None)  # type: ignore[arg-type]
        if method not in (None, model.stored.method):
            raise InputError(f"{path} is a model of the {model.stored.method} method, not of {method}.")
        return model

    def check(self) -> None:
        """Read now what a damaged file may lack."""
        if not all(isinstance(name, str) for name in self.organs):
            raise TypeError("its organs are not names")

    @cached_property
    def method(self) -> Any:
        """Importing and building it is most of the cost of loading."""
        return resolve_name(self.methods[match_name(self.stored.method, self.methods, what="method")])(
            self.stored
        )

    @cached_property
    def organs(self) -> tuple[str, ...]:
        return tuple(self.stored.metadata["organs"])

    @cached_property
    def digest(self) -> str:
        """It changes with any weight or margin."""
        digest = hashlib.sha256(json.dumps(self.stored.metadata, sort_keys=True).encode())
        for name in sorted(self.stored.arrays):
            digest.update(np.ascontiguousarray(self.stored.arrays[name]).data)
        return digest.hexdigest()[:16]

    @property
    def description(self) -> dict[str, Any]:
        """What a result says of its model."""
        return {"method": self.stored.method, "digest": self.digest, "organs": list(self.organs)}


@lru_cache(maxsize=6)
def _load(kind: type[Model], file: Path, modified: int | None) -> Any:
    """``modified`` is part of the key, so that a file that was trained again is read again."""
    model = kind(read_model(file, task=kind.task))
    with damage_refused(file):
        model.check()
    return model


@contextmanager
def damage_refused(path: object) -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # onnxruntime's errors have no narrower base
        raise InputError(f"The model {path} is damaged ({error!r}). Train it or copy it again.") from error
