"""Running a job in a child process, so that a decoder that crashes or hangs costs one scan and no worker.

Each Dask thread borrows a child, which keeps its models loaded from one job to the next. A job goes in steps:
the first finds the scans in its files, and each further step does one of them. Requests and replies are
single lines of JSON; ``child.py`` is the other end.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

# Workers already fill the cores, so no library may start a thread pool of its own.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
        "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    ),
    "1",
)
ATTEMPTS = 2  # a child can also be killed from outside, through no fault of the scan


class Child:
    """A process that is started when it is needed, and again after it has died."""

    def __init__(self) -> None:
        self.is_busy = True
        self._is_dismissed = False
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: str, step: int, timeout: float) -> dict[str, Any]:
        """The reply, or ``{"failure": what happened to the process}``."""
        for _ in range(ATTEMPTS):
            with _lock:
                if self._is_dismissed:
                    break
                process = self._process = self._process or _start()
            started = time.monotonic()
            reply = _exchange(process, f"{timeout} {step} {request}\n", timeout)
            if reply.endswith(b"\n"):
                return json.loads(reply)
            self._process = None
            cause = _end(process)
            if time.monotonic() - started >= timeout:
                return {"failure": f"Reading it hung: there was no result after {timeout:g} s."}
        if self._is_dismissed:
            return {"failure": "The run was stopped.", "passing": True}
        return {"failure": f"Reading it crashed the process ({cause})."}

    def dismiss(self) -> None:
        self._is_dismissed = True
        if process := self._process:
            process.kill()
            if not self.is_busy:  # or else the thread that waits for it tidies up
                _end(process)


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "organloc.cohort.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # decoders print there, across the progress bar
        env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )


def _exchange(process: subprocess.Popen[bytes], line: str, timeout: float) -> bytes:
    assert process.stdin and process.stdout
    timer = threading.Timer(timeout, process.kill)
    timer.daemon = True
    timer.start()
    try:
        process.stdin.write(line.encode())
        process.stdin.flush()
        return process.stdout.readline()
    except OSError:
        return b""
    finally:
        timer.cancel()


def _end(process: subprocess.Popen[bytes]) -> str:
    """Close a process that has died or been killed, and say what ended it."""
    with suppress(OSError), process:
        pass
    code = process.wait()
    return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"


_lock = threading.Lock()
_children: defaultdict[str, list[Child]] = defaultdict(list)  # by team: each run has its own


def run_isolated(team: str, request: str, timeout: float) -> str:
    """The Dask task. Returns the replies to every step of ``request``, as JSON."""
    with _lock:
        child = next((child for child in _children[team] if not child.is_busy), None)
        if child is None:
            _children[team].append(child := Child())
        child.is_busy = True
    try:
        first = child.ask(request, 0, timeout)
        rest = [child.ask(request, step, timeout) for step, _ in enumerate(first.get("scans", ()), 1)]
        return json.dumps([first, *rest])
    finally:
        child.is_busy = False


def dismiss(team: str) -> None:
    """End this worker's children of ``team``, busy or not."""
    with _lock:
        for child in _children.pop(team, ()):
            child.dismiss()
