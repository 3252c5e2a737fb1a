"""The convolution that all the networks are built from."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """A convolution in as many dimensions as ``size`` has, and a ReLU.

    The kernel is a matrix with rows of unit length, as the optimiser keeps it, times a gain for each row.
    That does the work of batch normalisation, at no cost and with batches of one.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: Sequence[int] = (3, 3, 3),
        *,
        stride: int = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self.size, self.stride, self.dilation = tuple(size), stride, dilation
        self.padding = [(side - 1) // 2 * dilation for side in size]
        self.matrix = nn.Parameter(functional.normalize(torch.randn(outputs, inputs * math.prod(size))))
        self.log_gain = nn.Parameter(torch.full((outputs,), 0.2))
        self.bias = nn.Parameter(torch.zeros(outputs))

    @property
    def kernel(self) -> Tensor:
        """(outputs, inputs, *size), with the inputs last in memory."""
        weights = self.matrix * self.log_gain.exp()[:, None]
        return weights.view(len(weights), *self.size, -1).movedim(len(self.size) + 1, 1)

    @torch.no_grad()
    def assign(self, kernel: Tensor, bias: Tensor) -> None:
        """Take the first outputs and inputs from ``kernel``. Those outputs ignore any further inputs."""
        weights = self.kernel.clone()
        weights[: len(kernel)] = 0
        weights[: len(kernel), : kernel.shape[1]] = kernel
        rows = weights.movedim(1, -1).flatten(1)
        self.matrix.copy_(functional.normalize(rows))
        self.log_gain.copy_(rows.norm(dim=1).clamp(min=1e-6).log())
        self.bias[: len(bias)] = bias

    def frozen(self) -> nn.Module:
        """The same as torch's own layers, whose kernel an exported graph holds as it is."""
        kind: Any = nn.Conv3d if len(self.size) == 3 else nn.Conv2d
        outputs, inputs = self.kernel.shape[:2]
        layer = kind(inputs, outputs, self.size, self.stride, self.padding, self.dilation)
        layer.load_state_dict({"weight": self.kernel, "bias": self.bias})
        return nn.Sequential(layer, nn.ReLU())

    def forward(self, features: Tensor) -> Tensor:
        if max(self.size) == 1:  # torch's own pointwise convolution is slow on a CPU
            mixed = functional.linear(features.movedim(1, -1), self.kernel.flatten(1), self.bias)
            return mixed.relu().movedim(-1, 1)
        convolve = functional.conv3d if len(self.size) == 3 else functional.conv2d
        return convolve(features, self.kernel, self.bias, self.stride, self.padding, self.dilation).relu_()
