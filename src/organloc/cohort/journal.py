"""What an index has learnt so far, kept in SQLite beside the table so that a killed run can go on."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from organloc import __version__
from organloc.cohort.linking import linked
from organloc.cohort.records import Basis, Cells
from organloc.core.errors import InputError
from organloc.core.files import OverwriteError
from organloc.core.formats import is_address

APPLICATION_ID = 0x6F72676C  # "orgl"
FORMAT = 1
# Paths are stored as bytes, since file names need not be valid text.
_TABLES = f"""
    BEGIN IMMEDIATE;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE IF NOT EXISTS root (path, release);
    CREATE TABLE IF NOT EXISTS headers (folder, name, size, modified, key, mark, PRIMARY KEY (folder, name))
        WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS headers_by_key ON headers (folder, key, name);
    CREATE TABLE IF NOT EXISTS mixed_folders (folder PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS outcomes (bundle PRIMARY KEY, place, basis, outcome);
    CREATE TABLE IF NOT EXISTS written (digest PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS secret (value);
    CREATE TABLE IF NOT EXISTS pictures (bundle, name, content, UNIQUE (bundle, name));
    CREATE INDEX IF NOT EXISTS pictures_by_name ON pictures (name);
    CREATE TABLE IF NOT EXISTS set_aside (bundle PRIMARY KEY);
    CREATE TEMP TABLE seen (bundle PRIMARY KEY, work);
    COMMIT;
"""


class Journal:
    """Each outcome is one transaction, so a kill at any moment neither loses nor doubles one."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def claim(self, root: Path | str, *, overwrite: bool) -> None:
        """Note which folder this is the index of. Refuses to drop the rows of another that still exists."""
        for (stored,) in self.database.execute("SELECT path FROM root").fetchall():
            former = os.fsdecode(stored)
            if not overwrite and (is_address(former) or Path(former).exists()) and not lies_in(former, root):
                raise OverwriteError("this table", f"it is the index of {former}, not of {root}")
        with self.database:
            if self.database.execute("SELECT 1 FROM root WHERE release != ?", (__version__,)).fetchone():
                self.database.execute("DELETE FROM headers")  # another release may key them otherwise
            self.database.execute("DELETE FROM root")
            self.database.execute("INSERT INTO root VALUES (?, ?)", (os.fsencode(root), __version__))

    def secret(self) -> bytes:
        """Made once, and never written anywhere else."""
        with self.database:
            self.database.execute(
                "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)", (os.urandom(32),)
            )
        return self.database.execute("SELECT value FROM secret").fetchone()[0]

    def picture(self, name: str) -> bytes:
        return self.database.execute("SELECT content FROM pictures WHERE name = ?", (name,)).fetchone()[0]

    def note_written(self, digest: str) -> None:
        with self.database:
            self.database.execute("INSERT OR IGNORE INTO written VALUES (?)", (digest,))

    def wrote(self, digest: str) -> bool:
        """Whether a table with this digest was written from this journal."""
        return (
            self.database.execute("SELECT 1 FROM written WHERE digest = ?", (digest,)).fetchone() is not None
        )

    def basis(self, bundle: str) -> Basis | None:
        """What the stored outcome of ``bundle`` rests on, if there is one."""
        found = self.database.execute("SELECT basis FROM outcomes WHERE bundle = ?", (bundle,)).fetchone()
        return found and Basis.from_dict(json.loads(found[0]))

    def record(
        self,
        bundle: str,
        place: str,
        basis: Basis,
        rows: list[Cells],
        skipped: list[tuple[str, str]],
        pictures: dict[str, bytes],
    ) -> None:
        counts = Counter(reason for reason, _ in skipped)
        with self.database:
            self.database.execute("DELETE FROM pictures WHERE bundle = ?", (bundle,))
            self.database.executemany(
                "INSERT INTO pictures VALUES (?, ?, ?)", ((bundle, *each) for each in pictures.items())
            )
            self.database.execute(
                "REPLACE INTO outcomes VALUES (?, ?, ?, ?)",
                (
                    bundle,
                    os.fsencode(place),
                    json.dumps(basis.to_dict()),
                    json.dumps({"rows": rows, "skipped": counts, "skipped_paths": skipped}),
                ),
            )

    def queue(self, bundles: Iterable[tuple[str, tuple[Any, ...] | None]]) -> int:
        """Note the bundles that exist now, each with its work or None, and return how many have work."""
        with self.database:
            self.database.execute("DELETE FROM seen")
            for name, work in bundles:
                self.database.execute("INSERT INTO seen VALUES (?, ?)", (name, work and json.dumps(work)))
        return self.database.execute("SELECT count(work) FROM seen").fetchone()[0]

    def queued(self) -> Iterator[list[Any]]:
        return (
            json.loads(work) for (work,) in self.database.execute("SELECT work FROM seen WHERE work NOT NULL")
        )

    def drop_unseen(self, *, for_good: bool) -> None:
        """What a narrowed search missed is only set aside, so that a wider one need not read it again."""
        unseen = "WHERE bundle NOT IN (SELECT bundle FROM seen)"
        with self.database:
            for table in ("outcomes", "pictures") if for_good else ():
                self.database.execute(f"DELETE FROM {table} {unseen}")
            self.database.execute("DELETE FROM set_aside")
            self.database.execute(f"INSERT INTO set_aside SELECT bundle FROM outcomes {unseen}")

    def _outcomes(self) -> Iterator[dict[str, Any]]:
        """In the order of their paths."""
        order = (
            "SELECT rowid FROM outcomes WHERE bundle NOT IN (SELECT * FROM set_aside) ORDER BY place, bundle"
        )
        for (number,) in self.database.execute(order):
            yield json.loads(
                self.database.execute("SELECT outcome FROM outcomes WHERE rowid = ?", (number,)).fetchone()[0]
            )

    def rows(self) -> Iterator[Cells]:
        return linked(lambda: (row for outcome in self._outcomes() for row in outcome["rows"]))

    def skipped(self) -> Iterator[list[str]]:
        """The reason and the path of each file or series that was passed over."""
        return (each for outcome in self._outcomes() for each in outcome.get("skipped_paths", ()))


def lies_in(place: str, root: Path | str) -> bool:
    """For paths, and for addresses."""
    if is_address(place) or isinstance(root, str):
        return f"{place}/".startswith(f"{root}/")
    return Path(place).resolve().is_relative_to(root.resolve())


def journal_path(table: Path) -> Path:
    return table.with_name(f"{table.name}.journal")


@contextmanager
def open_journal(path: Path | None) -> Iterator[Journal]:
    """Open or create the journal, and keep every other run out of it. With no path, it is temporary."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path or "", timeout=1)) as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # which also spares WAL its shared memory
            (owner,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
            is_empty = database.execute("SELECT 1 FROM sqlite_master").fetchone() is None
            if not is_empty and (owner, version) != (APPLICATION_ID, FORMAT):
                raise InputError(f"{path} is not a journal of this release of organloc. Move it away.")
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.executescript(_TABLES)
            yield Journal(database)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise InputError(
                f"Another run is using {path}. Wait for it, or choose another output."
            ) from error
        advice = "" if isinstance(error, sqlite3.OperationalError) else " Move it away to start afresh."
        raise InputError(f"Cannot use the journal {path}: {error}.{advice}") from error
