import pickle
from contextlib import nullcontext

import pytest


@pytest.fixture
def asked(monkeypatch):
    """Runs the index's jobs in this process, and lists them."""
    jobs = []

    def run(work):
        for tag, job in work:
            jobs.append(job)
            yield tag, pickle.loads(pickle.dumps([step() for step in job.steps()]))

    monkeypatch.setattr("organloc.cohort.run.Workers", lambda *options: nullcontext(run))
    return jobs
