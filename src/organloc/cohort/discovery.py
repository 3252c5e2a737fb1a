"""Dividing an archive into bundles: the smallest sets of files that can be sorted into scans on their own.

A series may fill a folder, share one with thousands of others, or be spread over many. Most folders hold
one, so a few headers are read from each, and the rest only if those disagree. The job that reads a bundle
sees every header anyway; if it meets another series there, the folder is marked as mixed and surveyed whole.

The listing lives in temporary SQLite tables, so memory does not grow with the archive.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from organloc.cohort.journal import Journal
from organloc.cohort.records import Failure
from organloc.cohort.survey import ALONE, LOOSE, SCOUTS, SLICES, UNREAD, SurveyJob
from organloc.cohort.workers import Workers
from organloc.core.formats import is_volume_file
from organloc.core.names import digest
from organloc.core.walk import list_tree
from organloc.dicom.archives import is_archive
from organloc.progress import track

SAMPLES = 5
# In files. A smaller folder is cheap to survey whole, and a larger one is seldom one series.
SAMPLED_SIZES = range(12, 4000)
SURVEY_BATCH = 256
# Never scans. Leaving them out keeps a note or a log beside the slices from counting as a change to them.
OTHER_ENDINGS = (
    *(".txt", ".log", ".out", ".md", ".csv", ".tsv", ".parquet", ".json", ".xml", ".html", ".pdf"),
    *(".png", ".jpg", ".jpeg", ".journal", ".journal-wal"),
)


class _File(NamedTuple):
    key: str
    folder: bytes
    name: bytes
    size: int
    modified: int
    mark: str | None
    is_surveyed: bool
    problem: str | None


@dataclass(frozen=True)
class Bundle:
    name: str  # from its first file, which is in no other bundle
    paths: list[str]
    fingerprint: str  # of its files' names, sizes and times
    guessed_key: str | None  # what every image must have, if some headers were not surveyed
    problem: str | None  # why it cannot even be opened
    counts: Sequence[int] = ()  # where the paths are the addresses of series: how many images each has

    @property
    def place(self) -> str:
        return self.paths[0] if len(self.paths) == 1 or self.counts else os.path.commonpath(self.paths)


class FolderDiscovery:
    is_narrowed = False

    def __init__(self, root: Path, journal: Journal) -> None:
        self._root, self._sql = root, journal.database
        self._sql.executescript("""
            CREATE TEMP TABLE listing (folder, name, size, modified, PRIMARY KEY (folder, name))
                WITHOUT ROWID;
            CREATE TEMP TABLE folders (folder PRIMARY KEY, count);
            CREATE TEMP TABLE alone (folder, name, size, modified, problem);
            CREATE TEMP TABLE pieces (key, folder, is_all);
            CREATE TEMP TABLE loose (folder, name);
            CREATE TEMP TABLE unsurveyed (folder, name, size, modified);
        """)

    def list_all(self) -> int:
        """List the tree, and return how many files may be scans."""
        files = chain.from_iterable(track(list_tree(self._root), "Listing folders"))

        def slices() -> Iterator[tuple[bytes, bytes, int, int]]:
            for path, size, modified, problem in files:
                lower = path.lower()
                if not lower.endswith(OTHER_ENDINGS):
                    folder, _, name = os.fsencode(path).rpartition(os.sep.encode())
                    if problem or is_volume_file(lower) or is_archive(lower):
                        self._sql.execute(
                            "INSERT INTO alone VALUES (?, ?, ?, ?, ?)",
                            (folder, name, size, modified, problem),
                        )
                    else:
                        yield folder, name, size, modified

        with self._sql:
            self._sql.executemany("INSERT INTO listing VALUES (?, ?, ?, ?)", slices())
            self._sql.execute("INSERT INTO folders SELECT folder, count(*) FROM listing GROUP BY folder")
        return self._one("SELECT (SELECT count(*) FROM alone) + (SELECT count(*) FROM listing)")

    def prepare(self, workers: Workers, *, retry: bool) -> None:
        """Read the headers that ``bundles`` needs."""
        self._forget_changed_headers(unsound_too=retry)
        while count := self._plan_survey():
            for _ in track(self._survey(workers), "Reading headers", total=count):
                pass

    def _forget_changed_headers(self, *, unsound_too: bool) -> None:
        with self._sql:
            self._sql.execute(
                "DELETE FROM headers WHERE key = ? OR ? AND mark IS NULL", (UNREAD, unsound_too)
            )
            self._sql.execute("""
                DELETE FROM headers WHERE NOT EXISTS (
                    SELECT 1 FROM listing WHERE (folder, name, size, modified)
                    = (headers.folder, headers.name, headers.size, headers.modified))""")

    def _plan_survey(self) -> int:
        """Choose the files whose headers are needed next, and return how many there are."""
        with self._sql:
            self._sql.execute("DELETE FROM unsurveyed")
            for folder, count in self._sql.execute("SELECT * FROM folders"):
                self._sql.executemany(
                    "INSERT INTO unsurveyed VALUES (?, ?, ?, ?)", self._wanted(folder, count)
                )
        return self._one("SELECT count(*) FROM unsurveyed")

    def _wanted(self, folder: bytes, count: int) -> Iterable[tuple[Any, ...]]:
        surveyed = self._one("SELECT count(*) FROM headers WHERE folder = ?", folder)
        if surveyed == count:
            return ()
        files = "SELECT folder, name, listing.size, listing.modified, key FROM listing"
        files += " LEFT JOIN headers USING (folder, name) WHERE folder = ?"
        is_mixed = self._one("SELECT count(*) FROM mixed_folders WHERE folder = ?", folder)
        if count in SAMPLED_SIZES and not is_mixed:
            if surveyed < SAMPLES:
                every = self._sql.execute(f"{files} ORDER BY name", (folder,)).fetchall()
                samples = (every[n * (count - 1) // (SAMPLES - 1)] for n in range(SAMPLES))
                return [file[:4] for file in samples if file[4] is None]
            if self._only_key(folder):
                return ()
        return (file[:4] for file in self._sql.execute(f"{files} AND key IS NULL", (folder,)))

    def _survey(self, run: Workers) -> Iterator[None]:
        """Have the workers read the headers that ``_plan_survey`` chose. Yields once for each."""
        files = self._sql.execute("SELECT * FROM unsurveyed")
        batches: Iterable[list[Any]] = iter(lambda: list(islice(files, SURVEY_BATCH)), [])
        while batches:
            suspects = []
            jobs = ((batch, SurveyJob([_path(*file[:2]) for file in batch])) for batch in batches)
            for batch, (reply,) in run(jobs):
                if isinstance(reply, Failure) and len(batch) > 1:  # halve it until the file at fault is alone
                    suspects += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                    continue
                found = [(ALONE, None)] if isinstance(reply, Failure) else reply
                with self._sql:
                    self._sql.executemany(
                        "INSERT INTO headers VALUES (?, ?, ?, ?, ?, ?)",
                        ((*file, *keys) for file, keys in zip(batch, found, strict=True)),
                    )
                yield from [None] * len(batch)
            batches = suspects

    def mark_mixed(self, bundle: Bundle) -> None:
        folders = {os.fsencode(path).rpartition(os.sep.encode())[0] for path in bundle.paths}
        with self._sql:
            self._sql.executemany("INSERT OR IGNORE INTO mixed_folders VALUES (?)", zip(folders))

    def bundles(self) -> Iterator[Bundle]:
        self._sql.execute("DELETE FROM pieces")
        self._sql.execute("DELETE FROM loose")
        for folder, _ in self._sql.execute("SELECT * FROM folders"):
            if key := self._only_key(folder):  # damaged files and strays there are taken for its slices
                self._sql.execute("INSERT INTO pieces VALUES (?, ?, 1)", (key, folder))
            else:
                self._sql.execute(
                    "INSERT INTO pieces SELECT DISTINCT key, folder, 0 FROM headers WHERE folder = ?",
                    (folder,),
                )
        pieces = self._sql.execute("SELECT * FROM pieces ORDER BY key, folder")
        for key, group in groupby(pieces, itemgetter(0)):
            parts = (self._files(*piece) for piece in group)
            if key == ALONE:
                yield from (_bundle([file]) for part in parts for file in part)
                continue
            is_loose = key in (LOOSE, UNREAD)
            for files in parts if is_loose else _join_parts(parts):
                # Some anonymisers give every slice a series UID of its own, and every scout a study.
                if is_loose or (key.startswith((SLICES, SCOUTS)) and len(files) == 1):
                    self._sql.executemany(
                        "INSERT INTO loose VALUES (?, ?)", ((file.folder, file.name) for file in files)
                    )
                else:
                    yield _bundle(files)
        loose = self._sql.execute(f"{_FILES} JOIN loose USING (folder, name) ORDER BY folder, name", (LOOSE,))
        for _, neighbours in groupby(map(_File._make, loose), attrgetter("folder")):
            yield _bundle(list(neighbours))
        for folder, name, size, modified, problem in self._sql.execute("SELECT * FROM alone"):
            yield _bundle([_File(ALONE, folder, name, size, modified, None, True, problem)])

    def _files(self, key: str, folder: bytes, is_all: bool) -> list[_File]:
        if is_all:
            rows = self._sql.execute(f"{_FILES} WHERE folder = ? ORDER BY name", (key, folder))
        else:
            rows = self._sql.execute(_FILES_OF_KEY, (key, folder))
        return list(map(_File._make, rows))

    def _only_key(self, folder: bytes) -> str | None:
        """The key of the images surveyed in ``folder``, if they agree on one."""
        keys = self._sql.execute(
            "SELECT DISTINCT key FROM headers WHERE folder = ? AND mark IS NOT NULL LIMIT 2", (folder,)
        ).fetchall()
        return keys[0][0] if len(keys) == 1 else None

    def _one(self, query: str, *values: Any) -> int:
        return self._sql.execute(query, values).fetchone()[0]


_FILES = """
    SELECT ?, folder, name, listing.size, listing.modified, mark, key IS NOT NULL, NULL
    FROM listing LEFT JOIN headers USING (folder, name)"""
# Left to itself, SQLite goes through the whole of a flat folder once for each series in it.
_FILES_OF_KEY = """
    SELECT key, folder, name, size, modified, mark, 1, NULL FROM headers INDEXED BY headers_by_key
    WHERE key = ? AND folder = ? ORDER BY name"""


def _path(folder: bytes, name: bytes) -> str:
    return os.fsdecode(folder + os.sep.encode() + name)


def _join_parts(parts: Iterable[list[_File]]) -> Iterator[list[_File]]:
    """Join the parts of a series that lie in different folders. A part that repeats an image is a copy."""
    joined: list[_File] = []
    marks: set[str] = set()
    for part in parts:
        own = {file.mark for file in part if file.mark}
        if not marks.isdisjoint(own):
            yield joined
            joined, marks = [], set()
        joined += part
        marks |= own
    yield joined


def _bundle(files: list[_File]) -> Bundle:
    first, paths = files[0], [_path(file.folder, file.name) for file in files]
    return Bundle(
        name=digest(paths[0]),
        paths=paths,
        fingerprint=digest(json.dumps([paths, [(file.size, file.modified) for file in files]])),
        guessed_key=None if all(file.is_surveyed for file in files) else first.key,
        problem=first.problem,
    )
