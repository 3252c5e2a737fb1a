"""Bringing the journal into line with an archive, doing only what it does not hold yet."""

from __future__ import annotations

import os
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING

from organloc.cohort.columns import ERROR, KIND, PATH
from organloc.cohort.discovery import Bundle, FolderDiscovery
from organloc.cohort.jobs import IndexJob
from organloc.cohort.journal import Journal
from organloc.cohort.records import Basis, Failure, Indexed, Overview, Skipped
from organloc.cohort.settings import Settings
from organloc.cohort.workers import Workers
from organloc.core.errors import InputError
from organloc.progress import track

if TYPE_CHECKING:
    from organloc.cohort.server import ServerDiscovery


class Update:
    def __init__(
        self,
        discovery: FolderDiscovery | ServerDiscovery,
        journal: Journal,
        settings: Settings,
        workers: Workers,
        *,
        retry: bool,
    ) -> None:
        self._discovery, self._journal, self._workers, self._retry = discovery, journal, workers, retry
        self._settings, self._stamps = settings, settings.stamps()
        self._name = os.urandom(8).hex()
        self.read = 0  # rows that this run made

    def run(self, root: Path | str) -> None:
        if not self._discovery.list_all():
            # Perhaps a share that is not mounted: keep what is known of it.
            raise InputError(f"{root} holds no scans{' that match' * self._discovery.is_narrowed}.")
        self._journal.claim(root, overwrite=self._settings.overwrite)
        self._discovery.prepare(self._workers, retry=self._retry)
        while not self._index_pending():
            self._discovery.prepare(self._workers, retry=False)
        self._journal.drop_unseen(for_good=not self._discovery.is_narrowed)

    def _index_pending(self) -> bool:
        """Run the bundles that lack a current outcome. Returns False if some must be divided anew."""
        count = self._journal.queue(
            (bundle.name, None if self._is_done(bundle) else astuple(bundle))
            for bundle in self._discovery.bundles()
        )
        if not count:
            return True
        is_settled = True
        bundles = (Bundle(*fields) for fields in self._journal.queued())
        jobs = (
            (bundle, IndexJob(bundle.paths, bundle.guessed_key, self._settings, bundle.counts))
            for bundle in bundles
        )
        for bundle, (overview, *steps) in track(self._workers(jobs), "Locating organs", total=count):
            if isinstance(overview, Overview) and overview.is_mixed:
                self._discovery.mark_mixed(bundle)
                is_settled = False
            else:
                self.read += self._record(bundle, overview, steps)
        return is_settled

    def _is_done(self, bundle: Bundle) -> bool:
        if bundle.problem:
            self._record(bundle, Failure(bundle.problem, is_transient=True), [])
            return True
        basis = self._journal.basis(bundle.name)
        if basis and basis.run == self._name:
            return basis.fingerprint == bundle.fingerprint
        return basis is not None and basis.holds(bundle.fingerprint, self._stamps, retry=self._retry)

    def _record(
        self, bundle: Bundle, overview: Overview | Failure, steps: list[Indexed | Skipped | Failure]
    ) -> int:
        if isinstance(overview, Failure):  # the files could not even be sorted into scans
            return self._record(bundle, Overview([{PATH: bundle.place}]), [overview])
        rows = [
            identity | ({ERROR: step.message} if isinstance(step, Failure) else step.cells)
            for identity, step in zip(overview.scans, steps, strict=True)
            if not isinstance(step, Skipped)
        ]
        passed = zip(overview.scans, steps, strict=True)
        skipped = overview.skipped + [
            (step.reason, scan[PATH]) for scan, step in passed if isinstance(step, Skipped)
        ]
        indexed = [step for step in steps if isinstance(step, Indexed)]
        failures = [step for step in steps if isinstance(step, Failure)]
        basis = Basis(
            bundle.fingerprint,
            {kind: self._stamps[kind] for kind in {"any", *(row.get(KIND, "any") for row in rows)}},
            {path: state for step in indexed for path, state in step.inputs.items()},
            [path for step in indexed for path in step.outputs],
            bool(failures),
            any(failure.is_transient for failure in failures),
            self._name,
        )
        pictures = {name: content for step in indexed for name, content in step.pictures.items()}
        self._journal.record(bundle.name, bundle.place, basis, rows, skipped, pictures)
        return len(rows)
