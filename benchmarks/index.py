"""Measure ``organloc index`` against its targets. Needs Linux, two quiet cores and the dev extra.

    python benchmarks/index.py

Every figure is of a whole new process, start-up included. The archives are hard links to one scan, so they
are read from the page cache, as they are by the bare loop that is the peer.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import organloc
from organloc.cli.common import print_table
from organloc.cohort.isolation import ONE_THREAD
from organloc.core.raster import Raster
from organloc.reading.example import example_volume

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.dicom import write_series

FULL_SIZE = (512, 512, 300)
SMALL = (32, 32, 14)
BARE_LOOP = """
import pathlib, sys, organloc
for scan in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    organloc.locate(scan, organs=["default", "spine"])
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the process and its children together


def write_scan(folder: Path, shape: tuple[int, int, int], *, size_mm: float | None = None) -> Path:
    """The real torso or else the example body, with noise, as DICOM: whole, or a cube from its middle."""
    data = os.environ.get("ORGANLOC_DATA")
    example = organloc.read_volume(Path(data, "dicom/torso")) if data else example_volume()
    box = (
        example.grid.box if size_mm is None else example.grid.box.grown((size_mm - example.grid.box.size) / 2)
    )
    scan = Raster(example.voxels.clip(-1000), example.grid.box).resampled(box, shape, fill=-1000)
    scan.values[...] += 15 * np.random.default_rng(0).standard_normal(shape, np.float32)
    return write_series(folder, scan.values, scan.affine)


def linked_archive(scan: Path, folder: Path, count: int) -> Path:
    for number in range(count):
        copy = folder / f"{number:05}"
        copy.mkdir(parents=True)
        for file in scan.iterdir():
            (copy / file.name).hardlink_to(file)
    return folder


def measure(*arguments: object, cores: int, watch_memory: bool = False) -> Usage:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    started, before, peak = time.perf_counter(), os.times(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **ONE_THREAD},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    while watch_memory and process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.05)
    said = process.communicate()[1]
    if process.returncode:
        sys.exit(said.decode())
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Usage(time.perf_counter() - started, cpu, peak / 2**20)


def measure_index(
    archive: Path, table: Path, workers: int, *options: str, watch_memory: bool = False
) -> Usage:
    command = ("-m", "organloc", "index", archive, "-o", table, "--workers", workers, *options)
    return measure(*command, cores=workers, watch_memory=watch_memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scans", type=int, default=100, help="full-size scans to time")
    parser.add_argument(
        "--small", type=int, default=100, help="small scans to compare with ten times as many"
    )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        archive = linked_archive(write_scan(work / "full", FULL_SIZE), work / "archive", options.scans)
        bare = measure("-c", BARE_LOOP, archive, cores=1)
        one = measure_index(archive, work / "one.csv", 1)
        two = measure_index(archive, work / "two.csv", 2)
        audited = measure_index(archive, work / "audited.csv", 2, "--protocol", "auto")
        again = measure_index(archive, work / "two.csv", 2)
        small = write_scan(work / "small", SMALL, size_mm=60)
        few, many = (
            measure_index(linked_archive(small, work / f"{n}", n), work / f"{n}.csv", 2, watch_memory=True)
            for n in (options.small, 10 * options.small)
        )

    runs = {
        f"bare loop, 1 core, {options.scans} scans": bare,
        "index, 1 worker on 1 core": one,
        "index, 2 workers on 2 cores": two,
        "with --protocol auto": audited,
        "the same again, nothing new": again,
        f"index, {options.small} small scans": few,
        f"index, {10 * options.small} small scans": many,
    }
    print_table(
        ["run", "seconds", "CPU seconds", "peak MB"],
        [
            [
                name,
                f"{run.seconds:.1f}",
                f"{run.cpu_seconds:.1f}",
                f"{run.peak_mb:.0f}" if run.peak_mb else "",
            ]
            for name, run in runs.items()
        ],
    )
    print()
    print_table(
        ["measure", "figure", "target"],
        [
            ["throughput per core, to the bare loop's", f"{bare.seconds / one.seconds:.2f}", ""],
            ["2 workers, to 1", f"{one.seconds / two.seconds:.2f}", "1.70 or more"],
            [
                "full-size scans an hour, 2 cores",
                f"{3600 * options.scans / two.seconds:.0f}",
                "12000 or more",
            ],
            ["with an audit, to without", f"{audited.seconds / two.seconds:.2f}", "1.15 or less"],
            ["peak memory, for ten times the scans", f"{many.peak_mb / few.peak_mb:.2f}", "about 1"],
            ["a rerun's time, to the first run's", f"{again.seconds / two.seconds:.3f}", "0.100 or less"],
        ],
    )


if __name__ == "__main__":
    main()
