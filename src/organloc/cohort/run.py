"""``index``: from a folder to its table."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from organloc.cohort.columns import ERROR, KIND, PATH
from organloc.cohort.journal import Journal, journal_path, open_journal
from organloc.cohort.report import check_report_path, write_report
from organloc.cohort.settings import Settings
from organloc.cohort.table import (
    SUMMARY_KEY,
    build_table,
    check_table_path,
    stored_rows,
    table_schema,
    vouch_for,
    write_table,
)
from organloc.cohort.update import Update
from organloc.cohort.workers import Workers
from organloc.core.errors import InputError
from organloc.core.files import OverwriteError, PathLike

TIMEOUT = 300.0  # seconds for one scan
LONGEST_TIMEOUT = 86_400


def index(
    folder: PathLike,
    output: PathLike | None = None,
    *,
    method: str | None = None,
    model: PathLike | None = None,
    scout_model: PathLike | None = None,
    protocol: str | None = None,
    protocols: PathLike | None = None,
    crop: str | Iterable[str] = (),
    margin: float | None = None,
    export: str | Iterable[str] = (),
    outputs: PathLike | None = None,
    report: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout: float = TIMEOUT,
    retry: bool = False,
    overwrite: bool = False,
) -> pa.Table:
    """Return a row of organs for every CT series, volume file and scout pair under ``folder``.

    With ``output``, a .csv or .parquet file, the table is also written, and a later call goes on from where
    this one stopped. A scan that cannot be read has its ``error`` in its row. The options are those of
    ``organloc index``; ``index_summary`` gives the table's counts.
    """
    root = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100 (resolve would rename links)
    table_path, report_path = (None if path is None else Path(path) for path in (output, report))
    _check(root, table_path, workers, scheduler, timeout)
    if outputs is None and table_path is None and (crop or export):
        raise InputError("Crops and exports need a place. Give `output`, or a folder as `outputs`.")
    settings = Settings.checked(
        method=method,
        model=model,
        scout_model=scout_model,
        protocol=protocol,
        protocols=protocols,
        crop=crop,
        margin=margin,
        export=export,
        overwrite=overwrite,
        outputs=Path(outputs or (table_path and table_path.with_name(f"{table_path.stem}_files")) or "."),
    )
    if report_path:
        check_report_path(report_path, overwrite=overwrite)
    kept = None if overwrite else table_path  # the file that must turn out to be ours
    # Without its journal, a table of this folder is vouched for only once the scans have been read again.
    is_orphan = bool(kept and kept.exists() and kept.stat().st_size and not journal_path(kept).exists())
    if (
        kept
        and is_orphan
        and not all(row and Path(row[PATH]).is_relative_to(root) for row in stored_rows(kept))
    ):
        raise OverwriteError(kept, f"it is not organloc's index of {root}")
    with open_journal(table_path and journal_path(table_path)) as journal:
        if kept and not is_orphan:
            vouch_for(kept, journal)
        with Workers(scheduler, workers, timeout) as pool:
            update = Update(journal, settings, pool, retry=retry)
            update.run(root)
        summary = _summary(root, journal, update.read)
        table = build_table(journal.rows(), table_schema(settings))
        table = table.replace_schema_metadata({SUMMARY_KEY: json.dumps(summary)})
        if kept:
            vouch_for(kept, journal)  # it may also have been edited meanwhile
        if table_path:
            write_table(table, table_path, journal)
        if report_path:
            write_report(table, (row.get("thumbnail") for row in journal.rows()), summary, report_path)
    return table


def index_summary(table: pa.Table) -> dict[str, Any]:
    """What ``index`` counted: rows, volumes, scouts, failed, read in that run, and skipped by reason."""
    return json.loads(table.schema.metadata[SUMMARY_KEY])


def _check(
    root: Path,
    table: Path | None,
    workers: int | None,
    scheduler: str | None,
    timeout: float,
) -> None:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder." if root.exists() else f"There is no folder {root}.")
    if workers is not None and scheduler is not None:
        raise InputError("Give workers or a scheduler, not both: a cluster brings its own workers.")
    if workers is not None and workers < 1:
        raise InputError(f"There must be at least one worker, not {workers}.")
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise InputError(f"The timeout must be above 0 and at most {LONGEST_TIMEOUT} seconds, not {timeout}.")
    if table:
        check_table_path(table)


def _summary(root: Path, journal: Journal, read: int) -> dict[str, Any]:
    counts, skipped = Counter[str](), Counter[str]()
    for rows, reasons in journal.outcomes():
        skipped.update(reasons)
        counts.update("failed" if row.get(ERROR) else row[KIND] for row in rows)
    return {
        "folder": str(root),
        "rows": counts.total(),
        "volumes": counts["ct"],
        "scouts": counts["scout"],
        "failed": counts["failed"],
        "read": min(read, counts.total()),
        "skipped": dict(skipped.most_common()),
    }
