"""Writing files whole or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from organloc.core.errors import InputError
from organloc.threads import thread_map

PathLike = str | os.PathLike[str]
Writer = Callable[[Path], object]


@contextmanager
def written_whole(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a hidden sibling of ``path`` to write to; it replaces ``path`` only if the block succeeds.

    The sibling ends as ``path`` does, since writers choose a format by the ending. Refuses to replace
    any of ``inputs``.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"Will not write over the input {path}. Choose another output.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.urandom(4).hex()}-{path.name[-100:]}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_together(writers: Mapping[Path, Writer], *, inputs: Iterable[PathLike]) -> list[Path]:
    """Check every path, run every writer on a hidden file, and only then give the files their names."""
    with ExitStack() as stack:
        hidden = {path: stack.enter_context(written_whole(path, inputs=inputs)) for path in writers}
        thread_map(lambda path: writers[path](hidden[path]), writers)
    return list(writers)
