"""What passes between the index and its workers, and what the journal keeps of it."""

from __future__ import annotations

from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from organloc.core.errors import InputError, LoginError, ServerError
from organloc.core.files import OverwriteError
from organloc.core.walk import file_state

Cells = dict[str, Any]  # of one row, by the name of the column. Those that start with _ stay out of the table


@dataclass(frozen=True)
class Failure:
    message: str
    is_transient: bool = False  # not the fault of the scan, so the next run tries it again
    is_fatal: bool = False  # no scan can succeed, so the run stops

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if not isinstance(error, InputError):
            return cls(f"{type(error).__name__}: {error}", is_transient=True)
        if isinstance(error, ServerError):
            return cls(str(error), is_transient=True, is_fatal=isinstance(error, LoginError))
        cause = error.__context__
        is_systems = isinstance(cause, MemoryError) or getattr(cause, "errno", None) is not None
        return cls(str(error), is_systems or isinstance(error, OverwriteError))


@dataclass(frozen=True)
class Overview:
    """The first reply to a job.

    It names each scan, so that each gets its row even if its own step crashes.
    """

    scans: list[Cells] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # a reason, and a path
    is_mixed: bool = False  # the files are not the one series that a few of them suggested


@dataclass(frozen=True)
class Indexed:
    cells: Cells
    inputs: dict[str, list[int] | None]  # the states of further files that it was read from
    outputs: list[str]
    pictures: dict[str, bytes]  # for the review page, by their files' names


@dataclass(frozen=True)
class Skipped:
    reason: str


@dataclass(frozen=True)
class Basis:
    """What the rows of a bundle stay true on."""

    fingerprint: str
    stamps: dict[str, str]
    inputs: dict[str, list[int] | None]
    outputs: list[str]
    has_failed: bool
    is_transient: bool
    run: str

    STORED_KEYS = ("fingerprint", "stamps", "inputs", "outputs", "failed", "passing", "run")

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(self.STORED_KEYS, astuple(self), strict=True))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Basis:
        return cls(*(stored[key] for key in cls.STORED_KEYS))

    def holds(self, fingerprint: str, stamps: dict[str, str], *, retry: bool) -> bool:
        """Whether running the bundle again would only give the same rows. ``retry`` doubts every failure."""
        return (
            self.fingerprint == fingerprint
            and self.stamps.items() <= stamps.items()
            and not (self.has_failed if retry else self.is_transient)
            and all(file_state(path) == state for path, state in self.inputs.items())
            and all(Path(path).exists() for path in self.outputs)
        )
