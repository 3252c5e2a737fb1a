"""Making one scan look like many: contrast phases, windows, noise, slice thickness, surgery."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from organloc.core.structures import structure
from organloc.reading.intensities import MUSCLE
from organloc.training.ct.network.pool import TrainingScan

ENHANCING = -30  # HU: fat and gas inside an organ's label take up no contrast


def enlarged(values: np.ndarray, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    """Interpolate linearly, corner to corner. Three small matrix products are quicker than any other way."""
    values = values.astype(np.float32)
    for side in shape:
        knots = np.arange(len(values))
        basis = np.maximum(1 - np.abs(np.linspace(0, knots[-1], side) - knots[:, None]), 0).astype(np.float32)
        values = (values.reshape(len(values), -1).T @ basis).reshape(*values.shape[1:], side)
    return values


def smooth_field(
    shape: Sequence[int] | np.ndarray, cells: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A random field through standard normal values, with about ``cells`` cells along each axis."""
    return enlarged(rng.standard_normal(np.ceil(cells).astype(int) + 1), shape)


def label_shifts(scan: TrainingScan, outputs: Sequence[str], rng: np.random.Generator) -> np.ndarray:
    """HU to add to each label."""
    low, high = np.array([structure(name).hu for name in outputs]).T
    wanted = (low + (high - low) * rng.random(len(low)) ** 1.5)[scan.members.argmax(axis=1)]
    shifts = np.nan_to_num(wanted - scan.mean_hu) * scan.members.any(axis=1)
    # A shift draws the label's own outline into the image, so most organs go without.
    return shifts * rng.random(len(shifts)) * (rng.random(len(shifts)) < 0.5) * (rng.random() < 0.45)


def paint_out(
    hu: np.ndarray, organ: np.ndarray, free: np.ndarray, voxel: np.ndarray, rng: np.random.Generator
) -> None:
    """Put fat in an organ's place, with or without something like loops of bowel."""
    hole = organ | free & ndimage.maximum_filter(organ, 3 if voxel.mean() < 4 else 1)
    field = smooth_field(hu.shape, voxel * hu.shape / rng.uniform(12, 36), rng)[hole] - rng.uniform(-0.4, 0.9)
    hu[hole] = max(rng.uniform(-110, -60), hu.min()) + rng.uniform(90, 170) * (4 * field).clip(0, 1)


def add_lesions(hu: np.ndarray, share: np.ndarray, voxel: np.ndarray, rng: np.random.Generator) -> None:
    """Patches in an organ that stay part of it: tumours, cysts, stones, consolidation, pooled contrast."""
    field = smooth_field(hu.shape, voxel * hu.shape / rng.uniform(12, 35), rng) - rng.uniform(0.4, 1.3)
    hu += (220 * rng.random() ** 2 - hu) * (4 * field).clip(0, 1) * share


def add_layer(hu: np.ndarray, share: np.ndarray, rng: np.random.Generator) -> None:
    """Contrast agent, or stones, settled at the back of a hollow organ."""
    rows = np.flatnonzero(share.any(axis=(0, 2)))
    if len(rows):
        below = (np.arange(hu.shape[1], dtype=np.float32) - rng.uniform(rows[0], rows[-1])).clip(0, 1)
        hu += (rng.uniform(130, 700) - hu) * share * below[:, None]


def add_surroundings(
    hu: np.ndarray, free: np.ndarray, places: Sequence[np.ndarray], rng: np.random.Generator
) -> None:
    """Arms beside the body, and a table on any side of it."""
    x, y, z = places
    if rng.random() < 0.2:
        along = y - rng.uniform(-40, 60) - z * rng.uniform(-0.2, 0.2)
        arm = np.hypot(np.abs(x) - rng.uniform(175, 225), along) / rng.uniform(32, 52)
        inside = free & (arm < 1)
        hu[inside] = np.array([600, MUSCLE, -90])[np.digitize(arm[inside], (0.25, 0.8))]
    if rng.random() < 0.4:
        across, towards = (x, y) if rng.random() < 0.7 else (y, x)
        depth = (
            towards * rng.choice([-1, 1])
            - towards.max() * rng.uniform(0.7, 1)
            + across**2 * rng.uniform(0, 1e-3)
        )
        hu[free & (np.abs(depth) < rng.uniform(3, 9))] = max(rng.uniform(-600, 150), hu.min())


def vary_scanner(hu: np.ndarray, voxel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = voxel * hu.shape
    if rng.random() < 0.45:  # less or more contrast agent in all soft tissue at once
        hu += (hu - MUSCLE).clip(0, 200) * rng.uniform(-0.85, 0.5)
    if rng.random() < 0.7:
        hu += hu.clip(-200, 300) * rng.uniform(-0.15, 0.15)
    if rng.random() < 0.35:
        hu += smooth_field(hu.shape, size / 70, rng) * rng.uniform(0, 16)
    if rng.random() < 0.05:  # shoulders, and the ends of a cone beam, darken a part of the image
        hu += (smooth_field(hu.shape, size / 60, rng) - 0.3).clip(0) * rng.uniform(-350, -50)
    hu += rng.normal(0, 7)
    if rng.random() < 0.5:
        hu += rng.standard_normal(hu.shape, np.float32) * float(rng.uniform(0, 60) / max(voxel.mean(), 3))
    floor, ceiling = -1000.0, 2000.0
    if rng.random() < 0.3:
        floor = rng.uniform(-220, -110) if rng.random() < 0.85 else rng.uniform(-110, -15)
        ceiling = rng.uniform(150, 280)
    hu = hu.clip(floor, ceiling)
    if rng.random() < 0.28:  # blur along z as thick slices would
        z = np.arange(hu.shape[2])
        blur = np.exp(-0.5 * ((z[:, None] - z) * voxel[2] / (0.36 * rng.uniform(3, 9))) ** 2)
        hu = (hu.reshape(-1, len(z)) @ (blur / blur.sum(axis=0)).astype(np.float32)).reshape(hu.shape)
    return hu
