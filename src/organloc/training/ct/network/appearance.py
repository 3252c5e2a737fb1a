"""Making one scan look like many: contrast phases, windows, noise, slice thickness, surgery."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from organloc.core.structures import structure
from organloc.training.ct.network.placement import Placement
from organloc.training.ct.network.pool import ScanPool

ENHANCING = -30  # HU: fat and gas inside an organ's label take up no contrast
MUSCLE = 45.0


def per_sample(pool: ScanPool, values: np.ndarray) -> Tensor:
    """One number per sample, shaped to broadcast over its voxels."""
    return pool.tensor(values).view(-1, 1, 1, 1)


def smooth_field(count: int, shape: tuple[int, ...], knots: int, device: torch.device) -> Tensor:
    """Random fields (count, *shape) that pass through ``knots`` standard normal values on each axis."""
    field = torch.randn(count, knots, knots, knots, device=device)
    for side in shape:  # three small matrix products are much quicker than trilinear upsampling
        basis = functional.interpolate(
            torch.eye(knots, device=device)[None], side, mode="linear", align_corners=True
        )
        field = field.movedim(1, -1) @ basis[0]
    return field


def organ_shifts(pool: ScanPool, place: Placement, rng: np.random.Generator) -> Tensor:
    """HU to add to each label of each sample, (batch, 1 + organs)."""
    mean = pool.mean_hu[place.scan]
    low, high = np.array([structure(name).hu for name in pool.organs]).T
    shifts = np.nan_to_num(low + (high - low) * rng.random(mean.shape) ** 1.5 - mean)
    # A shift draws the label's own outline into the image, so most organs go without.
    shifts *= rng.random(mean.shape) * (rng.random(mean.shape) < 0.6) * (rng.random((len(mean), 1)) < 0.5)
    return pool.tensor(np.pad(shifts, ((0, 0), (1, 0))))


def filling(pool: ScanPool, place: Placement, rng: np.random.Generator) -> Tensor:
    """What takes a removed organ's place: fat, with or without something like loops of bowel."""
    count = len(place.scan)
    field = smooth_field(count, place.shape, int(rng.integers(5, 16)), pool.device) - per_sample(
        pool, rng.uniform(-0.3, 1.3, count)
    )
    fat, bowel = (per_sample(pool, rng.uniform(*span, count)) for span in ((-110, -60), (90, 170)))
    return fat + bowel * (field * 4).clamp_(0, 1)


def with_lesions(
    hu: Tensor, share: Tensor, pool: ScanPool, place: Placement, rng: np.random.Generator
) -> Tensor:
    """Patches in the wanted organ that stay part of it: tumours, cysts, consolidation, pooled contrast."""
    count = len(hu)
    onset = np.where(rng.random(count) < 0.2, rng.uniform(0.4, 1.3, count), 99)
    patches = (
        (smooth_field(count, place.shape, 8, pool.device) - per_sample(pool, onset)).mul_(4).clamp_(0, 1)
    )
    return torch.lerp(hu, per_sample(pool, 200 * rng.random(count) ** 2), patches * share)


def with_surroundings(
    hu: Tensor, labels: Tensor, view: list[Tensor], pool: ScanPool, rng: np.random.Generator
) -> Tensor:
    """Arms beside the body, and a table behind it or, as for a prone patient, in front."""
    count, (x, y, z) = len(hu), view

    def drawn(low: float, high: float, probability: float = 1.0) -> Tensor:
        return per_sample(
            pool, np.where(rng.random(count) < probability, rng.uniform(low, high, count), np.nan)
        )

    free = (hu < -170) & (labels == 0)
    arm = torch.hypot(x.abs() - drawn(175, 225, 0.25), y - drawn(-40, 60) - z * drawn(-0.2, 0.2)) / drawn(
        32, 52
    )
    hu = torch.where(
        free & (arm < 1), torch.where(arm < 0.25, 600.0, torch.where(arm < 0.8, 45.0, -90.0)), hu
    )
    towards_table = y * per_sample(pool, rng.choice([-1.0, 1.0], count))
    table = (towards_table - drawn(120, 170, 0.4) + x**2 * drawn(0, 1e-3)).abs() < drawn(3, 9)
    return torch.where(free & table, drawn(-600, 150), hu)


def vary_scanner(hu: Tensor, pool: ScanPool, place: Placement, rng: np.random.Generator) -> Tensor:
    count = len(hu)

    def sometimes(probability: float, low: float, high: float, otherwise: float) -> np.ndarray:
        return np.where(rng.random(count) < probability, rng.uniform(low, high, count), otherwise)

    # Less or more contrast agent in all soft tissue at once.
    enhancement = (hu - MUSCLE).clamp_(0, 200)
    hu = hu.addcmul(enhancement, per_sample(pool, sometimes(0.45, -0.85, 0.5, 0)))
    hu.addcmul_(hu.clamp(-200, 300), per_sample(pool, sometimes(0.7, -0.15, 0.15, 0)))
    hu.addcmul_(smooth_field(count, place.shape, 4, pool.device), per_sample(pool, sometimes(0.4, 0, 18, 0)))
    hu += per_sample(pool, rng.normal(0, 7, count))

    # Shoulders, and the ends of a cone beam, darken a part of the image.
    shade = (smooth_field(count, place.shape, 5, pool.device) - 0.3).clamp_(min=0)
    hu.addcmul_(shade, per_sample(pool, sometimes(0.06, -350, -50, 0)))

    voxel = place.size / place.shape
    noise = sometimes(0.6, 0, 60, 0) / np.maximum(voxel.mean(axis=1), 3)
    hu.addcmul_(torch.randn_like(hu), per_sample(pool, noise))
    floor, ceiling = sometimes(0.25, -220, -110, -1000), sometimes(0.25, 150, 260, 2000)
    hu = hu.clamp_(per_sample(pool, floor), per_sample(pool, ceiling))
    return _thicken(hu, pool, sometimes(0.3, 3, 9, 0.1) / voxel[:, 2])


def _thicken(hu: Tensor, pool: ScanPool, thickness: np.ndarray) -> Tensor:
    """Blur along z as slices ``thickness`` voxels thick would."""
    z = torch.arange(hu.shape[-1], device=hu.device)
    sigma = pool.tensor(thickness * 0.36).view(-1, 1, 1)
    blur = (-0.5 * ((z[:, None] - z) / sigma) ** 2).softmax(dim=1)
    return (hu.flatten(1, 2) @ blur).view(hu.shape)
