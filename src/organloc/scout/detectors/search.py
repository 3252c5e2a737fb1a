"""Searching a view for its landmarks: everywhere with wide windows, then nearby with narrow ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from organloc.scout.appearance import Appearance
from organloc.scout.detectors.cascade import Cascade
from organloc.scout.detectors.haar import IntegralImages
from organloc.threads import thread_map

COARSE = 2  # fine pixels to a coarse one
MOST_CANDIDATES = 4  # for one landmark
PEAK_RADIUS = 4  # coarse pixels: accepted windows this close together are one candidate
FINE_RADIUS = 7  # fine pixels round a candidate


@dataclass(frozen=True, eq=False)
class Detector:
    coarse: Cascade
    fine: Cascade


def coarsened(bands: np.ndarray) -> np.ndarray:
    """The mean of each block of pixels. An odd last row or column is completed with zeros."""
    padded = np.pad(bands, [(0, -size % COARSE) for size in bands.shape[:2]] + [(0, 0)])
    blocks = [padded[row::COARSE, column::COARSE] for row in range(COARSE) for column in range(COARSE)]
    return np.mean(blocks, axis=0)


def to_coarse(pixels: np.ndarray) -> np.ndarray:
    return (pixels + 0.5) / COARSE - 0.5


def to_fine(pixels: np.ndarray) -> np.ndarray:
    return (pixels + 0.5) * COARSE - 0.5


def disc(radius: float) -> np.ndarray:
    """The whole offsets (n, 2) within ``radius``."""
    square = np.indices([2 * int(radius) + 1] * 2).reshape(2, -1).T - int(radius)
    return square[np.hypot(*square.T) <= radius]


def search(appearance: Appearance, detectors: Sequence[Detector]) -> list[np.ndarray]:
    """For each detector, its candidates as rows of across, z and weight."""
    fine, coarse = IntegralImages([appearance.bands]), IntegralImages([coarsened(appearance.bands)])
    everywhere = np.indices(coarse.shapes[0]).reshape(2, -1).T[:, ::-1]
    windows, nearby = coarse.windows(0, everywhere), disc(FINE_RADIUS)

    def candidates(detector: Detector) -> np.ndarray:
        margins = detector.coarse.scores(coarse, windows) - detector.coarse.floors[-1]
        found = []
        for peak, weight in _peaks(everywhere, margins):
            pixels = np.round(to_fine(peak)).astype(int) + nearby
            pixels = pixels[fine.holds(0, pixels)]
            closer = detector.fine.scores(fine, fine.windows(0, pixels)) - detector.fine.floors[-1]
            accepted = closer >= 0
            if accepted.any():
                best = np.average(pixels[accepted], axis=0, weights=closer[accepted] + 1e-6)
                # The wide window knows where along a smooth edge, and the narrow one where across it.
                found.append([*appearance.position_of((best + to_fine(peak)) / 2), weight])
        return np.reshape(found, (-1, 3))

    return thread_map(candidates, detectors)


def _peaks(pixels: np.ndarray, margins: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """The centre and the total margin of each of the strongest clusters of accepted windows."""
    accepted = margins >= 0
    pixels, margins = pixels[accepted], margins[accepted] + 1e-3
    peaks: list[tuple[np.ndarray, float]] = []
    while len(pixels) and len(peaks) < MOST_CANDIDATES:
        distance = np.hypot(*(pixels - pixels[margins.argmax()]).T)
        near, apart = distance <= PEAK_RADIUS, distance > 1.5 * PEAK_RADIUS
        peaks.append((np.average(pixels[near], axis=0, weights=margins[near]), float(margins[near].sum())))
        pixels, margins = pixels[apart], margins[apart]
    return peaks
