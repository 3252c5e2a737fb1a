"""The scout network: one U-Net for both views, cut in two where the views exchange evidence."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from organloc.scout.landmarks import NAMES
from organloc.scout.network.canvas import BAND, ORGANS
from organloc.training import layers

LANDMARKS = max(map(len, NAMES.values()))  # the lateral view uses the first 13 maps
WALLS = 2 * len(ORGANS)  # along each axis
MAPS = [LANDMARKS, WALLS, WALLS, len(ORGANS), 4]  # the last are the spine's
SPINE_SCALES, SPINE_BIASES = (1.0, 4.0, 4.0, 1.0), (0.0, 12.0, 12.0, 0.0)  # the counts run to 24
FINE, MIDDLE, COARSE, DEEPEST = 32, 56, 96, 160  # channels at 6, 12, 24 and 48 mm
NEIGHBOURHOOD = 15  # pixels, over which contrast is levelled


class Logits(NamedTuple):
    """Each position competes with one more class, "outside the image", whose logit is 0."""

    landmarks: Tensor  # (n, LANDMARKS, rows, columns)
    wall_columns: Tensor  # (n, WALLS, columns)
    wall_rows: Tensor  # (n, WALLS, rows)
    masks: Tensor  # (n, organs, rows, columns)
    presence: Tensor  # (n, organs)
    spine: Tensor  # (n, 4, rows, columns), as ``find_vertebrae`` takes them
    flips: Tensor  # (n, 2): across, and along z


Conv = partial(layers.Conv, size=(3, 3))


class Residual(nn.Sequential):
    def __init__(self, first: layers.Conv, second: layers.Conv) -> None:
        super().__init__(first, second)
        nn.init.constant_(second.log_gain, -1.0)  # so that a stack of them starts near the identity

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _block(channels: int, dilation: int = 1) -> Residual:
    return Residual(Conv(channels, channels), Conv(channels, channels, dilation=dilation))


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


def _softened(values: Tensor) -> Tensor:
    """Real scouts hold finer detail than any projection of 3 mm voxels does. The network is spared it."""
    padded = functional.pad(values, (1, 1, 1, 1))
    along = padded[:, :, :-2] + 3 * padded[:, :, 1:-1] + padded[:, :, 2:]
    return (along[..., :-2] + 3 * along[..., 1:-1] + along[..., 2:]) / 25


def _local_sum(values: Tensor) -> Tensor:
    reach = NEIGHBOURHOOD // 2
    along = functional.avg_pool2d(values, (NEIGHBOURHOOD, 1), 1, (reach, 0))
    return functional.avg_pool2d(along, (1, NEIGHBOURHOOD), 1, (0, reach))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(Conv(4, FINE, size=(4, 4), stride=2), Conv(FINE, FINE))
        self.middle = nn.Sequential(Conv(FINE, MIDDLE, stride=2), _block(MIDDLE))
        self.coarse = nn.Sequential(Conv(MIDDLE, COARSE, stride=2), _block(COARSE))
        self.deepest = nn.Sequential(Conv(COARSE, DEEPEST, stride=2), _block(DEEPEST, 2), _block(DEEPEST, 2))
        self.raised = Conv(DEEPEST, COARSE, size=(1, 1))
        self.merged = Conv(COARSE, COARSE)
        self.to_bands = Conv(COARSE, COARSE, size=(1, 1))

    def forward(self, image: Tensor, imaged: Tensor, lateral: Tensor) -> tuple[Tensor, ...]:
        """``image`` and ``imaged`` are (n, 1, rows, columns), 0 in padding; ``lateral`` is (n, 1, 1, 1)."""
        image = _softened(image) / (_softened(imaged) + 1e-3) * imaged
        share = _local_sum(imaged) + 1e-3
        detail = (image - _local_sum(image) / share) * imaged
        levelled = torch.tanh(detail / (2 * _local_sum(detail.abs()) / share + 0.02))
        inputs = torch.cat([2 * image - imaged, 2 * levelled, imaged, imaged * (2 * lateral - 1)], dim=1)
        fine = self.fine(inputs.contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        coarse = self.merged(coarse + _doubled(self.raised(self.deepest(coarse))))
        imaged_bands = functional.max_pool2d(imaged.amax(dim=3, keepdim=True), (BAND, 1))
        return fine, middle, coarse, self.to_bands(coarse).amax(dim=3, keepdim=True) * imaged_bands


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.along_z = nn.Sequential(
            Conv(2 * COARSE, COARSE, size=(3, 1)),
            Residual(
                Conv(COARSE, COARSE, size=(3, 1), dilation=2), Conv(COARSE, COARSE, size=(3, 1), dilation=4)
            ),
        )
        self.coarse = _block(COARSE)
        self.presence = nn.Conv2d(COARSE, len(ORGANS), 1)
        self.flips = nn.Conv2d(COARSE, 4, 1)  # each cell's two opinions, and how much they count
        self.to_middle, self.middle = Conv(COARSE, MIDDLE, size=(1, 1)), _block(MIDDLE)
        self.to_fine, self.fine = Conv(MIDDLE, 48, size=(1, 1)), Conv(FINE, 48, size=(1, 1))
        self.last = Conv(48, 48)
        self.maps = nn.Conv2d(48, -(-sum(MAPS) // 8) * 8, 1)  # GPUs want a multiple of 8
        nn.init.constant_(self.maps.bias[: LANDMARKS + 2 * WALLS], -9.0)  # type: ignore[index]

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor, bands: Tensor, partner: Tensor) -> Logits:
        """``partner`` is the other view's ``bands`` at the same heights, and 0 where it shows nothing."""
        coarse = self.coarse(coarse + self.along_z(torch.cat([bands, partner], dim=1)).to(coarse.dtype))
        middle = self.middle(middle + _doubled(self.to_middle(coarse)))
        maps = self.maps(self.last(self.fine(fine) + _doubled(self.to_fine(middle)))).float()
        landmarks, sides, ends, masks, spine = maps[:, : sum(MAPS)].split(MAPS, dim=1)
        presence = self.presence(coarse).float().amax(dim=(2, 3))
        opinions, attention = self.flips(coarse).float().flatten(2).split(2, dim=1)
        flips = (opinions * attention.softmax(dim=2)).sum(dim=2)
        scales, biases = (maps.new_tensor(each).view(4, 1, 1) for each in (SPINE_SCALES, SPINE_BIASES))
        spine = spine * scales + biases
        return Logits(landmarks, sides.amax(dim=2), ends.amax(dim=3), masks, presence, spine, flips)


class ScoutNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()

    def forward(self, image: Tensor, imaged: Tensor, alone: Tensor) -> Logits:
        """Images alternate between AP and lateral. Those marked ``alone`` get no help from their partner."""
        lateral = (torch.arange(len(image), device=image.device) % 2).view(-1, 1, 1, 1)
        *features, bands = self.encoder(image, imaged, lateral)
        partner = bands.unflatten(0, (-1, 2)).flip(1).flatten(0, 1) * ~alone.view(-1, 1, 1, 1)
        return self.decoder(*features, bands, partner)


def distribution(logits: Tensor) -> Tensor:
    """Softmax over the last axis and the class "outside", which is left off."""
    return functional.pad(logits, (0, 1)).softmax(dim=-1)[..., :-1]


class DeployedDecoder(nn.Module):
    """The decoder with the outputs of ``scout.network.decoding.Maps``."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, *features: Tensor) -> tuple[Tensor, ...]:
        logits = self.decoder(*features)
        heat = distribution(logits.landmarks.flatten(2)).view_as(logits.landmarks)
        walls = distribution(logits.wall_columns), distribution(logits.wall_rows)
        return (
            heat.sum(dim=2),
            heat.sum(dim=3),
            *walls,
            logits.masks,
            logits.presence.sigmoid(),
            logits.spine,
            logits.flips,
        )
