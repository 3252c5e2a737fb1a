"""What each network learns from in one step: views are placed, rendered, and the answers scored."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from organloc.ct.network.views import TRUNK, USUAL_EXTENT, VERTEBRAE
from organloc.threads import thread_map
from organloc.training.ct.network.architecture import PoseNetwork, UNet
from organloc.training.ct.network.losses import ASYMMETRIC, body_loss, spine_loss, structure_loss
from organloc.training.ct.network.placement import Placer, View
from organloc.training.ct.network.pool import UNKNOWN
from organloc.training.ct.network.rendering import Sample, render
from organloc.training.optimising import half_precision

BODY_WEIGHT, SPINE_WEIGHT = 3.0, 1.5
FILLED_SHARE = 0.2  # of its box, by a typical structure
AXIS_ORDERS = list(itertools.permutations(range(3)))


def unet_losses(
    network: UNet,
    views: Sequence[View],
    outputs: Sequence[str],
    weights: np.ndarray,
    typical_sizes: np.ndarray,
    rng: np.random.Generator,
    *,
    is_global: bool,
) -> Iterator[Tensor]:
    """``views`` are of one shape."""
    samples, loss = _rendered(views, outputs, rng), network.biases.new_zeros(())
    with half_precision(loss.device):
        answers = network(loss.new_tensor(np.array([sample.hu for sample in samples])))
    for sample, features, context in zip(samples, *answers, strict=True):
        voxel = (sample.view.size / sample.view.shape).prod()
        typical_voxels = np.minimum(FILLED_SHARE * typical_sizes.prod(axis=1) / voxel, 0.03 * sample.hu.size)
        if not sample.view.misplaced:
            loss = loss + structure_loss(network, features, sample, weights, typical_voxels)
        if is_global:
            loss = loss + BODY_WEIGHT * body_loss(context, sample)
        elif VERTEBRAE in outputs:
            loss = loss + SPINE_WEIGHT * spine_loss(network, features, context, sample)
    if loss.requires_grad:  # views may hold nothing to learn from
        yield loss / len(samples)


def pose_losses(
    network: PoseNetwork, placer: Placer, count: int, rng: np.random.Generator
) -> Iterator[Tensor]:
    samples = _rendered([placer.pose_view(rng) for _ in range(count)], placer.outputs, rng)
    cubes, axes, extents, kinds = (
        np.array(column) for column in zip(*(_posed(s, rng) for s in 2 * samples), strict=True)
    )
    like = network.head.weight
    directions, sizes, doubts, logits = network(like.new_tensor(cubes)).split([9, 3, 3, 3], dim=1)
    error = (sizes - like.new_tensor(np.log(extents / USUAL_EXTENT))).abs()
    size_loss = (2 * error + 0.1 * (error.detach() * (-doubts).exp() + doubts)).mean(dim=1)
    labels = torch.from_numpy(kinds).to(like.device)
    direction_loss = ((directions - like.new_tensor(axes).flatten(1)) ** 2).sum(dim=1)
    kind_loss = functional.cross_entropy(logits, labels, ignore_index=UNKNOWN, reduction="none")
    yield (direction_loss + 2 * size_loss * (labels == TRUNK) + 0.5 * kind_loss).mean()


def _posed(sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The cube with its axes reordered; the patient's axes in it, as rows; its true size; and its kind."""
    view, scan = sample.view, sample.view.scan
    slices = np.unique(
        (sample.position[2, 16, 16] / scan.spacing[2]).astype(int).clip(0, len(scan.kinds) - 1)
    )
    kind = TRUNK if (scan.kinds[slices] == TRUNK).mean() > 0.3 else int(scan.kinds[slices].max())
    asymmetric = ((scan.heights[slices] > ASYMMETRIC[0]) & (scan.heights[slices] < ASYMMETRIC[1])).sum() > 3
    left, _, right = np.linalg.svd(view.linear)
    axes = (left @ right) * np.array([[asymmetric], [True], [True]]) * (kind == TRUNK)
    order = AXIS_ORDERS[rng.choice(6, p=[0.55, 0.06, 0.2, 0.06, 0.06, 0.07])]
    signs = np.where(rng.random(3) < (0.4, 0.4, 0.3), -1, 1) if rng.random() < 0.85 else np.ones(3, int)
    cube = np.flip(sample.hu.transpose(order), tuple(np.flatnonzero(signs < 0)))
    extents = view.size * np.linalg.norm(view.linear, axis=0)
    return cube, axes[:, order] * signs, extents[list(order)], kind


def _rendered(views: Sequence[View], outputs: Sequence[str], rng: np.random.Generator) -> list[Sample]:
    return thread_map(
        lambda job: render(job[0], outputs, job[1]), zip(views, rng.spawn(len(views)), strict=True)
    )
