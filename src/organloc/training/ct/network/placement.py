"""Choosing what each training sample shows: which scan, where, and how much of it was scanned."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from organloc.core.geometry import OUTWARD
from organloc.core.structures import structure
from organloc.ct.network.views import GLOBAL_SPACING, crop_size
from organloc.training.ct.network.pool import ScanPool

GLOBAL_SHAPE = (52, 44, 52)
FAR = 1e4  # mm: an edge that cuts nothing


@dataclass(frozen=True, eq=False)
class Placement:
    """A batch of views into a pool. "View" positions are millimetres from the view's centre."""

    shape: tuple[int, ...]
    scan: np.ndarray  # (batch,)
    centre: np.ndarray  # (batch, 3), in the scan
    size: np.ndarray  # (batch, 3), mm
    linear: np.ndarray  # (batch, 3, 3): from view to scan
    warp: np.ndarray  # (batch,): mm of elastic displacement
    scanned: np.ndarray  # (batch, 2, 3): the walls of the pretended scan, in the view
    field_radius: np.ndarray  # (batch,): of the pretended scan circle
    padded: np.ndarray  # (batch,): air lies beyond the scan, as in one that was resampled
    removed: np.ndarray  # (batch,): the index of the organ that is painted out, or -1


def place_globally(pool: ScanPool, count: int, rng: np.random.Generator) -> Placement:
    """Views of the whole body, at any height."""
    appeal = _appeal(pool)
    weights = 0.02 + (appeal / (appeal.sum(axis=0) + 1e-9)).sum(axis=1)  # rare organs count for more
    scan = rng.choice(len(weights), count, p=weights / weights.sum())
    size = np.tile(np.multiply(GLOBAL_SHAPE, GLOBAL_SPACING), (count, 1))
    extent = pool.extents[scan]
    centre = extent / 2 + rng.uniform(-1, 1, (count, 3)) * (
        np.maximum(extent - size, 0) * (0.2, 0.2, 0.6) + 30
    )

    scanned = np.tile(OUTWARD * FAR, (count, 1, 3))
    length = np.exp(rng.uniform(np.log(45), np.log(500), count))
    middle = rng.uniform(-0.42, 0.42, count) * np.minimum(extent, size)[:, 2]
    short = _chance(rng, 0.5, count)
    scanned[short, :, 2] = (middle[:, None] + OUTWARD[:, 0] * length[:, None] / 2)[short]
    narrow = _chance(rng, 0.2, count)
    half_field = rng.uniform(75, 180, (count, 1, 1)) * rng.uniform(0.85, 1.15, (count, 1, 2))
    scanned[narrow, :, :2] = (rng.uniform(-45, 45, (count, 1, 2)) + OUTWARD * half_field)[narrow]
    radius = np.where(_chance(rng, 0.12, count), rng.uniform(90, 200, count), FAR)

    scale = np.exp(rng.normal(0, 0.11, (count, 1)) + rng.normal(0, 0.07, (count, 3)))
    organ = rng.integers(len(pool.organs), size=count)
    removed = _removed(pool, scan, organ, _chance(rng, 0.75, count))
    linear = _rotations(count, rng) * scale[:, None]
    return Placement(
        GLOBAL_SHAPE,
        scan,
        centre,
        size,
        linear,
        rng.uniform(0, 12, count),
        scanned,
        radius,
        _chance(rng, 0.2, count),
        removed,
    )


def place_locally(
    pool: ScanPool, organ: np.ndarray, typical_sizes: np.ndarray, voxels: int, rng: np.random.Generator
) -> Placement:
    """Crops round each ``organ``, as a global step that errs would place them; some miss it altogether."""
    count, typical = len(organ), typical_sizes[organ]
    decoy = _chance(rng, 0.1, count)
    weights = np.where(decoy, pool.box_trust[:, organ] + 1e-9, _appeal(pool)[:, organ] + 1e-9).T
    scan = (weights.cumsum(axis=1) > rng.random((count, 1)) * weights.sum(axis=1, keepdims=True)).argmax(
        axis=1
    )
    decoy |= ~pool.present[scan, organ]
    anywhere = pool.extents[scan] * (0.5 + rng.uniform(-1, 1, (count, 3)) * (0.28, 0.25, 0.5))
    walls = np.where(
        decoy[:, None, None], anywhere[:, None] + OUTWARD * typical[:, None] / 2, pool.walls[scan, organ]
    )

    scanned = _edges_near(walls, rng)
    for sample in np.flatnonzero(~decoy & (np.abs(scanned[..., 2]) < FAR / 2).any(axis=1)):
        part = pool.walls_between(scan[sample], organ[sample], *scanned[sample, :, 2])
        if part is not None:
            walls[sample, :, :2] = part
    seen = np.clip(walls, scanned[:, :1], scanned[:, 1:])
    # Where there is no organ, or a faint one, the global step proposes some small part of the place.
    removed = _removed(pool, scan, organ, _chance(rng, 0.2, count))
    partial = _chance(rng, np.where(decoy | (removed >= 0), 0.7, 0.08), count)
    shares = np.sort(rng.uniform(-0.15, 1.15, (count, 2, 3)), axis=1)
    seen[partial] = (seen[:, :1] + shares * (seen[:, 1:] - seen[:, :1]))[partial]
    error = (2.5 + 0.03 * typical[:, None]) * rng.standard_t(4, (count, 2, 3)).clip(-6, 6)
    guess = seen + error
    centre, size = guess.mean(axis=1), crop_size(guess[:, 1] - guess[:, 0], typical)

    rigid = _chance(rng, 0.15, count)
    linear = _rotations(count, rng) + rng.normal(0, 0.05, (count, 3, 3))
    linear[rigid] = np.eye(3)
    warp = ~rigid * rng.uniform(0, 0.06, count) * size.mean(axis=1)
    scanned -= centre[:, None]
    return Placement(
        (voxels,) * 3,
        scan,
        centre,
        size,
        linear,
        warp,
        scanned,
        np.full(count, FAR),
        _chance(rng, 0.1, count),
        removed,
    )


def _appeal(pool: ScanPool) -> np.ndarray:
    """How often to show each organ of each scan: most when whole, sharp and labelled by people."""
    coarse = pool.spacings[:, :1] > 4
    quality = 1 + 2.5 * (pool.box_trust == 1) + 1.0 * (pool.mask_trust == 1)
    return pool.present * quality * np.where(pool.cut.any(axis=(2, 3)), 0.6, 1) * np.where(coarse, 0.35, 1)


def _edges_near(walls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scan edges that sometimes cut a box, often right at a wall, where the status is hardest to tell."""
    count = len(walls)
    share = np.choose(rng.integers(3, size=(count, 3)), [0, 1, rng.random((count, 3))])
    edge = walls[:, 0] + share * (walls[:, 1] - walls[:, 0]) + rng.normal(0, 8, (count, 3))
    cuts = rng.random((count, 3)) < (0.03, 0.03, 0.33)
    keeps_low = rng.random((count, 3)) < 0.5
    depth = np.where(rng.random((count, 3)) < 0.15, rng.uniform(30, 90, (count, 3)), FAR)
    low, high = np.where(keeps_low, edge - depth, edge), np.where(keeps_low, edge, edge + depth)
    return np.stack([np.where(cuts, low, -FAR), np.where(cuts, high, FAR)], axis=1)


def _removed(pool: ScanPool, scan: np.ndarray, organ: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    removable = np.array([structure(name).removable for name in pool.organs])[organ] & (
        pool.mask_trust[scan, organ] > 0
    )
    return np.where(wanted & removable, organ, -1)


def _rotations(count: int, rng: np.random.Generator) -> np.ndarray:
    return Rotation.from_rotvec(rng.normal(0, 1, (count, 3)) * (7, 7, 10), degrees=True).as_matrix()


def _chance(rng: np.random.Generator, probability: float | np.ndarray, count: int) -> np.ndarray:
    return rng.random(count) < probability
