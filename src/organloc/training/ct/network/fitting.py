"""The training loop, and one step of it for each network."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from organloc.ct.network.views import crop_voxels
from organloc.training.ct.network.architecture import GlobalNetwork, LocalNetwork, OrientationNetwork
from organloc.training.ct.network.losses import all_organs_loss, one_organ_loss
from organloc.training.ct.network.placement import place_globally, place_locally
from organloc.training.ct.network.pool import ScanPool
from organloc.training.ct.network.rendering import render

LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.05
WARM_UP = 0.02
# Batches differ by crop size, so the last steps use the averaged normalisation that inference will.
FROZEN_STATISTICS = 0.75
NEIGHBOUR_WEIGHT = 0.3


def optimise(
    network: nn.Module,
    next_loss: Callable[[], Tensor],
    schedule: Iterable[float],
    *,
    rate: float = LEARNING_RATE,
) -> None:
    """Take one step for each entry of ``schedule``, which is the share of the training that is done."""
    matrices = [value for name, value in network.named_parameters() if name.endswith("matrix")]
    others = [value for name, value in network.named_parameters() if not name.endswith("matrix")]
    optimisers = (
        torch.optim.Muon(matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0.01, betas=(0.9, 0.99), fused=True),
    )
    network.train()
    for done in schedule:
        if network.training and done > FROZEN_STATISTICS:
            network.eval()
        network.zero_grad()
        next_loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(0.05 + done / WARM_UP, 1, 1.4 * (1 - done) + 0.005)
            optimiser.step()
    network.eval()


def global_loss(network: GlobalNetwork, pool: ScanPool, count: int, rng: np.random.Generator) -> Tensor:
    place = place_globally(pool, count, rng)
    batch = render(pool, place, np.zeros(count, int), rng)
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
    weights = np.where(own_voxels == voxels, 1.0, 0.12)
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
    batch = render(pool, place, np.zeros(count, int), rng)
    with _half_precision(pool):
        logits = network(batch.hu)
    target = np.where(pool.present[place.scan].any(axis=1, keepdims=True), mirrored, 0.5)
    return nn.functional.binary_cross_entropy_with_logits(logits, pool.tensor(target))


def _half_precision(pool: ScanPool) -> torch.autocast:
    return torch.autocast(pool.device.type, torch.bfloat16, enabled=pool.device.type == "cuda")
