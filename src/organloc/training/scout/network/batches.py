"""A pool of samples on the training device, and randomly framed and restyled batches from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from organloc.scout.network.canvas import CELL, ORGANS
from organloc.training.scout.network.samples import SHAPE, Samples

SIDE = 176  # pixels of a training image
ALONE_SHARE = 0.25
FLIPPED_SHARE = 0.06  # of the views, along each axis


class Pool:
    """The latest ``capacity`` pairs."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity, self.device = capacity, device
        self.arrays: dict[str, Tensor] = {}
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, samples: Samples) -> None:
        count = len(samples["image"])
        slots = torch.arange(self.added, self.added + count, device=self.device) % self.capacity
        for key, array in samples.items():
            values = torch.from_numpy(array).to(self.device, non_blocking=True)
            if key not in self.arrays:
                self.arrays[key] = values.new_empty((self.capacity, *values.shape[1:]))
            self.arrays[key][slots] = values
        self.added += count

    def draw(self, count: int) -> dict[str, Tensor]:
        chosen = torch.randint(len(self), (count,), device=self.device)
        return {key: array[chosen] for key, array in self.arrays.items()}

    def shapes(self) -> np.ndarray:
        return self.arrays["shape"][: len(self)].cpu().numpy()


@dataclass(frozen=True)
class Batch:
    """Views alternate between AP and lateral. Positions are (column, row) in cells; NaN is unknown."""

    image: Tensor  # (n, 1, SIDE, SIDE)
    plain: Tensor  # the same, before it was restyled
    imaged: Tensor
    flips: Tensor  # (n, 2): across, and along z. The references below do not follow them
    alone: Tensor  # (n,)
    field: Tensor  # (n, 2, 2): the first and the last imaged position
    masks: Tensor  # (n, organs, cells, cells)
    labelled: Tensor  # (n, organs)
    extents: Tensor  # (n, organs, 2, 2)
    landmarks: Tensor  # (n, 21, 2)
    spine: Tensor  # (n, cells, 4): for each row, the first and last column, and the two counts


def make_batch(drawn: dict[str, Tensor], flipped_share: float = FLIPPED_SHARE) -> Batch:
    stored = drawn["image"].flatten(0, 1)[:, None].float()
    count, device = len(stored), stored.device
    scale, start = _framing(drawn)
    steps = torch.arange(SIDE, device=device)
    columns, rows = (start[:, axis, None] + scale[:, axis, None] * steps for axis in range(2))
    unit = (2 * columns[:, None] + 1) / SHAPE[1] - 1, (2 * rows[:, :, None] + 1) / SHAPE[0] - 1
    grid = torch.stack(torch.broadcast_tensors(*unit), dim=-1)
    layers = torch.cat([stored.nan_to_num(), stored.isfinite()], dim=1)
    total, share = functional.grid_sample(layers, grid, align_corners=False).split(1, dim=1)
    imaged = (share > 0.5) & _collimation(count, device)
    plain = total / share.clamp(min=0.5) * imaged

    bits = functional.grid_sample(
        drawn["shadows"].flatten(0, 1)[:, None].float(), grid, "nearest", align_corners=False
    )
    organs = torch.arange(len(ORGANS), device=device, dtype=torch.int16).view(-1, 1, 1)
    masks = functional.avg_pool2d(((bits.to(torch.int16) >> organs & 1) * imaged).float(), CELL)
    seen = torch.stack([imaged[:, 0].any(dim=1), imaged[:, 0].any(dim=2)], dim=1)
    field = torch.stack([torch.where(seen, steps, SIDE).amin(2), torch.where(seen, steps, -1).amax(2)], dim=1)

    def in_cells(pixels: Tensor) -> Tensor:
        return (pixels + 0.5) / CELL - 0.5

    cell_rows = rows.unflatten(1, (-1, CELL)).mean(dim=2).round().long().clamp(0, SHAPE[0] - 1)
    spine = drawn["spine"].flatten(0, 1).gather(1, cell_rows[..., None].expand(-1, -1, 4))
    spine[..., :2] = in_cells((spine[..., :2] - start[:, :1, None]) / scale[:, :1, None])

    flips = torch.rand(count // 2, 2, 2, device=device) < flipped_share
    flips[:, 1, 1] = flips[:, 0, 1]
    flips, layers = flips.flatten(0, 1), torch.cat([plain, imaged], dim=1)
    for axis in range(2):
        layers = torch.where(flips[:, axis].view(-1, 1, 1, 1), layers.flip(3 - axis), layers)
    plain, shown = layers.split(1, dim=1)
    return Batch(
        image=_restyled(plain, shown),
        plain=plain,
        imaged=shown,
        flips=flips,
        spine=spine,
        alone=torch.rand(count, device=device) < ALONE_SHARE,
        field=in_cells(field),
        masks=masks,
        labelled=drawn["labelled"].flatten(0, 1),
        extents=in_cells((drawn["extents"].flatten(0, 1) - start[:, None, None]) / scale[:, None, None]),
        landmarks=in_cells((drawn["landmarks"].flatten(0, 1) - start[:, None]) / scale[:, None]),
    )


def _framing(drawn: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """(n, 2) each: stored pixels per training pixel, and the stored position of the first."""
    image = drawn["image"]
    pairs, device = len(image), image.device
    size = 0.04 * torch.randn(pairs, 1, device=device) + (torch.rand(pairs, 1, device=device) < 0.05) * 0.25
    across = (size + 0.04 * torch.randn(pairs, 2, device=device)).exp()
    along = (size + 0.05 * torch.randn(pairs, 1, device=device)).exp()
    left = (SHAPE[1] - SIDE * across) / 2 + 4 * torch.randn(pairs, 2, device=device)
    last_row = (image[..., SHAPE[1] // 2].isfinite().any(dim=1) * torch.arange(SHAPE[0], device=device)).amax(
        1
    )
    slack = last_row[:, None] + 12 - SIDE * along
    place = torch.rand(pairs, 1, device=device)
    top = slack * torch.where(slack > 0, (1.6 * place - 0.4).clamp(0, 1), place) - 6  # often at one end
    scale = torch.stack([across, along.expand(-1, 2)], dim=-1)
    return scale.flatten(0, 1), torch.stack([left, top.expand(-1, 2)], dim=-1).flatten(0, 1)


def _collimation(count: int, device: torch.device) -> Tensor:
    """(n, 1, SIDE, SIDE): now and then, one end or one side of a view is cut off."""
    limits = torch.rand(4, count, 1, 1, 1, device=device) * (
        torch.rand(4, count, 1, 1, 1, device=device) < 0.04
    )
    share = torch.linspace(0, 1, SIDE, device=device)
    rows = (share[:, None] >= 0.45 * limits[0]) & (share[:, None] <= 1 - 0.55 * limits[1])
    return rows & (share >= 0.3 * limits[2]) & (share <= 1 - 0.3 * limits[3])


def _restyled(image: Tensor, imaged: Tensor) -> Tensor:
    """Vary sharpness, halos, shading, tone and noise, and overlay another patient's fine detail."""
    count, device = len(image), image.device

    def uniform(low: float, high: float, chance: float = 1.0) -> Tensor:
        value, draw = torch.rand(2, count, 1, 1, 1, device=device)
        return (low + (high - low) * value) * (draw < chance)

    def blurred(sigma: Tensor) -> Tensor:
        steps = torch.arange(SIDE, device=device)
        weights = torch.exp(-(((steps[:, None] - steps) / sigma) ** 2) / 2)
        total, share = (weights @ torch.cat([image * imaged, imaged], dim=1) @ weights).split(1, dim=1)
        return total / share.clamp(min=1e-3)

    def field(knots: int) -> Tensor:
        return functional.interpolate(
            torch.randn(count, 1, knots, knots, device=device), SIDE, mode="bilinear"
        )

    detail = (image - blurred(uniform(0.7, 1.6))) * imaged
    halo = (image - blurred(uniform(2, 14))) * imaged
    body = (4 * image).clamp(0, 1)
    image = (
        image
        + (uniform(-1, 2.5, 0.7) + uniform(0, 0.7, 0.4) * field(8)) * detail
        + uniform(-0.3, 1, 0.4) * halo
    )
    image = image + body * (
        uniform(-1.5, 1.5, 0.4) * detail.roll(2, 0).flip(3) + uniform(0, 0.2, 0.3) * halo.roll(3, 0)
    )
    image = image + body * (uniform(0, 0.12, 0.5) * field(4) + uniform(0, 0.04, 0.4) * field(12))
    image = image + uniform(-0.08, 0.08, 0.5) * torch.sin(uniform(3, 9) * image + uniform(0, 6.3))
    image = image + (uniform(0, 0.17, 0.6) ** 2) * (1 + body * field(6)) * torch.randn_like(image)
    return (image * uniform(0.8, 1.2) + uniform(-0.1, 0.12)).clamp(-0.5, 2) * imaged
