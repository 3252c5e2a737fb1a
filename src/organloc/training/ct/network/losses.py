"""Losses for partial labels. They are taken only on the cells that hold a structure, or seem to."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from organloc.ct.network.views import (
    BODY_THRESHOLD,
    CONTEXT_STRIDE,
    HEIGHT_ORIGIN,
    HEIGHT_UNIT,
    MISPLACED,
    SUBVOXELS,
    TRUNK,
    VOTE_UNIT,
)
from organloc.training.ct.network.architecture import UNet
from organloc.training.ct.network.pool import UNKNOWN
from organloc.training.ct.network.rendering import Sample

ASYMMETRIC = (90.0, 400.0)  # the heights between which left can be told from right
SUSPECT = -5.0  # a cell's mean logit from which it is looked at, although it holds nothing of the structure
SPOT_CHECKS = 0.004  # the share of all other cells that is
EXCLUDED = -30.0  # a logit that never wins a maximum
PLANE_WEIGHT = 0.018
THIN_ENDS = 1.4  # a lost plane costs this much more than an added one, since boxes err on the small side
PRESENCE_WEIGHT = 0.1
NEIGHBOURING_LEVEL = 0.14  # the chance that a level without an anchor is one higher; and one lower


class Cells(NamedTuple):
    """The arrays of a ``Sample`` as (cells, SUBVOXELS)."""

    first: Tensor
    second: Tensor
    share: Tensor
    known: Tensor


def folded(values: np.ndarray, like: Tensor) -> Tensor:
    x, y, z = (side // 2 for side in values.shape)
    cells = values.reshape(x, 2, y, 2, z, 2).transpose(0, 2, 4, 1, 3, 5).reshape(-1, SUBVOXELS)
    return torch.from_numpy(cells.astype(np.int32) if cells.dtype.kind == "u" else cells).to(like.device)


def structure_loss(
    network: UNet, features: Tensor, sample: Sample, weights: np.ndarray, typical_voxels: np.ndarray
) -> Tensor:
    """Cross entropy and Dice on voxels, and cross entropy of each plane's strongest voxel, which sets a wall.

    ``features`` are (x, y, z, channels). ``weights`` and ``typical_voxels`` have an entry for each output.
    """
    scan, shape, flat = sample.view.scan, features.shape[:3], features.flatten(0, 2)
    cells = Cells(*(folded(getattr(sample, name), flat) for name in Cells._fields))
    members, taught = (flat.new_tensor(table) for table in (scan.members, scan.taught))
    with torch.no_grad():
        touched = flat.new_zeros(len(flat), len(members))
        touched.scatter_(1, cells.first.long(), 1).scatter_(1, cells.second.long(), 1)
        suspect = (network.heads.mean(dim=2) @ flat.T > SUSPECT - network.biases[:, None]) | (
            members.T @ touched.T > 0
        )
        suspect.view(-1)[torch.randint(suspect.numel(), (round(SPOT_CHECKS * suspect.numel()),))] = True
        output, cell = (suspect & cells.known.any(dim=1)).nonzero().T
        first, second = (labels[cell] * members.shape[1] + output[:, None] for labels in cells[:2])
        target = torch.lerp(members.view(-1)[second], members.view(-1)[first], cells.share[cell])
        weight = taught.view(-1)[first] * cells.known[cell]
    count = len(network.heads)
    parts = flat.index_select(0, cell).split(output.bincount(minlength=count).tolist())
    logits = torch.cat([part @ head for part, head in zip(parts, network.heads.unbind(), strict=True)])
    logits = logits + network.biases[output, None]

    def totals(values: Tensor) -> Tensor:
        return flat.new_zeros(count).index_add(0, output, (values * weight).sum(dim=1))

    predicted, wanted, typical = logits.sigmoid(), totals(target), flat.new_tensor(typical_voxels)
    entropy = totals(functional.binary_cross_entropy_with_logits(logits, target, reduction="none"))
    dice = 1 - (2 * totals(predicted * target) + 1) / (totals(predicted**2) + totals(target**2) + 1)
    seen = (wanted / (0.3 * typical)).clamp(max=1).sqrt()  # a sliver at the border counts for less
    loss = entropy / (wanted + 0.3 * typical + 30) + seen * dice

    planes = _plane_maxima(logits.where(weight > 0, EXCLUDED), output, cell, shape, count, EXCLUDED)
    truths = _plane_maxima(target * weight, output, cell, shape, count, 0)
    missed, added = truths * functional.softplus(-planes), (1 - truths) * functional.softplus(planes)
    loss = loss + PLANE_WEIGHT * (THIN_ENDS * missed + added).sum(dim=1)
    # The strongest voxel of all says whether the structure is there, however little of it there is.
    presence = functional.binary_cross_entropy_with_logits(
        planes.amax(dim=1), truths.amax(dim=1), reduction="none"
    )
    return (loss + PRESENCE_WEIGHT * presence) @ flat.new_tensor(weights * np.maximum(scan.trust, 0.3))


def _plane_maxima(
    values: Tensor, output: Tensor, cell: Tensor, shape: torch.Size, count: int, empty: float
) -> Tensor:
    """(outputs, the planes of all three axes)."""
    cubes, maxima = values.view(-1, 2, 2, 2), []
    for axis, index in enumerate(torch.unravel_index(cell, shape)):
        halves = cubes.movedim(axis + 1, 1).flatten(2).max(dim=2).values
        rows = (output * shape[axis] + index)[:, None].expand(-1, 2)
        planes = values.new_full((count * shape[axis], 2), empty).scatter_reduce(0, rows, halves, "amax")
        maxima.append(planes.view(count, -1))
    return torch.cat(maxima, dim=1)


def spine_loss(network: UNet, features: Tensor, context: Tensor, sample: Sample) -> Tensor:
    """Each voxel of a vertebra votes for the centre of its body, and names its level."""
    view, flat = sample.view, features.flatten(0, 2)
    voxels = np.argwhere((view.scan.levels != UNKNOWN)[sample.first] & sample.known)[::3]
    if len(voxels) < 20:
        return flat.new_zeros(())
    where = tuple(voxels.T)
    labels, to_voxels = sample.first[where], np.linalg.inv(view.linear * view.size / view.shape)
    offsets = (view.scan.centres[labels] - sample.position[(slice(None), *where)].T) @ to_voxels.T / VOTE_UNIT
    cell = torch.from_numpy(np.ravel_multi_index(tuple(voxels.T // 2), features.shape[:3])).to(flat.device)
    votes = (flat.index_select(0, cell) @ network.votes).view(-1, SUBVOXELS, 3)[
        np.arange(len(cell)), voxels % 2 @ (4, 2, 1)
    ]
    errors = functional.smooth_l1_loss(
        votes, flat.new_tensor(np.nan_to_num(offsets)), reduction="none", beta=0.15
    )
    # Neighbours differ mostly in z. The long processes matter less than the body.
    closeness = np.nan_to_num(1 / (1 + (offsets**2).sum(axis=1) / 9))
    vote_loss = flat.new_tensor(closeness) @ errors @ flat.new_tensor([0.5, 0.5, 2.5]) / (closeness.sum() + 1)

    nearest = np.minimum(
        (voxels + CONTEXT_STRIDE // 2 - 1) // CONTEXT_STRIDE, np.subtract(context.shape[:3], 1)
    )
    logits = context.flatten(0, 2).index_select(
        0, torch.from_numpy(np.ravel_multi_index(tuple(nearest.T), context.shape[:3])).to(flat.device)
    )
    levels, instance = np.unique(view.scan.levels[labels], return_inverse=True)
    pooling = (instance == np.arange(len(levels))[:, None]) * (closeness + 0.1)
    size = np.minimum(pooling.sum(axis=1) / 40, 1)
    apart = np.abs(np.arange(logits.shape[1]) - levels[:, None])
    doubt = 0.01 if view.scan.anchored else NEIGHBOURING_LEVEL
    wanted = flat.new_tensor(np.select([apart == 0, apart == 1], [1 - 2 * doubt, doubt]))
    pooled = flat.new_tensor(pooling / pooling.sum(axis=1, keepdims=True)) @ logits
    level_loss = (
        functional.cross_entropy(pooled, wanted, reduction="none") @ flat.new_tensor(size) / size.sum()
    )
    level_loss = level_loss + 0.3 * functional.cross_entropy(logits, wanted[instance])
    return (vote_loss + (0.5 if view.scan.anchored else 0.25) * level_loss) * min(size.sum() / 7, 1.5)


def body_loss(context: Tensor, sample: Sample) -> Tensor:
    """Each place says what it is part of, and how high in the body it lies and how surely."""
    scan, step = sample.view.scan, CONTEXT_STRIDE
    x, y, z = context.shape[:3]
    tissue = ((sample.hu > BODY_THRESHOLD) & (sample.first != scan.clutter)).reshape(
        x, step, y, step, z, step
    )
    weight = np.sqrt(tissue.mean(axis=(1, 3, 5))).ravel()
    place = sample.position[2, ::step, ::step, ::step].ravel()
    nearest = (place / scan.spacing[2]).astype(int).clip(0, len(scan.kinds) - 1)
    kinds, heights = scan.kinds[nearest], scan.heights[nearest] + place - (nearest + 0.5) * scan.spacing[2]
    if sample.view.misplaced:
        shows = ((heights > ASYMMETRIC[0]) & (heights < ASYMMETRIC[1])) | (not sample.view.mirrored)
        kinds = np.where((kinds == TRUNK) & shows, MISPLACED, UNKNOWN)
    answers, total = context.flatten(0, 2), weight.sum() + 1
    labels = torch.from_numpy(kinds).to(answers.device)
    kind_loss = functional.cross_entropy(answers[:, 2:], labels, ignore_index=UNKNOWN, reduction="none")
    error = (answers[:, 0] - answers.new_tensor(np.nan_to_num(heights - HEIGHT_ORIGIN) / HEIGHT_UNIT)).abs()
    # The deviation learns from the error, but does not excuse it.
    height_loss = 2 * error + 0.1 * (error.detach() * (-answers[:, 1]).exp() + answers[:, 1])
    return (kind_loss + height_loss * (labels == TRUNK)) @ answers.new_tensor(weight / total)
