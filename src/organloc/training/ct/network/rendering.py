"""Turning a placement into warped images and their labels, on the training device."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from organloc.ct.network.views import OUTSIDE
from organloc.reading.intensities import AIR
from organloc.training.ct.network import appearance
from organloc.training.ct.network.appearance import per_sample, smooth_field
from organloc.training.ct.network.placement import Placement
from organloc.training.ct.network.pool import ScanPool, unpacked

# Labels are taught this far past a pretended edge, so that a wall near it is placed without bias.
EXTRAPOLATION = 10.0


@dataclass(frozen=True, eq=False)
class Batch:
    """Every tensor is (batch, x, y, z)."""

    hu: Tensor
    labels: Tensor  # of the nearest voxel
    share: Tensor  # of each voxel that the wanted organ fills
    known: Tensor  # where the labels can be taught
    position: list[Tensor]  # x, y and z in the source scan


def render(pool: ScanPool, place: Placement, organ: np.ndarray | None, rng: np.random.Generator) -> Batch:
    """Sample the views of ``place``. ``organ`` (batch,) says whose ``share`` is wanted, in local views."""
    view = [
        per_sample(pool, place.size[:, axis]) * _unit_axis(place.shape, axis, pool.device)
        for axis in range(3)
    ]
    position = [_source_position(pool, place, view, axis) for axis in range(3)]
    in_source = _within(position, pool, np.stack([0 * place.centre, pool.extents[place.scan]], axis=1))

    wanted = (
        np.full(len(place.scan), -1) if organ is None else np.where(organ == place.removed, -1, organ + 1)
    )
    hu, share, labels, painted = _interpolate(pool, place, position, wanted, rng)
    hu = torch.lerp(hu, appearance.filling(pool, place, rng), painted)
    labels = labels * (labels != per_sample(pool, place.removed + 1))

    in_circle = view[0] ** 2 + view[1] ** 2 < per_sample(pool, place.field_radius**2)
    scanned, padded = in_source & _within(view, pool, place.scanned), per_sample(pool, place.padded)
    hu = torch.where(scanned | ~padded, hu, AIR)
    if organ is None:
        hu = appearance.with_surroundings(hu, labels, view, pool, rng)
    else:
        hu = appearance.with_lesions(hu, share * scanned, pool, place, rng)
    hu = appearance.vary_scanner(torch.where(in_circle, hu, AIR), pool, place, rng)
    hu = torch.where(scanned | padded, hu, OUTSIDE)
    taught = place.scanned + np.array([[-EXTRAPOLATION], [EXTRAPOLATION]])
    return Batch(hu, labels, share, in_source & in_circle & _within(view, pool, taught), position)


def _unit_axis(shape: tuple[int, ...], axis: int, device: torch.device) -> Tensor:
    centres = (torch.arange(shape[axis], device=device) + 0.5) / shape[axis] - 0.5
    return centres.view([-1 if other == axis else 1 for other in range(3)])


def _source_position(pool: ScanPool, place: Placement, view: list[Tensor], axis: int) -> Tensor:
    position = per_sample(pool, place.centre[:, axis])
    for other in range(3):
        position = position + per_sample(pool, place.linear[:, axis, other]) * view[other]
    coarse, fine = (smooth_field(len(place.scan), place.shape, knots, pool.device) for knots in (5, 9))
    return position.addcmul_(coarse.add_(fine, alpha=0.25), per_sample(pool, place.warp))


def _within(position: list[Tensor], pool: ScanPool, walls: np.ndarray) -> Tensor:
    x, y, z = (
        (along >= per_sample(pool, walls[:, 0, axis])) & (along <= per_sample(pool, walls[:, 1, axis]))
        for axis, along in enumerate(position)
    )
    return x & y & z


def _interpolate(
    pool: ScanPool, place: Placement, position: list[Tensor], wanted: np.ndarray, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Trilinear HU, share of label ``wanted`` and share painted out, and the nearest label."""
    shapes = pool.shapes[place.scan]
    strides = np.stack([shapes[:, 1] * shapes[:, 2], shapes[:, 2], np.ones(len(shapes), int)], axis=1)
    strides = (strides * (shapes > 1)).astype(np.int32)
    first = nearest = per_sample(pool, pool.starts[place.scan].astype(np.int32))
    fractions = []
    for axis in range(3):
        index = (position[axis] / per_sample(pool, pool.spacings[place.scan, axis]) - 0.5).clamp_(min=0)
        index = index.clamp_(max=per_sample(pool, np.maximum(shapes[:, axis] - 1.001, 0)))
        stride = per_sample(pool, strides[:, axis])
        first, nearest = first + index.int() * stride, nearest + (index + 0.5).int() * stride
        fraction = index.frac_()
        fractions.append((1 - fraction, fraction))

    shifts = appearance.organ_shifts(pool, place, rng)
    rows = per_sample(pool, np.arange(len(shapes), dtype=np.int32) * shifts.shape[1])
    wanted_label = per_sample(pool, wanted.astype(np.int32))
    removed_label = per_sample(pool, np.where(place.removed < 0, -1, place.removed + 1).astype(np.int32))
    hu, share, painted = (torch.zeros_like(position[0]) for _ in range(3))
    for x, y, z in itertools.product((0, 1), repeat=3):
        corner = first + per_sample(pool, (strides @ (x, y, z)).astype(np.int32))
        value, label, halo = unpacked(_gather(pool.voxels, corner))
        weight = fractions[0][x] * fractions[1][y] * fractions[2][z]
        shift = _gather(shifts, rows + label) * (value > appearance.ENHANCING)
        hu.addcmul_(weight, shift.add_(value))
        share.addcmul_(weight, label == wanted_label)
        painted.addcmul_(weight, halo == removed_label)
    return hu, share, unpacked(_gather(pool.voxels, nearest))[1], painted


def _gather(table: Tensor, indices: Tensor) -> Tensor:
    return table.view(-1).index_select(0, indices.reshape(-1)).view(indices.shape)
