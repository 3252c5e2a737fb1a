"""A toy CT with two organs, which any method learns in seconds."""

from dataclasses import replace

import numpy as np

from organloc.core.geometry import SIDES, Box
from organloc.core.raster import Raster
from organloc.ct.forest.settings import Settings
from organloc.training.datasets.case import Case, Dataset, LabelledScan, Reference

# name: centre and half size (mm), and HU
TOY_ORGANS = {"plum": ((-35, 0, 30), (20, 16, 24), 140), "pear": ((35, 5, -30), (16, 22, 20), -800)}


def toy_scan(seed, *, masks=True, labelled=tuple(TOY_ORGANS), top=90.0):
    """An oval body with a spine and two organs, whose places and sizes vary with the seed."""
    rng = np.random.default_rng(seed)
    origin = rng.uniform(-200, 200, 3)
    frame = Box.from_walls(origin + np.array([[-90, -70, -90], [90, 70, top]]))
    hu = Raster(np.zeros(np.round(frame.size / 4).astype(int), np.int16), frame)
    points = np.stack(np.meshgrid(*map(hu.centres, range(3)), indexing="ij"), axis=-1) - origin
    hu.values[:] = np.where(np.hypot(points[..., 0] / 85, points[..., 1] / 62) < 1, -90, -1000)
    hu.values[np.hypot(points[..., 0], points[..., 1] - 42) < 10] = 500
    labels, references = np.zeros(hu.shape, np.uint8), {}
    for number, (name, (centre, half, value)) in enumerate(TOY_ORGANS.items(), 1):
        radii = (points - centre - rng.uniform(-9, 9, 3)) / (half * rng.uniform(0.8, 1.2, 3))
        organ = np.linalg.norm(radii, axis=-1) < 1
        hu.values[organ] = value
        if name in labelled:
            labels[organ] = number * masks
            cells = np.argwhere(organ)
            box = hu.grid.box_of(cells.min(axis=0), cells.max(axis=0) + 1) if len(cells) else None
            cut = tuple(np.array(SIDES)[np.isclose(box.walls, frame.walls)]) if box else ()
            references[name] = Reference(box, "people", "people" if masks else None, cut)
    return LabelledScan(hu, labels, references)


def dataset_of(scans, organs=tuple(TOY_ORGANS)):
    return Dataset(organs, tuple(Case(f"c{n}", f"p{n}", "train", lambda s=s: s) for n, s in enumerate(scans)))


_SMALL = {"samples": 12_000, "trees": 3, "patches": 128, "tries": 64, "voters": 600}
# Settings that train a forest on toy scans in under a second.
QUICK = Settings(
    views=20,
    global_step=replace(Settings().global_step, **_SMALL),
    local_step=replace(Settings().local_step, **_SMALL),
)
