"""Losses for partial labels. Boxes are what is measured, so the walls get losses of their own."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from organloc.training.ct.network.appearance import per_sample
from organloc.training.ct.network.placement import Placement
from organloc.training.ct.network.pool import ScanPool
from organloc.training.ct.network.rendering import Batch

VOXELS = (-3, -2, -1)
EXCLUDED = -30.0  # a logit that never wins a maximum
# A model's mask often falls short of a person's box, so the rest of the box is hardly background.
DOUBTED_BACKGROUND = 0.4
WALL_WEIGHT = 0.25
PRESENCE_WEIGHT = 0.15


def all_organs_loss(
    logits: Tensor, batch: Batch, pool: ScanPool, place: Placement, *, step: int = 1
) -> Tensor:
    """For ``logits`` (batch, organs, x, y, z) at every ``step``-th voxel."""
    picked = (slice(None), None, *[slice(step // 2, None, step)] * 3)
    labels = torch.arange(1, len(pool.organs) + 1, device=logits.device).view(-1, 1, 1, 1)
    target = batch.labels[picked] == labels
    trust = np.maximum(pool.mask_trust, pool.box_trust * 0.7)[place.scan]
    box_only = (pool.present & (pool.mask_trust == 0))[place.scan]
    if box_only.any():
        walls = pool.tensor(np.where(box_only[..., None, None], pool.walls[place.scan], np.nan))
        target = target | _in_ellipsoid([along[picked] for along in batch.position], walls)
    known, weight = batch.known[picked], pool.tensor(trust)
    loss = _voxel_loss(logits.float(), target.float(), known.float(), rarity=30)
    if step == 1:
        loss = loss + _profile_loss(logits.float(), target.float(), known, torch.ones_like(weight))
    return (loss * weight).mean()


def one_organ_loss(
    logits: Tensor, batch: Batch, pool: ScanPool, place: Placement, organ: np.ndarray
) -> Tensor:
    """For ``logits`` (batch, x, y, z) of each sample's ``organ``."""
    logits, entry = logits.float(), (place.scan, organ)
    there = pool.present[entry] & (place.removed != organ)
    box_trust, mask_trust = pool.box_trust[entry], pool.mask_trust[entry]
    walls = pool.tensor(np.where(there[:, None, None], pool.walls[entry], np.nan))
    # Millimetres inside each of the six walls, low ones first; NaN where there is no box.
    depths = [
        sign * (batch.position[axis] - walls[:, side, axis].view(-1, 1, 1, 1))
        for side, sign in enumerate((1, -1))
        for axis in range(3)
    ]
    in_box = torch.stack(depths).amin(dim=0) > 0

    target = batch.share
    if (box_only := there & (mask_trust == 0)).any():
        core = _in_ellipsoid(batch.position, walls) & per_sample(pool, box_only)
        target = torch.maximum(target, core.float())
    doubted = there & (mask_trust < box_trust)
    unsure = in_box & (target < 0.5) & per_sample(pool, doubted)
    weight = batch.known * torch.where(unsure, DOUBTED_BACKGROUND, 1.0)
    loss = _voxel_loss(logits, target, weight, rarity=4)
    loss = loss + _profile_loss(logits, target, batch.known, pool.tensor(1.0 - doubted))

    visible = batch.known[:, 1:-1, 1:-1, 1:-1] * target[:, 1:-1, 1:-1, 1:-1]
    whole = visible.sum(VOXELS) > 0.999 * target.sum(VOXELS) + 0.01
    by_people = there & (box_trust == 1)
    true_walls = pool.tensor((~pool.cut[entry] & by_people[:, None, None]).reshape(-1, 6) * 1.0)
    voxel = np.maximum(place.size / place.shape, 2.0)
    wall_losses = _wall_losses(logits, batch.known, in_box, depths, pool.tensor(voxel))
    loss = loss + WALL_WEIGHT * (wall_losses * true_walls).mean(dim=1) * whole
    return (loss * pool.tensor(np.maximum(box_trust, mask_trust))).mean()


def _in_ellipsoid(position: list[Tensor], walls: Tensor) -> Tensor:
    """The ellipsoid that fills each box: the stand-in for a mask where there is only a box."""
    low, high = (side[..., None, None, None] for side in walls.unbind(dim=-2))
    x, y, z = (
        ((2 * along - (low + high).select(-4, axis)) / (high - low).select(-4, axis)) ** 2
        for axis, along in enumerate(position)
    )
    return x + y + z < 1


def _voxel_loss(logits: Tensor, target: Tensor, weight: Tensor, *, rarity: float) -> Tensor:
    """Cross entropy, times ``rarity`` because few voxels are organ, plus Dice."""
    entropy = (cross_entropy(logits, target, reduction="none") * weight).sum(VOXELS) / (
        weight.sum(VOXELS) + 100
    )
    predicted, wanted = logits.sigmoid() * weight, (target * weight).sum(VOXELS)
    dice = (2 * (predicted * target).sum(VOXELS) + 1) / (predicted.sum(VOXELS) + wanted + 1)
    return rarity * entropy + (1 - dice) * (wanted > 1)


def _profile_loss(logits: Tensor, target: Tensor, known: Tensor, negatives: Tensor) -> Tensor:
    """Cross entropy of each plane's strongest voxel. ``negatives`` weighs the planes without the organ."""
    losses = []
    for predicted, wanted in zip(
        _profiles(logits.where(known, EXCLUDED)), _profiles(target * known), strict=True
    ):
        missed, invented = wanted * softplus(-predicted), (1 - wanted) * softplus(predicted)
        losses.append((missed + invented * negatives[..., None]).mean(dim=-1))
    # The strongest voxel of all says whether the organ is there, however little of it there is.
    presence = cross_entropy(predicted.amax(dim=-1), wanted.amax(dim=-1), reduction="none")
    return torch.stack(losses).mean(dim=0) * 2 + PRESENCE_WEIGHT * presence


def _profiles(values: Tensor) -> tuple[Tensor, ...]:
    across = values.max(dim=-1).values
    return across.max(dim=-1).values, across.max(dim=-2).values, values.flatten(-3, -2).max(dim=-2).values


def _wall_losses(
    logits: Tensor, known: Tensor, in_box: Tensor, depths: list[Tensor], voxel: Tensor
) -> Tensor:
    """(batch, 6): some voxel of the layer just inside each wall is organ, and none beyond it is."""
    with torch.no_grad():
        inside, anywhere = logits.where(known & in_box, EXCLUDED), logits.where(known, EXCLUDED)
        candidates = []
        for wall, depth in enumerate(depths):
            layer = voxel[:, wall % 3].view(-1, 1, 1, 1)
            for region, values in (
                (depth < layer, inside),
                (depth < 3 * layer, inside),
                (depth < 0, anywhere),
            ):
                candidates.append(values.where(region, EXCLUDED).flatten(1).max(dim=1))
        found = torch.stack([best.values > EXCLUDED for best in candidates], dim=1).view(-1, 6, 3)
    strongest = logits.flatten(1).gather(1, torch.stack([best.indices for best in candidates], dim=1))
    outermost, near, beyond = strongest.view(-1, 6, 3).unbind(dim=2)
    return (torch.stack([softplus(-outermost), softplus(-near), softplus(beyond)], dim=2) * found).sum(dim=2)
