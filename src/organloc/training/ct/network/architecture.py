"""The networks. They work at half the input's resolution, which is what makes them quick on a CPU."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from organloc.ct.network.views import OUTSIDE

SOFT_WINDOW = (-160.0, 240.0)
SUBVOXELS = 8  # a cell of the finest level holds 2 x 2 x 2 input voxels


class Conv(nn.Module):
    """Convolution, normalisation and ReLU. The kernel is kept as a matrix, as Muon needs it."""

    def __init__(self, inputs: int, outputs: int, *, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.matrix = nn.Parameter(torch.randn(outputs, inputs * size**3) / (inputs * size**3) ** 0.5)
        self.norm = nn.BatchNorm3d(outputs, momentum=0.02)

    def forward(self, features: Tensor) -> Tensor:
        kernel = self.matrix.view(len(self.matrix), *[self.size] * 3, -1)
        if torch.onnx.is_in_onnx_export():
            return self._by_planes(features[0].transpose(0, 1), kernel).transpose(0, 1)[None]
        kernel = kernel.permute(0, 4, 1, 2, 3)
        return self.norm(functional.conv3d(features, kernel, stride=self.stride, padding=1)).relu_()

    def _by_planes(self, planes: Tensor, kernel: Tensor) -> Tensor:
        """The same for (x, channels, y, z), as a 2D convolution, which onnxruntime does much faster."""
        edge = torch.zeros_like(planes[:1])
        padded = torch.cat([edge, planes, edge])
        shifted = [padded[first : first + 1 - self.size or None : self.stride] for first in range(self.size)]
        kernel = kernel.permute(0, 1, 4, 2, 3).reshape(len(self.matrix), -1, self.size, self.size)
        planes = functional.conv2d(torch.cat(shifted, dim=1), kernel, stride=self.stride, padding=1)
        norm = self.norm
        return functional.batch_norm(
            planes, norm.running_mean, norm.running_var, norm.weight, norm.bias
        ).relu()


def windowed(hu: Tensor) -> Tensor:
    """Two channels: soft tissue, and all below it. Both are 0 outside the scan, like the padding."""
    low, high = SOFT_WINDOW
    channels = ((hu.clamp(low, high) - low) / 100, (hu.clamp(OUTSIDE, low) - OUTSIDE) / 1000)
    return torch.stack(channels, dim=-1).permute(0, 4, 1, 2, 3)


def _unfold_subvoxels(cells: Tensor) -> Tensor:
    """(batch, x, y, z, channels * 8) to (batch, channels, 2x, 2y, 2z)."""
    batch, x, y, z, _ = cells.shape
    split = cells.reshape(batch, x, y, z, -1, 2, 2, 2).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return split.reshape(batch, -1, 2 * x, 2 * y, 2 * z)


class UNet(nn.Module):
    """Four levels. ``conditions`` learnt offsets tell it which organ to look for."""

    def __init__(self, widths: tuple[int, ...], outputs: int, *, conditions: int = 1) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.stem = Conv(2, widths[0], size=4, stride=2)
        self.down = nn.ModuleList(Conv(fine, coarse, stride=2) for fine, coarse in steps)
        self.encode = nn.ModuleList(Conv(coarse, coarse) for _, coarse in steps)
        self.offsets = nn.ParameterList(torch.zeros(conditions, coarse, 1, 1, 1) for _, coarse in steps)
        self.bottom = Conv(widths[-1], widths[-1])
        self.up = nn.ModuleList(nn.ConvTranspose3d(coarse, fine, 2, 2, bias=False) for fine, coarse in steps)
        self.decode = nn.ModuleList(
            Conv(fine, outputs if level == 0 else fine) for level, (fine, _) in enumerate(steps)
        )

    def forward(self, hu: Tensor, condition: Tensor) -> list[Tensor]:
        """The decoder's features, finest first."""
        skips = [self.stem(windowed(hu))]
        for down, encode, offsets in zip(self.down, self.encode, self.offsets, strict=True):
            features = down(skips[-1])
            skips.append(features + encode(features + offsets[condition].to(features.dtype)))
        deepest = skips.pop()
        levels = [deepest + self.bottom(deepest)]
        for level, skip in reversed(list(enumerate(skips))):
            _, _, x, y, z = skip.shape
            levels.insert(0, self.decode[level](skip + self.up[level](levels[0])[:, :, :x, :y, :z]))
        return levels


class GlobalNetwork(nn.Module):
    """HU (batch, x, y, z) to the logits of every organ (batch, organs, x, y, z)."""

    def __init__(self, organs: int) -> None:
        super().__init__()
        self.body = UNet((24, 48, 64, 96), 32)
        self.head = nn.Linear(32, organs * SUBVOXELS)
        nn.init.constant_(self.head.bias, -5.0)

    def forward(self, hu: Tensor) -> Tensor:
        features = self.body(hu, torch.zeros(1, dtype=torch.long, device=hu.device))[0]
        return _unfold_subvoxels(self.head(features.permute(0, 2, 3, 4, 1)))


class LocalNetwork(nn.Module):
    """A crop of HU (batch, x, y, z) and an organ's index to that organ's logits, of the same shape."""

    def __init__(self, organs: int) -> None:
        super().__init__()
        self.body = UNet((24, 48, 80, 128), 16, conditions=organs)
        self.heads = nn.Parameter(torch.randn(organs, 16, SUBVOXELS) * 0.1)
        self.biases = nn.Parameter(torch.full((organs, 1, 1), -2.0))
        self.neighbours = nn.Conv3d(48, organs, 1)

    def forward(self, hu: Tensor, organ: Tensor) -> Tensor:
        return self.with_neighbours(hu, organ)[0]

    def with_neighbours(self, hu: Tensor, organ: Tensor) -> tuple[Tensor, Tensor]:
        """Also every organ's logits at a quarter of the resolution, which only training uses."""
        fine, coarse, *_ = self.body(hu, organ)
        batch, channels, x, y, z = fine.shape
        cells = fine.permute(0, 2, 3, 4, 1).reshape(batch, -1, channels) @ self.heads[organ]
        logits = _unfold_subvoxels((cells + self.biases[organ]).reshape(batch, x, y, z, SUBVOXELS))
        return logits[:, 0], self.neighbours(coarse)


class OrientationNetwork(nn.Module):
    """HU (batch, x, y, z) to the logits (batch, 3) that the anatomy is mirrored along x, y and z."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Conv(2, 16, size=4, stride=2),
            Conv(16, 32, stride=2),
            Conv(32, 32),
            Conv(32, 48, stride=2),
            Conv(48, 48),
        )
        self.head = nn.Conv3d(48, 6, 1)

    def forward(self, hu: Tensor) -> Tensor:
        # Each place votes, and says how much its vote should count.
        votes, attention = self.head(self.body(windowed(hu))).flatten(2).float().chunk(2, dim=1)
        return (votes * attention.softmax(dim=2)).sum(dim=2)
