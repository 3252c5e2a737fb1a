"""Real processes: decoders that crash or hang, kills, and Dask."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
import zipfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from support.archives import write_nifti, write_series

import organloc

# Loaded by every Python that a test starts. It logs the scans that a child opens, and plays a faulty
# decoder: by a file's name, it faults, spins in C with the GIL held, or waits to be killed.
SITE = """
import ctypes, json, os, sys, time

def hook(event, arguments):
    if event in ("socket.bind", "socket.connect") and os.environ.get("NO_SOCKETS"):
        os._exit(77)
    if event != "open" or "/archive/" not in str(arguments[0]) or not sys.orig_argv[-1].endswith(".child"):
        return
    import threadpoolctl
    from organloc.threads import thread_count

    name, folder = os.path.basename(str(arguments[0])), os.path.dirname(__file__)
    opened.append(name)
    threads = max(thread_count(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
    if name.endswith(".nii") and opened[-2:-1] != [name]:
        with open(f"{folder}/opened", "a") as log:
            print(json.dumps({"name": name, "pid": os.getpid(), "threads": threads}), file=log)
    if name.startswith("crash"):
        ctypes.string_at(0)
    if name.startswith("hang"):
        ctypes.PyDLL(None).sleep(600)
    while name.startswith("gate") and not os.path.exists(f"{folder}/open"):
        time.sleep(0.02)

opened = []
sys.addaudithook(hook)
"""


class Site:
    def __init__(self, folder, stack):
        self.folder, self.archive, self.table, self.stack = (
            folder,
            folder / "archive",
            folder / "index.csv",
            stack,
        )
        (folder / "sitecustomize.py").write_text(SITE)
        (folder / "opened").touch()

    def start(self, *arguments, **environment):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(self.folder), **environment},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.stack.callback(kill_group, process)
        return process

    def index(self, *options):
        return self.start("-m", "organloc", "index", self.archive, "-o", self.table, *options)

    def opened(self):
        return [json.loads(line) for line in (self.folder / "opened").read_text().splitlines()]

    def at_gate(self):
        """The child that has reached the scan called gate.nii."""
        return psutil.Process(
            until(lambda: [log["pid"] for log in self.opened() if log["name"] == "gate.nii"])[0]
        )

    def open_gate(self):
        (self.folder / "open").touch()

    def errors(self):
        with self.table.open(newline="") as file:
            return [(Path(row["path"]).name, row["error"]) for row in csv.DictReader(file)]


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture
def gated(site):
    """Six sound scans, one of which holds up its worker until the gate opens."""
    names = ["a.nii", "b.nii", "c.nii", "d.nii", "gate.nii", "z.nii"]
    for name in names:
        write_nifti(site.archive / name)
    return [(name, "") for name in names]


def test_a_decoder_that_crashes_costs_only_its_own_row(site):
    write_nifti(site.archive / "crash.nii")
    write_nifti(site.archive / "good.nii")
    write_series(site.archive / "series", name=lambda k: f"{k}" if k else "crash")
    assert site.index("--workers", 2).wait() == 1
    errors = dict(site.errors())
    assert set(errors) == {"crash.nii", "good.nii", "series"}
    assert not errors["good.nii"]
    assert all("crashed the process (Segmentation fault" in errors[name] for name in ("crash.nii", "series"))


def test_a_decoder_that_hangs_is_killed(site):
    write_nifti(site.archive / "hang.nii")
    write_nifti(site.archive / "later.nii")
    assert site.index("--workers", 1, "--timeout", 10).wait() == 1
    assert site.errors() == [
        ("hang.nii", "Reading it hung: there was no result after 10 s."),
        ("later.nii", ""),
    ]


def test_a_crash_in_one_series_of_a_zip_spares_the_others(site, monkeypatch):
    site.archive.mkdir()
    with zipfile.ZipFile(site.archive / "three.zip", "w") as archive:
        for number in (1, 2, 3):
            for file in write_series(site.folder / "loose", SeriesNumber=number):
                archive.write(file, f"{number}/{file.name}")
    (site.folder / "sitecustomize.py").write_text(
        "import os\nfrom organloc import pipeline as p\nopened = p.open_volume\n"
        "p.open_volume = lambda series, /, **_: os._exit(9) if series.number == 2 else opened(series)"
    )
    monkeypatch.syspath_prepend(site.folder)
    rows = organloc.index(site.archive, workers=1).to_pylist()
    assert [(row["series_number"], bool(row["error"])) for row in rows] == [(1, False), (2, True), (3, False)]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
def test_a_stopped_run_goes_on_where_it_was(how, site, gated):
    run = site.index("--workers", 2)
    child = site.at_gate()
    journal = site.folder / "index.csv.journal-wal"
    until(lambda: all(f'/{name}", "kind"'.encode() in journal.read_bytes() for name in ("a.nii", "b.nii")))
    children = psutil.Process(run.pid).children()
    if how == signal.SIGKILL:  # the parent alone, as the kernel kills it when memory runs out
        run.kill()
    else:  # the whole group, as a terminal does
        os.killpg(run.pid, how)
    assert run.wait() != 0
    assert how == signal.SIGKILL or is_gone(child)
    assert not site.table.exists()

    site.open_gate()
    until(lambda: all(map(is_gone, children)))
    assert site.index("--workers", 1).wait() == 0
    assert site.errors() == gated
    reads = Counter(log["name"] for log in site.opened())
    assert (reads["a.nii"], reads["b.nii"], reads["gate.nii"]) == (1, 1, 2)


def test_a_plain_script_opens_no_socket_and_outlives_a_killed_worker(site, gated):
    script = site.folder / "script.py"
    script.write_text(
        f"import organloc\norganloc.index({str(site.archive)!r}, {str(site.table)!r}, workers=2)"
    )
    run = site.start(script, NO_SOCKETS="1", OMP_NUM_THREADS="4", OPENBLAS_NUM_THREADS="4")
    child = site.at_gate()
    family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
    assert len(family) == 3
    assert not [connection for process in family for connection in process.net_connections("inet")]
    child.kill()
    site.open_gate()
    assert run.wait() == 0
    assert site.errors() == gated
    assert {log["threads"] for log in site.opened()} == {1}
    assert all(map(is_gone, family))


def test_a_real_cluster_with_a_worker_that_dies(site, gated):
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    address_file = site.folder / "scheduler.json"
    site.start("-m", "dask", "scheduler", "--port", 0, "--scheduler-file", address_file, *loopback)
    until(lambda: address_file.exists() and address_file.read_text().endswith("}"))
    address = json.loads(address_file.read_text())["address"]
    worker = (
        "-m",
        "dask",
        "worker",
        address,
        "--nthreads",
        1,
        "--no-nanny",
        "--local-directory",
        site.folder,
    )

    first = site.start(*worker, *loopback)
    run = site.index("--scheduler", address)
    assert site.at_gate().ppid() == first.pid
    kill_group(first)
    site.open_gate()
    second = site.start(*worker, *loopback)
    assert run.wait() == 0
    assert site.errors() == gated
    assert not psutil.Process(second.pid).children()


def test_a_scheduler_that_is_not_there_is_refused(site, gated, monkeypatch):
    monkeypatch.setattr("organloc.cohort.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(organloc.InputError, match="Cannot reach a Dask scheduler"):
            organloc.index(site.archive, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
