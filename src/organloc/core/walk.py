"""Listing a tree on several threads, since on shared storage each call waits for the network."""

import heapq
import os
import stat
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path
from typing import NamedTuple

OUTPUT_MARKER = ".organloc-output"  # a folder that holds this file is ours, and is not searched
THREADS = 8
ENTRIES_AT_ONCE = 1000


class Listed(NamedTuple):
    path: str
    size: int = -1
    modified_ns: int = -1
    problem: str | None = None  # why it cannot be looked into


class _Part(NamedTuple):
    """What one step of listing a folder found."""

    files: list[Listed]
    folders: list[str]
    links: list[str]  # to folders
    rest: Iterator[os.DirEntry[str]] | None  # the entries that a large folder has left


def list_tree(root: Path, *, nested: bool = True) -> Iterator[list[Listed]]:
    """Yield the files under ``root``, some at a time and in no order.

    Links to folders are followed, but no folder is listed twice, and none that holds ``root``.
    Hidden files and folders are left out, and so are all folders unless ``nested``.
    """
    targets: set[Path] = set()
    links = [str(root)]
    real_root = root.resolve()
    with ThreadPoolExecutor(THREADS) as pool:
        while links:
            link = heapq.heappop(links)  # in order, so that every run names a folder by the same path
            target = Path(os.path.realpath(link))
            if not targets.isdisjoint((target, *target.parents)) or target in real_root.parents:
                continue
            listed = {str(link / seen.relative_to(target)) for seen in targets if seen.is_relative_to(target)}
            targets.add(target)
            for part in _parts(pool, link, listed, nested):
                for found in part.links if nested else ():
                    heapq.heappush(links, found)
                yield part.files


def _parts(pool: ThreadPoolExecutor, top: str, listed: set[str], nested: bool) -> Iterator[_Part]:
    waiting: list[tuple[str, Iterator[os.DirEntry[str]] | None]] = [(top, None)]
    running: dict[Future[_Part], str] = {}
    while waiting or running:
        while waiting and len(running) < THREADS:
            folder, rest = waiting.pop()
            running[pool.submit(_list_some, folder, rest)] = folder
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            part, folder = future.result(), running.pop(future)
            waiting += [(found, None) for found in part.folders if nested and found not in listed]
            if part.rest is not None:
                waiting.append((folder, part.rest))
            yield part


def _list_some(folder: str, entries: Iterator[os.DirEntry[str]] | None) -> _Part:
    try:
        if entries is None:
            if os.access(f"{folder}/{OUTPUT_MARKER}", os.F_OK):
                return _Part([], [], [], None)
            entries = os.scandir(folder)
        some = list(islice(entries, ENTRIES_AT_ONCE))
    except OSError as error:
        return _Part([Listed(folder, problem=f"Cannot list this folder: {error.strerror}.")], [], [], None)
    part = _Part([], [], [], entries if len(some) == ENTRIES_AT_ONCE else None)
    for entry in some:
        if entry.name.startswith("."):  # snapshots, trash, macOS sidecars, and our own unfinished files
            continue
        try:
            status = entry.stat()
        except OSError as error:
            part.files.append(Listed(entry.path, problem=f"Cannot open this file: {error.strerror}."))
            continue
        if stat.S_ISDIR(status.st_mode):
            (part.links if entry.is_symlink() else part.folders).append(entry.path)
        elif stat.S_ISREG(status.st_mode):
            part.files.append(Listed(entry.path, status.st_size, status.st_mtime_ns))
        else:
            part.files.append(Listed(entry.path, problem="This is a pipe or a device, not a file."))
    return part


def file_state(path: str | Path) -> list[int] | None:
    """What tells that a file has changed: its size and time, or None if it is not there."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]
