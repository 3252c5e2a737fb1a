"""How wrong the scout network is on a batch. Whatever is unknown costs nothing."""

import torch
from torch import Tensor
from torch.nn import functional

from organloc.scout.landmarks import SCOUT_ORGANS
from organloc.scout.network.canvas import CELL, ORGANS
from organloc.training.scout.network.architecture import Logits
from organloc.training.scout.network.batches import FLIPPED_SHARE, Batch

SPREAD = 0.6  # cells: the width of the target round a true position
DISTANCE_WEIGHT, MASK_WEIGHT = 0.5, 20.0
SPINE_WEIGHT, LEVEL_WEIGHT, FLIP_WEIGHT = 4.0, 1.5, 0.3
PLANNED_BY, ABSENT_WEIGHT = (*SCOUT_ORGANS, "liver", "hip_left", "hip_right"), 0.3
CLEARLY_PRESENT = 12.0  # cells of shadow; a smaller sliver counts as neither present nor absent


def total_loss(logits: Logits, batch: Batch) -> Tensor:
    """A flipped view teaches only that it is flipped."""
    has_body = batch.masks.any(dim=(1, 2, 3))
    upright = ~batch.flips.any(dim=1)
    flips = _flip_loss(logits.flips, batch.flips, has_body)
    if not upright.any():
        return flips
    logits = Logits(*(each[upright] for each in logits)) if not upright.all() else logits
    batch = Batch(**{name: value[upright] for name, value in vars(batch).items()})
    area = batch.masks.sum(dim=(2, 3))
    present, absent = area >= CLEARLY_PRESENT, batch.labelled & (area == 0)
    presence = functional.binary_cross_entropy_with_logits(logits.presence, present.float(), reduction="none")
    masks = functional.binary_cross_entropy_with_logits(logits.masks, batch.masks, reduction="none")
    return (
        _landmark_loss(logits.landmarks, batch)
        + _wall_loss(logits, batch, present, absent)
        + MASK_WEIGHT * _mean(masks.mean(dim=(2, 3)), batch.labelled)
        + _mean(presence, present | absent)
        + _spine_loss(logits.spine, batch)
        + flips
    )


def consistency_loss(logits: Logits, teacher: Logits, batch: Batch) -> Tensor:
    """For real scouts without labels: a restyled view alone must agree with the plain pair."""
    has_image = batch.imaged.any(dim=(1, 2, 3))
    masks = functional.binary_cross_entropy_with_logits(
        logits.masks, (2 * teacher.masks).sigmoid(), reduction="none"
    )
    rows, wanted = (functional.pad(each.wall_rows, (0, 1)) for each in (logits, teacher))
    ends = functional.cross_entropy(rows.movedim(2, 1), wanted.softmax(dim=2).movedim(2, 1), reduction="none")
    return _mean(MASK_WEIGHT * masks.mean(dim=(1, 2, 3)) + ends.mean(dim=1), has_image)


def _flip_loss(logits: Tensor, flips: Tensor, has_body: Tensor) -> Tensor:
    """Flipped and upright views weigh alike, so the logits are those of an even chance."""
    losses = functional.binary_cross_entropy_with_logits(logits, flips.float(), reduction="none")
    return FLIP_WEIGHT * (losses * torch.where(flips, 1 / FLIPPED_SHARE, 1) * has_body[:, None]).mean()


def _spine_loss(maps: Tensor, batch: Batch) -> Tensor:
    columns = torch.arange(maps.shape[3], device=maps.device)
    first, last, *counts = batch.spine.nan_to_num()[..., None].unbind(2)
    imaged = functional.avg_pool2d(batch.imaged, CELL)[:, 0]
    known = batch.spine[..., :1].isfinite()
    inside = (torch.minimum(columns - first, last - columns) + 0.5).clamp(0, 1) * imaged * known
    mask = functional.binary_cross_entropy_with_logits(maps[:, 0], inside, reduction="none")
    errors = ((maps[:, 1:3] - torch.stack(counts, dim=1)) ** 2 + 0.01).sqrt().mean(dim=1)
    doubt = errors.detach() * (-maps[:, 3].clamp(-3, 3)).exp() + maps[:, 3].clamp(min=-3)
    near = functional.max_pool2d(inside, (1, 3), 1, (0, 1))
    return SPINE_WEIGHT * _mean(mask, known.expand_as(mask)) + _mean(
        LEVEL_WEIGHT * errors.log1p() + 0.2 * doubt, near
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
    # The ends of these make the plans. That an organ is elsewhere is soon learnt.
    weights = logits.presence.new_tensor([1 + (organ in PLANNED_BY) for organ in ORGANS])[:, None]
    weights = weights * torch.where(absent, ABSENT_WEIGHT, 1)[..., None]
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
