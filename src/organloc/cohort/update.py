"""Bringing the journal into line with an archive, doing only what it does not hold yet."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from organloc.cohort.discovery import Bundle, Discovery
from organloc.cohort.journal import Journal
from organloc.cohort.outcomes import is_current, outcome_of
from organloc.cohort.settings import Settings
from organloc.errors import InputError
from organloc.progress import track


class LazyWorkers:
    """Starts Dask with the first job, so that a run with nothing to do never imports it."""

    def __init__(self, stack: ExitStack, scheduler: str | None, count: int | None, timeout: float) -> None:
        self._stack, self._options = stack, (scheduler, count, timeout)
        self._workers: Any = None

    def __call__(self, jobs: Iterable[tuple[Any, dict[str, Any]]]) -> Iterator[tuple[Any, Any]]:
        from organloc.cohort.cluster import start_workers

        self._workers = self._workers or self._stack.enter_context(start_workers(*self._options))
        return self._workers.map(jobs)


class Update:
    def __init__(self, journal: Journal, settings: Settings, workers: LazyWorkers, *, retry: bool) -> None:
        self._journal, self._workers, self._retry = journal, workers, retry
        self._settings, self._stamps = asdict(settings), settings.stamps()
        self._discovery = Discovery(journal)
        self._name = os.urandom(8).hex()
        self.read = 0  # rows that this run made

    def run(self, root: Path) -> None:
        if not self._discovery.list_files(root):
            # Perhaps a share that is not mounted: keep what is known of it.
            raise InputError(f"{root} holds no scans.")
        self._journal.claim(root)
        self._discovery.forget_changed_headers(unsound_too=self._retry)
        while True:
            while count := self._discovery.plan_survey():
                for _ in track(self._discovery.survey(self._workers), "Reading headers", total=count):
                    pass
            if self._index_pending():
                break
        self._journal.forget_unseen()

    def _index_pending(self) -> bool:
        """Run the bundles that lack a current outcome. Returns False if some must be divided anew."""
        count = self._journal.queue(
            (bundle.name, None if self._is_done(bundle) else vars(bundle))
            for bundle in self._discovery.bundles()
        )
        if not count:
            return True
        is_settled = True
        jobs = (self._job(Bundle(**fields)) for fields in self._journal.queued())
        for bundle, replies in track(self._workers(jobs), "Locating organs", total=count):
            if replies[0].get("mixed"):
                self._discovery.mark_mixed(bundle)
                is_settled = False
            else:
                self.read += self._record(bundle, replies)
        return is_settled

    def _job(self, bundle: Bundle) -> tuple[Bundle, dict[str, Any]]:
        request = {"job": "index", "paths": bundle.paths, "guessed_key": bundle.guessed_key}
        return bundle, {**request, "settings": self._settings}

    def _is_done(self, bundle: Bundle) -> bool:
        if bundle.problem:
            self._record(bundle, [{"failure": bundle.problem, "passing": True}])
            return True
        basis = self._journal.basis(bundle.name)
        if basis and basis["run"] == self._name:
            return basis["fingerprint"] == bundle.fingerprint
        return basis is not None and is_current(basis, bundle, self._stamps, retry=self._retry)

    def _record(self, bundle: Bundle, replies: list[dict[str, Any]]) -> int:
        basis, outcome = outcome_of(bundle, replies, self._stamps)
        self._journal.record(bundle.name, bundle.place, {**basis, "run": self._name}, outcome)
        return len(outcome["rows"])
