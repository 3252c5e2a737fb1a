"""What the benchmarks share: scans of three sizes in four formats, their peers, and clocks.

The scans are the built-in body with noise, or the real torso series if $ORGANLOC_DATA is set.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK
from pydicom import uid

import organloc
from organloc.cli.common import print_table
from organloc.core.geometry import LPS_TO_RAS
from organloc.reading.example import example_volume

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.dicom import write_series

SIZES = {"small": (128, 128, 60), "full": (512, 512, 300), "tenfold": (512, 512, 3000)}
FORMATS = ("dicom", "jpeg", "nii", "nii.gz")
DATA = os.environ.get("ORGANLOC_DATA")
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
# Runs the command, then prints its own peak memory: the figure of a forked child would include ours.
MEASURED = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
from organloc.cli import main
main()
"""


@cache
def scan(size: str, form: str) -> Path:
    volume = organloc.read_volume(Path(DATA, "dicom/torso")) if DATA else example_volume()
    shape, path = SIZES[size], WORK / f"{size}.{form}"
    x, y, z = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(shape, volume.grid.shape, strict=True)
    )
    voxels, rng = np.empty(shape, np.int16, order="F"), np.random.default_rng(0)
    for k, source in enumerate(z):  # fresh noise in each slice, so that it packs like a thin real one
        plane = volume.voxels[..., source][np.ix_(x, y)].clip(-1000)
        voxels[..., k] = plane + (plane > -1000) * 12 * rng.standard_normal(shape[:2], np.float32)
    affine = volume.grid.affine @ np.diag([*np.divide(volume.grid.shape, shape), 1])
    if form.startswith("nii"):
        nibabel.save(nibabel.Nifti1Image(voxels, LPS_TO_RAS @ affine), path)
        return path
    return write_series(
        path, voxels, affine, syntax=uid.JPEGLosslessSV1 if form == "jpeg" else uid.ExplicitVRLittleEndian
    )


def peer_read(path: Path) -> object:
    if path.is_dir():
        return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    return np.asanyarray(nibabel.load(path, mmap=False).dataobj)


def warm(job: Callable[[], object], repeats: int = 5) -> float:
    """The median of ``repeats`` runs, after one that is not timed."""
    job()
    return statistics.median(once(job) for _ in range(repeats))


def once(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def command(*arguments: object, repeats: int = 3) -> tuple[float, float]:
    """The median seconds and the peak MB of a new process."""
    words, outputs = [sys.executable, "-c", MEASURED, *map(str, arguments)], []
    times = [
        once(lambda: outputs.append(subprocess.run(words, check=True, capture_output=True).stdout))
        for _ in range(repeats)
    ]
    return statistics.median(times), int(outputs[-1].split()[-1]) / 1024


def show(title: str, header: list[str], rows: list[list[object]]) -> None:
    print(f"\n{title}")
    print_table(
        header, [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    )
