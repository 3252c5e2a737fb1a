"""Writing files whole or not at all, and over nothing that a user would miss."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.seals import seal, seal_of
from organloc.threads import thread_map

PathLike = str | os.PathLike[str]
Writer = Callable[[Path], object]

PARTIAL = ".partial-"
MOST_LISTED = 5000  # entries of a folder that are looked through for what a killed run left


class OverwriteError(InputError):
    def __init__(
        self, path: object, cause: str = "organloc did not write it, or it has been changed since"
    ) -> None:
        super().__init__(
            f"Will not write over {path}: {cause}. Choose another output, or allow it with --overwrite."
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)


def write_together(
    writers: Mapping[Path, Writer],
    *,
    inputs: Iterable[PathLike] = (),
    named: Collection[Path] = (),
    overwrite: bool = False,
    scan: str = "00000000",
) -> list[Path]:
    """Write every file or none, and seal each with the fingerprint of its ``scan``.

    This is the one rule for what may be replaced: a file that the user ``named``, one that organloc wrote and
    that is unchanged since, or with ``overwrite`` any other; but never one of ``inputs``.
    """
    inputs = list(inputs)
    for path in writers:
        real = Path(os.path.realpath(path))  # also through folders that do not exist yet
        if real.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if real.exists() and any(Path(source).exists() and real.samefile(source) for source in inputs):
            raise InputError(f"Will not write over the input {path}. Choose another output.")
        if real.exists() and not (overwrite or path in named or seal_of(real)):
            raise OverwriteError(path)

    def write(path: Path) -> None:
        writers[path](hidden[path])
        seal(hidden[path], scan)

    with ExitStack() as stack:
        hidden = {path: stack.enter_context(written_whole(path)) for path in writers}
        thread_map(write, writers)
    return list(writers)


@contextmanager
def written_whole(path: PathLike) -> Iterator[Path]:
    """Yield a hidden sibling of ``path`` to write to; it replaces ``path`` only if the block succeeds.

    The sibling ends as ``path`` does, since writers choose a format by the ending.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    ending, own = f"-{path.name[-100:]}", f"{PARTIAL}{os.urandom(4).hex()}"
    with os.scandir(path.parent) as entries:
        for entry in islice(entries, MOST_LISTED):
            if entry.name.startswith(PARTIAL) and entry.name[len(own) :] == ending:
                Path(entry).unlink(missing_ok=True)
    partial = path.with_name(own + ending)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
