"""Model files: one ``.npz`` of plain arrays with JSON metadata, so that loading one runs no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from organloc.core.errors import InputError
from organloc.core.files import PathLike, written_whole

FORMAT_VERSION = 2
LARGEST_MODEL = 2**31  # bytes, unpacked
WORTH_PACKING = 2**23  # bytes; unpacking a network would be a twentieth of a command's time
BUNDLED = Path(__file__).parent


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model as it is on disk. An ONNX graph is stored as an array of bytes."""

    task: str  # "ct" or "scout"
    method: str
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def save(self, path: PathLike) -> None:
        header = {"format": FORMAT_VERSION, "task": self.task, "method": self.method, **self.metadata}
        contents: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        contents |= self.arrays
        with written_whole(path) as partial, partial.open("wb") as file:
            is_large = sum(array.nbytes for array in self.arrays.values()) > WORTH_PACKING
            (np.savez_compressed if is_large else np.savez)(file, **contents)


def bundled_path(task: str, method: str) -> Path:
    return BUNDLED / f"{task}-{method}.npz"


def read_model(path: PathLike, *, task: str) -> StoredModel:
    """Read a model file, refusing one that is for another task or from a later release."""
    try:
        with np.load(path, allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > LARGEST_MODEL:
                raise ValueError("too large")
            arrays = dict(file)
        header = json.loads(arrays.pop("header").tobytes())
        version, stored_task, method = (
            int(header.pop("format")),
            header.pop("task"),
            str(header.pop("method")),
        )
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except Exception as error:  # numpy and zipfile raise many kinds
        raise InputError(f"{path} is not an organloc model, or it is damaged.") from error
    if version > FORMAT_VERSION:
        raise InputError(f"The model {path} has format {version}, from a later release. Upgrade organloc.")
    if stored_task != task:
        raise InputError(f"{path} is a {stored_task} model, but a {task} model is needed here.")
    return StoredModel(task, method, header, arrays)
