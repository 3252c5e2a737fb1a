"""Time the forest's parts against their peers and targets. Needs two quiet cores and the dev extra.

    python benchmarks/forest.py            one tree against scikit-learn; Algorithm 2 against Algorithm 1
    python benchmarks/forest.py --train    also train a forest from $ORGANLOC_DATA/ct

The voxels and votes come from the built-in torso. scikit-learn's table of features is computed by our own
kernel, which favours it.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from organloc.cli.common import print_table
from organloc.core.raster import Raster
from organloc.core.structures import group
from organloc.ct.forest import ForestMethod
from organloc.ct.forest.features import probe
from organloc.ct.forest.maps import exact_map, fast_map
from organloc.ct.forest.settings import Settings
from organloc.ct.forest.tissue import tissue_image
from organloc.ct.forest.voters import body_points
from organloc.models import bundled_path, read_model
from organloc.reading.example import example_volume
from organloc.reading.working_image import working_image
from organloc.training.ct.forest.fitting import fit_tree, split_targets
from organloc.training.ct.forest.samples import Samples, random_patches

ORGANS = group("default")
VOXELS, DEPTH, PAPER_TRIES = 200_000, 12, 30
TREE_TARGET, TRAINING_TARGET, MEMORY_TARGET = 10, 15 * 60, 8  # seconds, seconds, GB


def seconds_of(job: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def one_tree(hu: Raster, walls: np.ndarray) -> None:
    """From the image to a tree of the global forest, on one core."""
    step, rng = replace(Settings().global_step, depth=DEPTH), np.random.default_rng(0)
    tissue, patches = tissue_image(hu), random_patches(step, rng)
    points = body_points(tissue, VOXELS, rng)

    def measure(points: np.ndarray) -> tuple[Samples, np.ndarray]:
        probes, known = probe(tissue, points, patches, step.spacing), np.isfinite(walls)
        samples = Samples.of_view(
            probes, walls=walls, is_known=known, is_inside=True, is_near=True, patient=0
        )
        return samples, split_targets(samples, step)

    def ours(points: np.ndarray = points) -> None:
        fit_tree(*measure(points), step, rng)

    def theirs(kind: type, tries: int) -> None:
        samples, targets = measure(points)
        features = np.subtract(samples.table, np.roll(samples.table, 1, axis=1), dtype=np.float32)
        kind(max_depth=DEPTH, max_features=tries, min_samples_leaf=step.least_leaf).fit(features, targets)

    ours(points[::100])  # compiles
    own = seconds_of(ours, 3)
    peers = {
        f"scikit-learn, best thresholds, {PAPER_TRIES} tries": partial(
            theirs, DecisionTreeRegressor, PAPER_TRIES
        ),
        f"scikit-learn, random thresholds, {PAPER_TRIES} tries": partial(
            theirs, ExtraTreeRegressor, PAPER_TRIES
        ),
        f"scikit-learn, random thresholds, {step.tries} tries": partial(
            theirs, ExtraTreeRegressor, step.tries
        ),
    }
    times = {f"ours, random thresholds, {step.tries} tries": own} | {
        name: seconds_of(job) for name, job in peers.items()
    }
    print(f"One tree of depth {DEPTH} on {len(points)} voxels, features counted (target: {TREE_TARGET} s)")
    print_table(
        ["tree", "seconds", "times ours"],
        [[name, f"{seconds:.2f}", f"{seconds / own:.1f}"] for name, seconds in times.items()],
    )


def whole_training(data: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        words = ["train", "ct", Path(data, "ct"), "--method", "forest", "-o", Path(scratch, "model.npz")]
        seconds = seconds_of(partial(subprocess.run, [sys.executable, "-m", "organloc", *words], check=True))
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print("Training and calibrating a forest")
    print_table(
        ["measure", "figure", "at most"],
        [["seconds", f"{seconds:.0f}", TRAINING_TARGET], ["peak GB", f"{gigabytes:.1f}", MEMORY_TARGET]],
    )
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", action="store_true")
    if parser.parse_args().train:
        whole_training(os.environ.get("ORGANLOC_DATA") or parser.error("--train needs ORGANLOC_DATA."))

    hu = working_image(example_volume()).hu
    method = ForestMethod(read_model(bundled_path("ct", "forest"), task="ct"))
    seen = list(method.sightings(hu, ORGANS).values())
    one_tree(hu, np.array([organ.fine.box.walls for organ in seen]))

    def draw_maps(algorithm: Callable[..., Raster]) -> list[Raster]:
        return [algorithm(organ.atlas, organ.fine.boxes, organ.fine.confidences) for organ in seen]

    difference = max(
        np.abs(fast.resampled(exact.box, exact.shape).values - exact.values).max()
        for exact, fast in zip(draw_maps(exact_map), draw_maps(fast_map), strict=True)
    )
    exact, fast = (seconds_of(partial(draw_maps, algorithm), 5) for algorithm in (exact_map, fast_map))
    print(f"\nConfidence maps of {len(seen)} organs; they differ by at most {difference:.2f}")
    print_table(
        ["algorithm", "seconds", "times Algorithm 2"],
        [[1, f"{exact:.3f}", f"{exact / fast:.1f}"], [2, f"{fast:.3f}", "1.0"]],
    )


if __name__ == "__main__":
    main()
