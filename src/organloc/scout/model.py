"""Loading a scout model, once per process."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from organloc.errors import InputError
from organloc.files import PathLike
from organloc.models import StoredModel, bundled_path, read_model
from organloc.scout.estimate import ScoutMethod
from organloc.scout.landmarks import SCOUT_ORGANS

# Imported on first use: the paper's method needs numba, and the network onnxruntime.
METHODS = {
    "aam": ("organloc.scout.aam.method", "AamMethod"),
    "network": ("organloc.scout.network", "NetworkMethod"),
}
DEFAULT_METHOD = "aam"


@dataclass(frozen=True, eq=False)
class ScoutModel:
    method: ScoutMethod
    organs: tuple[str, ...]
    # By the views at hand (see ``views_key``), then by organ: the (2, 3) margins that make a safe box.
    margins: dict[str, dict[str, np.ndarray]]
    description: dict[str, Any]  # the method's name, and a digest of its weights

    @classmethod
    def of(cls, stored: StoredModel) -> ScoutModel:
        module, name = METHODS[checked_method(stored.method)]
        digest = hashlib.sha256()
        for key in sorted(stored.arrays):
            digest.update(np.ascontiguousarray(stored.arrays[key]).data)
        return cls(
            getattr(import_module(module), name)(stored),
            tuple(stored.metadata.get("organs", SCOUT_ORGANS)),
            {
                views: {organ: np.array(walls, float) for organ, walls in by_organ.items()}
                for views, by_organ in stored.metadata.get("margins", {}).items()
            },
            {"method": stored.method, "digest": digest.hexdigest()[:16]},
        )


def checked_method(method: str) -> str:
    if method not in METHODS:
        raise InputError(f"Unknown scout method {method!r}. Choose from: {', '.join(METHODS)}.")
    return method


def load_model(method: str | None = None, path: PathLike | None = None) -> ScoutModel:
    """The model at ``path``, or else the bundled one of ``method``."""
    if method is not None:
        checked_method(method)
    file = (bundled_path("scout", method or DEFAULT_METHOD) if path is None else Path(path)).resolve()
    model = _load(file, file.stat().st_mtime_ns if file.is_file() else None)
    if method not in (None, model.description["method"]):
        raise InputError(f"{path} is a model of the {model.description['method']} method, not of {method}.")
    return model


@lru_cache(maxsize=4)
def _load(file: Path, modified: int | None) -> ScoutModel:
    """``modified`` is part of the key, so that a file that was trained again is read again."""
    return ScoutModel.of(read_model(file, task="scout"))
