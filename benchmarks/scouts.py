"""Time the scout methods against their targets. Needs two quiet cores.

    python benchmarks/scouts.py            one pair, from files to plans, with each method
    python benchmarks/scouts.py --train    also train the paper's method on $ORGANLOC_DATA/ct

The pair is a real one from $ORGANLOC_DATA, or else simulated from the built-in torso. The peer is pydicom
reading the same two files.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pydicom

import organloc
from organloc.cli.common import print_table
from organloc.export.dicom_scouts import write_scouts
from organloc.reading.example import example_volume
from organloc.threads import set_threads

REPEATS = 15
WARM_TARGETS = {"network": 0.08, "aam": 0.5}  # seconds
TRAINING_TARGET = 20 * 60


def seconds_of(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "organloc", *map(str, arguments)], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", action="store_true")
    train, data = parser.parse_args().train, os.environ.get("ORGANLOC_DATA", "")
    if train and not data:
        parser.error("--train needs ORGANLOC_DATA.")
    set_threads(2)

    with tempfile.TemporaryDirectory() as scratch:
        pair = Path(data, "scouts/philips-chest") if data else Path(scratch, "pair")
        if not data:
            write_scouts(organloc.simulate_scouts(example_volume()).views, pair)
        peer = seconds_of(lambda: [pydicom.dcmread(file).pixel_array for file in pair.iterdir()], REPEATS)
        rows = [("pydicom reads the pair", peer, None)]
        for method, target in WARM_TARGETS.items():
            locate = partial(organloc.locate_scout, pair, method=method)
            locate()  # loads the model, and fills the cache of compiled kernels
            rows.append((f"{method}, warm", seconds_of(locate, REPEATS), target))
            whole = partial(command, "scout", pair, "--method", method)
            rows.append((f"{method}, whole command", seconds_of(whole, 3), None))
        if train:
            training = partial(command, "train", "scout", Path(data, "ct"), "-o", Path(scratch, "model.npz"))
            rows.append(("aam, simulating and training", seconds_of(training, 1), TRAINING_TARGET))

    print_table(
        ["job", "seconds", "times the peer", "target", "met"],
        [
            [
                job,
                f"{seconds:.3f}",
                f"{seconds / peer:.0f}",
                target or "",
                "" if target is None else seconds <= target,
            ]
            for job, seconds, target in rows
        ],
    )


if __name__ == "__main__":
    main()
