"""The training loop of the networks: Muon for the kernels, AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

WEIGHT_DECAY, MOMENTUM = 0.05, 0.95
WARM_UP = 0.02
FROZEN_STATISTICS = 0.75  # from here on, steps use the averaged normalisation that inference will
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024


def optimise(
    network: nn.Module, next_loss: Callable[[], Tensor], schedule: Iterable[float], *, rate: float
) -> None:
    """Take one step for each entry of ``schedule``, which is the share of the training that is done."""
    muon = Muon(value for name, value in network.named_parameters() if name.endswith("matrix"))
    others = [value for name, value in network.named_parameters() if not name.endswith("matrix")]
    adam = torch.optim.AdamW(others, weight_decay=0.01, betas=(0.9, 0.99), fused=True)
    network.train()
    for done in schedule:
        if network.training and done > FROZEN_STATISTICS:
            network.eval()
        network.zero_grad()
        next_loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        adam.param_groups[0]["lr"] = now = rate * min(0.05 + done / WARM_UP, 1, 1.4 * (1 - done) + 0.005)
        adam.step()
        muon.step(now)
    network.eval()


class Muon:
    """Momentum, made orthogonal. torch's own works in bfloat16, which takes most CPUs seconds a step."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self._groups = [(group, torch.zeros_like(torch.stack(group))) for group in by_shape.values()]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for group, momentum in self._groups:
            gradient = torch.stack(
                [torch.zeros_like(each) if each.grad is None else each.grad for each in group]
            )
            updates = _orthogonal(gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
            size = 0.2 * max(updates.shape[1:]) ** 0.5  # makes a step as large as AdamW's
            for matrix, update in zip(group, updates, strict=True):
                matrix.mul_(1 - rate * WEIGHT_DECAY).sub_(update, alpha=rate * size)


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    matrices = matrices.bfloat16() if matrices.is_cuda else matrices
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(
            gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear
        )
    return matrices
