"""Where a volume or a pair of scouts came from."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn


@dataclass(frozen=True, eq=False, repr=False)
class Source(dict[str, Any]):
    """As a dictionary, which cannot be changed, it is the ``source`` of a result's JSON.

    It names no patient.
    """

    format: str | None = None  # None for an array in memory
    path: str | tuple[str, ...] | None = None  # as the user gave it; scouts may come from several
    files: tuple[Path, ...] = ()  # what was read, and so must never be written over
    facts: Mapping[str, Any] = field(default_factory=dict)  # the JSON's further keys
    sex: str = ""  # "F" or "M", where a header gives it

    def __post_init__(self) -> None:
        path = list(self.path) if isinstance(self.path, tuple) else self.path
        dict.update(self, {"path": path, "format": self.format} if self.format else {}, **self.facts)

    def to_dict(self) -> dict[str, Any]:
        return deepcopy(dict(self))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("A source cannot be changed. Take a copy with to_dict().")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]


IN_MEMORY = Source()
