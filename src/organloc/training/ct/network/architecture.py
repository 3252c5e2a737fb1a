"""The networks. They work at half the input's resolution, which is what makes them quick on a CPU."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from organloc.ct.network.views import OUTSIDE, SUBVOXELS
from organloc.training.layers import Conv

SOFT_WINDOW = (-160.0, 240.0)
WINDOW_UNITS = (100.0, 1000.0)  # HU
WIDTHS = (24, 48, 80, 128)
FEATURES = 48  # of each cell, from which every structure's logits are read off
POINTWISE = (1, 1, 1)


def windowed(hu: Tensor) -> Tensor:
    """Two channels: soft tissue, and all below it. Both are 0 outside the scan, like the padding."""
    low, high = SOFT_WINDOW
    channels = (
        (hu.clamp(low, high) - low) / WINDOW_UNITS[0],
        (hu.clamp(OUTSIDE, low) - OUTSIDE) / WINDOW_UNITS[1],
    )
    return torch.stack(channels, dim=-1).permute(0, 4, 1, 2, 3)


class Up(Conv):
    """Doubles the resolution: each of a cell's eight children is its own linear map of it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, SUBVOXELS * outputs, POINTWISE)
        self.bias.requires_grad_(False)
        nn.init.constant_(self.log_gain, -0.7)

    def forward(self, features: Tensor) -> Tensor:
        kernel = self.kernel.reshape(2, 2, 2, -1, features.shape[1]).permute(4, 3, 0, 1, 2)
        return functional.conv_transpose3d(features, kernel, stride=2)


class UNet(nn.Module):
    """Four levels. Callers apply ``heads`` to its features, and only where a structure may be."""

    def __init__(self, structures: int, context: int) -> None:
        super().__init__()
        steps = list(pairwise(WIDTHS))
        self.stem = Conv(2, WIDTHS[0], (4, 4, 4), stride=2)
        self.down = nn.ModuleList(Conv(fine, coarse, stride=2) for fine, coarse in steps)
        self.encode = nn.ModuleList(Conv(coarse, coarse) for _, coarse in steps)
        self.bottom = Conv(WIDTHS[-1], WIDTHS[-1])
        self.up = nn.ModuleList(Up(coarse, fine) for fine, coarse in steps)
        self.decode = nn.ModuleList(Conv(fine, fine) for fine, _ in steps)
        self.mix = Conv(2 * WIDTHS[0], FEATURES, POINTWISE)
        self.reflect = Conv(WIDTHS[1], FEATURES, POINTWISE)
        self.context = nn.Conv3d(FEATURES, context, 1)
        self.heads = nn.Parameter(torch.zeros(structures, FEATURES, SUBVOXELS))
        self.biases = nn.Parameter(torch.full((structures,), -6.0))
        self.votes = nn.Parameter(torch.zeros(FEATURES, SUBVOXELS * 3))  # to the centre of a vertebra's body

    def forward(
        self, hu: Tensor, watch: Callable[[str, Tensor], None] | None = None
    ) -> tuple[Tensor, Tensor]:
        """HU (batch, x, y, z) to features at half its resolution and context at a quarter, channels last.

        ``watch`` is shown every tensor on the way, by name.
        """

        def shown(name: str, values: Tensor) -> Tensor:
            if watch:
                watch(name, values)
            return values

        def layer(name: str, values: Tensor) -> Tensor:
            return shown(name, self.get_submodule(name)(values))

        skips = [layer("stem", windowed(hu))]
        for level in range(len(self.down)):
            features = layer(f"down.{level}", skips[-1])
            skips.append(shown(f"skip.{level}", features + layer(f"encode.{level}", features)))
        deepest = skips.pop()
        levels = [shown("deepest", deepest + layer("bottom", deepest))]
        for level, skip in reversed(list(enumerate(skips))):
            _, _, x, y, z = skip.shape
            merged = shown(f"merged.{level}", skip + layer(f"up.{level}", levels[0])[:, :, :x, :y, :z])
            levels.insert(0, layer(f"decode.{level}", merged))
        features = layer("mix", torch.cat([levels[0], merged], dim=1))
        reflected = layer("reflect", levels[1])
        with torch.autocast(hu.device.type, enabled=False):  # heights need all their digits
            return features.float().movedim(1, -1), self.context(reflected.float()).movedim(1, -1)


class PoseNetwork(nn.Module):
    """A cube of HU to 18 numbers: see ``ct.pose``."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Conv(2, 16, (4, 4, 4), stride=2),
            Conv(16, 32, stride=2),
            Conv(32, 32),
            Conv(32, 64, stride=2),
            Conv(64, 64),
            Conv(64, 128, stride=2),
        )
        self.gather = nn.Sequential(Conv(128 * 8, 128, POINTWISE), Conv(128, 128, POINTWISE))
        self.head = nn.Conv3d(128, 18, 1)

    def forward(self, hu: Tensor) -> Tensor:
        features = self.body(windowed(hu) - 1).movedim(1, 4).flatten(1)[..., None, None, None]
        return self.head(self.gather(features)).flatten(1)
