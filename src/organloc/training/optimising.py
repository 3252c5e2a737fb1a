"""The training loop of the networks: Muon for the kernels, Adam for the rest."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

MOMENTUM = 0.95
WARM_UP_STEPS = 150  # also after resuming, since checkpoints hold no momentum
UNTRAINED_HASTE = 20.0
DECAY_SHARE = 0.7  # of the steps, over which the rate falls to nothing
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024


def optimise(
    network: nn.Module,
    next_losses: Callable[[], Iterable[Tensor]],
    schedule: Iterable[float],
    *,
    rate: float,
    warm_up: int = WARM_UP_STEPS,
    untrained: Sequence[nn.Parameter] = (),
) -> None:
    """Take one step for each entry of ``schedule``, which is the share of the training that is done.

    A step follows the sum of its ``next_losses``. ``rate`` is the angle that it turns each row of a kernel
    by. ``untrained`` are new parts of a network that is being tuned, which have further to go.
    """
    learnt = {name: value for name, value in network.named_parameters() if value.requires_grad}
    momenta = {value: torch.zeros_like(value) for name, value in learnt.items() if name.endswith("matrix")}
    others = [value for value in learnt.values() if value not in {*momenta, *untrained}]
    adam = torch.optim.Adam([{"params": others}, {"params": list(untrained)}], betas=(0.9, 0.99))
    for taken, done in enumerate(schedule, 1):
        network.zero_grad()
        for loss in next_losses():
            loss.backward()
        if not nn.utils.clip_grad_norm_(learnt.values(), 1.0).isfinite():
            continue
        now = rate * min(taken / warm_up, 1, (1 - done) / DECAY_SHARE + 0.005)
        adam.param_groups[0]["lr"], adam.param_groups[1]["lr"] = now, now * UNTRAINED_HASTE
        adam.step()
        _muon_step(momenta, now)


def half_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it, which about halves a step. Elsewhere it is far slower."""
    is_quick = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_quick)


@torch.no_grad()
def _muon_step(momenta: dict[nn.Parameter, Tensor], angle: float) -> None:
    """Momentum, made orthogonal. torch's own works in bfloat16, which takes most CPUs seconds a step."""
    for matrix, momentum in momenta.items():
        if matrix.grad is not None:
            update = _orthogonal(matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM))
            matrix.copy_(functional.normalize(matrix.sub(update, alpha=angle)))


def _orthogonal(matrix: Tensor) -> Tensor:
    """With rows of about unit length. The iteration runs on the small Gram matrix, in two passes."""
    rows, columns = matrix.shape
    if rows > columns:
        return _orthogonal(matrix.T).T * (rows / columns) ** 0.5
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    linear, cubic, quintic = NEWTON_SCHULZ
    identity = torch.eye(rows, device=matrix.device)
    for iterations in (3, 2):  # all five at once would lose the weak directions to rounding
        gram, product = matrix @ matrix.T, identity
        for _ in range(iterations):
            factor = gram.addmm(gram, gram, beta=cubic, alpha=quintic).add_(identity, alpha=linear)
            gram, product = factor @ gram @ factor, factor @ product
        matrix = product @ matrix
    return matrix
