"""From line integrals to what a scanner stores: physics, things in the beam, and the vendor's processing."""

from typing import Literal

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

Style = Literal["training", "unseen"]
WATER = 0.019  # attenuation per mm


def add_clutter(water: np.ndarray, pixel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add wires, tubes, clips and implants to an image in mm of water. ``pixel`` is (across, z) in mm."""
    size = np.array(water.shape[::-1])
    layer = Image.new("F", tuple(size * 2))
    draw = ImageDraw.Draw(layer)
    for _ in range(rng.poisson(2.0)):
        start = size * pixel * rng.uniform((0.15, 0), (0.85, 1))
        if rng.random() < 0.6:
            heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.06, rng.integers(5, 50)).cumsum().cumsum()
            path = start + 8 * np.column_stack([np.cos(heading), np.sin(heading)]).cumsum(axis=0)
            draw.line((2 * path / pixel).ravel().tolist(), rng.uniform(8, 70), int(rng.integers(1, 4)))
        else:
            corners = np.concatenate([start, start + rng.uniform(4, rng.choice([14, 55]), 2)])
            shape = draw.ellipse if rng.random() < 0.6 else draw.rectangle
            shape((2 * corners / np.tile(pixel, 2)).tolist(), rng.uniform(20, 160))
    # Straps and pillows make bands across the image. They also hide any seam between two scans.
    z = np.arange(len(water))[:, None] * pixel[1]
    for _ in range(rng.poisson(1.5)):
        band = np.exp(-(((z - rng.uniform(0, z.max())) / _log_uniform(rng, 3, 25)) ** 2))
        water = water * (1 + rng.normal(0, 0.05) * band)
    return water + np.asarray(layer.reduce(2))


def noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """An image of nothing: grain of any size, at times with stripes."""
    pixel, image = np.ones(2), np.zeros(shape, np.float32)
    for _ in range(rng.integers(1, 4)):
        grain = _blur(
            rng.standard_normal(shape, np.float32),
            _log_uniform(rng, 0.1, 40),
            pixel * rng.choice([1, 1, 1, 8], 2),
        )
        image += rng.uniform(0.2, 1) * grain / grain.std()
    return image


def detect(water: np.ndarray, pixel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What the detector measures of ``water``: scatter, beam hardening, quantum noise and uneven gain."""
    passed = np.exp(-WATER * water)
    scatter = _log_uniform(rng, 1e-5, 3e-3) * _blur(passed, 50, pixel) + 1e-6
    photons = _log_uniform(rng, 6e4, 2e7) * pixel.prod()
    passed = passed + scatter
    passed += np.sqrt(passed / photons) * rng.standard_normal(water.shape, np.float32)
    measured = -np.log(np.maximum(passed, 0.5 / photons)) / WATER
    measured = measured / (1 + rng.uniform(0, 4e-4) * measured)
    for shape in ((len(water), 1), (1, water.shape[1])):
        measured += rng.normal(0, _log_uniform(rng, 0.05, 1.5), shape)
    return measured.astype(np.float32)


def process(measured: np.ndarray, pixel: np.ndarray, style: Style, rng: np.random.Generator) -> np.ndarray:
    """A vendor's processing, on a scale of its own choosing."""
    image = _PROCESSING[style](measured / max(np.percentile(measured, 99), 50), pixel, rng)
    span = _log_uniform(rng, 150, 3500)
    return np.round(span * (image - rng.uniform(0.2, 0.7))).astype(np.float32)


def _unsharp_masking(image: np.ndarray, pixel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From no enhancement (Philips), by way of GE's, to far stronger halos and flattening than Siemens's."""
    strength = rng.choice([0.1, 0.4, 1.0, 1.8], p=[0.25, 0.25, 0.35, 0.15]) * rng.random() ** 0.5
    image = np.sign(image) * np.abs(image) ** _log_uniform(rng, 0.6, 1.4)
    enhanced = image.copy()
    for low, high, gain in ((1.5, 4, 5.0), (4, 12, 3.0), (12, 50, 1.2)):
        enhanced += strength * rng.uniform(0, gain) * (image - _blur(image, rng.uniform(low, high), pixel))
    if rng.random() < 0.2:
        enhanced = np.minimum(enhanced, np.percentile(enhanced, rng.uniform(88, 100)))
    if rng.random() < 0.3:
        enhanced = np.maximum(enhanced, rng.uniform(-0.1, 0.1))
    return enhanced


def _multiscale_equalisation(image: np.ndarray, pixel: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Never trained on. As in digital radiography: faint detail raised at every scale, then a film curve."""
    power, detail = rng.uniform(0.55, 0.8), np.zeros_like(image)
    for scale in (2, 4, 8, 16, 32):
        coarser = _blur(image, scale, pixel)
        band = image - coarser
        detail += 0.1 * band / 0.1**power / (np.abs(band) + 0.002) ** (1 - power)
        image = coarser
    exposure = rng.uniform(0.4, 0.8) * (image - 0.55) + detail
    return np.round(127 * np.tanh(rng.uniform(1.5, 3) * exposure)) / 255 + 0.5


_PROCESSING = {"training": _unsharp_masking, "unseen": _multiscale_equalisation}


def _blur(image: np.ndarray, sigma: float, pixel: np.ndarray) -> np.ndarray:
    sigmas = sigma / pixel[::-1]
    if sigmas.max() < 3:
        return ndimage.gaussian_filter(image, sigmas, mode="nearest")
    for _ in range(2):  # two box filters are close to a Gaussian, at a fixed cost
        image = ndimage.uniform_filter(image, (sigmas * 1.2).astype(int) * 2 + 1, mode="nearest")
    return image


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
