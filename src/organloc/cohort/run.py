"""``index``: from a folder or a server to its table."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from organloc.cohort.audit_summary import audit_summary
from organloc.cohort.columns import ERROR, KIND, PATH
from organloc.cohort.discovery import FolderDiscovery
from organloc.cohort.journal import Journal, journal_path, lies_in, open_journal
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
from organloc.core.formats import is_address
from organloc.threads import thread_count

TIMEOUT = 300.0  # seconds for one scan
LONGEST_TIMEOUT = 86_400
REQUESTS = 4  # in flight to a server


def index(
    folder: PathLike,
    output: PathLike | None = None,
    *,
    method: str | None = None,
    model: PathLike | None = None,
    scout_model: PathLike | None = None,
    organs: str | Iterable[str] = (),
    protocol: str | Iterable[str] | None = None,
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
    since: date | str | None = None,
    until: date | str | None = None,
    studies: str | Iterable[str] = (),
    push: bool = False,
    requests: int = REQUESTS,
    overwrite: bool = False,
) -> pa.Table:
    """Return a row of organs for every CT series, volume file and scout pair under ``folder``.

    ``folder`` may also be a DICOMweb address. With ``output``, a .csv or .parquet file, the table is also
    written, and a later call goes on from where this one stopped. A scan that cannot be read has its
    ``error`` in its row. ``index_summary`` gives the table's counts.

    - ``method``, ``model`` and ``scout_model`` choose the models. ``organs`` get columns beside the 11.
    - ``protocol`` audits by one, or chooses among several, or with "auto" all. ``protocols`` names more.
    - ``crop``, with its ``margin``, and ``export`` write files for each scan under ``outputs``.
    - ``report`` names the review page. ``overwrite`` replaces files that are not ours, or were edited.
    - ``workers`` is how many scans are read at once, or ``scheduler`` the address of a Dask cluster.
    - ``timeout`` is the seconds that a scan may take. ``retry`` tries those again that failed.
    - For a server, ``since``, ``until`` and ``studies`` narrow the search, ``push`` stores the DICOM
      exports there, and ``requests`` is how many may be in flight.
    """
    root, discovery_in = _source(folder, since, until, studies, push=push)
    table_path, report_path = (None if path is None else Path(path) for path in (output, report))
    _check(table_path, workers, scheduler, timeout, requests)
    if outputs is None and table_path is None and (crop or export):
        raise InputError("Crops and exports need a place. Give `output`, or a folder as `outputs`.")
    settings = Settings.checked(
        method=method,
        model=model,
        scout_model=scout_model,
        organs=organs,
        protocol=protocol,
        protocols=protocols,
        crop=crop,
        margin=margin,
        export=export,
        push=push,
        overwrite=overwrite,
        outputs=Path(outputs or (table_path and table_path.with_name(f"{table_path.stem}_files")) or "."),
    )
    if report_path:
        check_report_path(report_path, overwrite=overwrite)
    kept = None if overwrite else table_path  # the file that must turn out to be ours
    # Without its journal, a table of this folder is vouched for only once the scans have been read again.
    is_orphan = bool(kept and kept.exists() and kept.stat().st_size and not journal_path(kept).exists())
    if kept and is_orphan and not all(row and lies_in(row[PATH], root) for row in stored_rows(kept)):
        raise OverwriteError(kept, f"it is not organloc's index of {root}")
    with open_journal(table_path and journal_path(table_path)) as journal:
        if kept and not is_orphan:
            vouch_for(kept, journal)
        most_jobs = min(requests, requests if scheduler else workers or thread_count())
        settings = replace(settings, secret=journal.secret(), requests=requests // most_jobs)
        with Workers(scheduler, workers, timeout, most_jobs if is_address(root) else None) as pool:
            update = Update(discovery_in(journal), journal, settings, pool, retry=retry)
            update.run(root)
        table = build_table(journal.rows(), table_schema(settings))
        summary = _summary(root, table, journal, update.read)
        table = table.replace_schema_metadata({SUMMARY_KEY: json.dumps(summary)})
        if kept:
            vouch_for(kept, journal)  # it may also have been edited meanwhile
        if table_path:
            write_table(table, table_path, journal)
        if report_path:
            write_report(table, journal, settings, report_path)
    return table


def index_summary(table: pa.Table) -> dict[str, Any]:
    """What ``index`` counted: rows, volumes, scouts, failed, read in that run, and skipped by reason.

    With a protocol, "audit" holds the figures of the report. ``table`` is what ``index`` returned.
    """
    return json.loads(table.schema.metadata[SUMMARY_KEY])


def _source(
    folder: PathLike,
    since: date | str | None,
    until: date | str | None,
    studies: str | Iterable[str],
    *,
    push: bool,
) -> tuple[Path | str, Callable[[Journal], Any]]:
    """The root, and what finds the scans there."""
    if is_address(folder):
        from organloc.cohort.server import ServerDiscovery
        from organloc.dicom.web.address import Address
        from organloc.dicom.web.search import Query

        address, query = Address.parse(str(folder)), Query.checked(since, until, studies)
        return str(address), lambda journal: ServerDiscovery(address, query)
    if since or until or studies or push:
        raise InputError("--since, --until, --study and --push are for a DICOMweb address, not for a folder.")
    root = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100 (resolve would rename links)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder." if root.exists() else f"There is no folder {root}.")
    return root, partial(FolderDiscovery, root)


def _check(
    table: Path | None,
    workers: int | None,
    scheduler: str | None,
    timeout: float,
    requests: int,
) -> None:
    if requests < 1:
        raise InputError(f"There must be at least one request in flight, not {requests}.")
    if workers is not None and scheduler is not None:
        raise InputError("Give workers or a scheduler, not both: a cluster brings its own workers.")
    if workers is not None and workers < 1:
        raise InputError(f"There must be at least one worker, not {workers}.")
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise InputError(f"The timeout must be above 0 and at most {LONGEST_TIMEOUT} seconds, not {timeout}.")
    if table:
        check_table_path(table)


def _summary(root: Path | str, table: pa.Table, journal: Journal, read: int) -> dict[str, Any]:
    kinds = zip(table[KIND].to_pylist(), table[ERROR].to_pylist(), strict=True)
    counts = Counter("failed" if error else kind for kind, error in kinds)
    return {
        "folder": str(root),
        "rows": counts.total(),
        "volumes": counts["ct"],
        "scouts": counts["scout"],
        "failed": counts["failed"],
        "read": min(read, counts.total()),
        "skipped": dict(Counter(reason for reason, _ in journal.skipped()).most_common()),
    } | ({"audit": audit_summary(table)} if "audit_verdict" in table.column_names else {})
