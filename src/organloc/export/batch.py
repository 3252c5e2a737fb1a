"""Writing several files as one: all of them, or none."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from organloc.errors import Finding
from organloc.files import PathLike, written_whole
from organloc.threads import thread_map

Writer = Callable[[Path], object]
FindingHandler = Callable[[Finding], object]


def write_together(writers: Mapping[Path, Writer], *, inputs: Sequence[PathLike]) -> list[Path]:
    """Check every path, run every writer on a hidden file, and only then give the files their names."""
    with ExitStack() as stack:
        hidden = {path: stack.enter_context(written_whole(path, inputs=inputs)) for path in writers}
        thread_map(lambda path: writers[path](hidden[path]), writers)
    return list(writers)


def report(findings: Iterable[Finding], on_finding: FindingHandler | None) -> None:
    for finding in findings:
        if on_finding is None:
            warnings.warn(finding.message, stacklevel=3)
        else:
            on_finding(finding)
