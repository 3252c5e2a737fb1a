"""Choosing a model file, and loading it once per process."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np

from organloc.anatomy import match_name
from organloc.errors import InputError
from organloc.files import PathLike
from organloc.models import StoredModel, bundled_path, read_model

Model = TypeVar("Model")
# A method's name to its class, as "module:Class", the default first. Each is imported only when it is
# used, since the papers' methods need numba and the networks onnxruntime.
Methods = Mapping[str, str]


def load_once(
    task: str,
    methods: Methods,
    build: Callable[[StoredModel], Model],
    method: str | None,
    path: PathLike | None,
) -> Model:
    """``build`` the model at ``path``, or else the bundled one of ``method``."""
    if method is not None:
        method = match_name(method, methods, what="method")
    file = bundled_path(task, method or next(iter(methods))) if path is None else Path(path).resolve()
    stored_method, model = _load(task, build, file, file.stat().st_mtime_ns if file.is_file() else None)
    if method not in (None, stored_method):
        raise InputError(f"{path} is a model of the {stored_method} method, not of {method}.")
    return model


@lru_cache(maxsize=6)
def _load(
    task: str, build: Callable[[StoredModel], Any], file: Path, modified: int | None
) -> tuple[str, Any]:
    """``modified`` is part of the key, so that a file that was trained again is read again."""
    stored = read_model(file, task=task)
    return stored.method, build(stored)


def method_of(stored: StoredModel, methods: Methods) -> Any:
    return resolve_name(methods[match_name(stored.method, methods, what="method")])(stored)


def describe(stored: StoredModel) -> dict[str, Any]:
    """What a result says of its model. The digest changes with any weight or margin."""
    digest = hashlib.sha256(json.dumps(stored.metadata, sort_keys=True).encode())
    for name in sorted(stored.arrays):
        digest.update(np.ascontiguousarray(stored.arrays[name]).data)
    return {"method": stored.method, "digest": digest.hexdigest()[:16]}
