"""One training step of each network: place a batch, render it, and score the answer."""

import numpy as np
import torch
from torch import Tensor, nn

from organloc.ct.network.views import crop_voxels
from organloc.training.ct.network.architecture import GlobalNetwork, LocalNetwork, OrientationNetwork
from organloc.training.ct.network.losses import all_organs_loss, one_organ_loss
from organloc.training.ct.network.placement import place_globally, place_locally
from organloc.training.ct.network.pool import ScanPool
from organloc.training.ct.network.rendering import render

NEIGHBOUR_WEIGHT = 0.3


def global_loss(network: GlobalNetwork, pool: ScanPool, count: int, rng: np.random.Generator) -> Tensor:
    place = place_globally(pool, count, rng)
    batch = render(pool, place, None, rng)
    with _half_precision(pool):
        logits = network(batch.hu)
    return all_organs_loss(logits, batch, pool, place)


def local_loss(
    network: LocalNetwork, pool: ScanPool, typical_sizes: np.ndarray, count: int, rng: np.random.Generator
) -> Tensor:
    """One batch holds crops of one size, mostly of the organs that are seen at that size."""
    own_voxels = np.array([crop_voxels(size) for size in typical_sizes])
    voxels = int(rng.choice(own_voxels))
    count = max(2, round(count * (48 / voxels) ** 3))
    weights = np.where(own_voxels == voxels, 1.0, 0.2)
    organ = rng.choice(len(weights), count, p=weights / weights.sum())
    place = place_locally(pool, organ, typical_sizes, voxels, rng)
    batch = render(pool, place, organ, rng)
    with _half_precision(pool):
        logits, neighbours = network.with_neighbours(batch.hu, pool.tensor(organ))
    context = all_organs_loss(neighbours, batch, pool, place, step=4)
    return one_organ_loss(logits, batch, pool, place, organ) + NEIGHBOUR_WEIGHT * context


def orientation_loss(
    network: OrientationNetwork, pool: ScanPool, count: int, rng: np.random.Generator
) -> Tensor:
    place = place_globally(pool, count, rng)
    mirrored = rng.random((count, 3)) < 0.5
    place.linear[:] *= np.where(mirrored, -1, 1)[:, None]
    batch = render(pool, place, None, rng)
    with _half_precision(pool):
        logits = network(batch.hu)
    target = np.where(pool.present[place.scan].any(axis=1, keepdims=True), mirrored, 0.5)
    return nn.functional.binary_cross_entropy_with_logits(logits, pool.tensor(target))


def _half_precision(pool: ScanPool) -> torch.autocast:
    return torch.autocast(pool.device.type, torch.bfloat16, enabled=pool.device.type == "cuda")
