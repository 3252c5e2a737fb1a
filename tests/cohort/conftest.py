import json

import pytest

from organloc.cohort import jobs


@pytest.fixture
def asked(monkeypatch):
    """Runs the index's jobs in this process, without Dask, and lists the requests that it made."""
    requests = []

    def run(work):
        for tag, request in work:
            requests.append(request)
            yield tag, json.loads(json.dumps([step() for step in jobs.steps_of(**request)]))

    monkeypatch.setattr("organloc.cohort.run.LazyWorkers", lambda *options: run)
    return requests
