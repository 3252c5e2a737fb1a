"""How wrong the scout network is on a batch. Whatever is unknown costs nothing."""

import torch
from torch import Tensor
from torch.nn import functional

from organloc.training.scout.network.architecture import Logits
from organloc.training.scout.network.batches import Batch

SPREAD = 0.6  # cells: the width of the target round a true position
DISTANCE_WEIGHT, MASK_WEIGHT = 0.5, 12.0
CLEARLY_PRESENT = 12.0  # cells of shadow; a smaller sliver counts as neither present nor absent


def total_loss(logits: Logits, batch: Batch) -> Tensor:
    area = batch.masks.sum(dim=(2, 3))
    present, absent = area >= CLEARLY_PRESENT, batch.labelled & (area == 0)
    presence = functional.binary_cross_entropy_with_logits(logits.presence, present.float(), reduction="none")
    masks = functional.binary_cross_entropy_with_logits(logits.masks, batch.masks, reduction="none")
    return (
        _landmark_loss(logits.landmarks, batch)
        + _wall_loss(logits, batch, present, absent)
        + MASK_WEIGHT * _mean(masks.mean(dim=(2, 3)), batch.labelled)
        + _mean(presence, present | absent)
    )


def _landmark_loss(logits: Tensor, batch: Batch) -> Tensor:
    known = batch.landmarks.isfinite().all(dim=-1)
    inside = _within(batch.landmarks, batch.field[:, None]).all(dim=-1)
    column, row = batch.landmarks.nan_to_num().unbind(-1)
    logits = logits.contiguous()
    total = logits.flatten(2).logsumexp(dim=-1)
    heat = (logits - total[..., None, None]).exp()
    across, along = _target(column, logits.shape[3]), _target(row, logits.shape[2])
    hit = ((logits * across[:, :, None]).sum(dim=3) * along).sum(dim=2)
    distance = torch.hypot(_distance(heat.sum(dim=2), column), _distance(heat.sum(dim=3), row))
    return _mean(functional.softplus(total) + inside * (DISTANCE_WEIGHT * distance - hit), known)


def _wall_loss(logits: Logits, batch: Batch, present: Tensor, absent: Tensor) -> Tensor:
    inside = _within(batch.extents, batch.field[:, None, None]) & ~absent[..., None, None]
    whole = inside[..., 1].all(dim=-1) & present
    # The lungs' and the heart's walls make the plans; the abdomen's are partly a donor's.
    weights = 1 + (torch.arange(present.shape[1], device=present.device) < 3)[:, None]
    losses = []
    for axis, wall_logits, shown in ((0, logits.wall_columns, whole), (1, logits.wall_rows, present)):
        walls = wall_logits.unflatten(1, (-1, 2))
        known = (batch.extents[..., axis].isfinite() & shown[..., None]) | absent[..., None]
        position = batch.extents[..., axis].nan_to_num()
        hit = (walls * _target(position, walls.shape[-1])).sum(dim=-1)
        fit = DISTANCE_WEIGHT * _distance(walls.softmax(dim=-1), position) - hit
        losses.append(
            _mean(functional.softplus(walls.logsumexp(dim=-1)) + inside[..., axis] * fit, known * weights)
        )
    return 0.5 * losses[0] + losses[1]


def _within(positions: Tensor, field: Tensor) -> Tensor:
    return (positions >= field[..., 0, :]) & (positions <= field[..., 1, :])


def _target(position: Tensor, cells: int) -> Tensor:
    offsets = torch.arange(cells, device=position.device) - position.clamp(-1, cells)[..., None]
    return (-((offsets / SPREAD) ** 2) / 2).softmax(dim=-1)


def _distance(distribution: Tensor, position: Tensor) -> Tensor:
    """How far a distribution's mean is from ``position``, smoothed at 0 and gentle with outliers."""
    mean = (distribution * torch.arange(distribution.shape[-1], device=position.device)).sum(dim=-1)
    return 3 * torch.log1p(((mean - position) ** 2 + 0.01).sqrt() / 3)


def _mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1)
