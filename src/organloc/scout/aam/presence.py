"""Whether a fit is of a chest at all. Some candidates agree by chance in any image, a phantom's too."""

from collections.abc import Sequence

import numpy as np

from organloc.scout.aam.texture import TextureModel, sample_texture
from organloc.scout.appearance import Appearance
from organloc.scout.boxes import inside

# Log odds. They are a logistic fit to held-out simulated scouts of chests, of parts of chests, of
# chests upside down and of phantoms.
PRIOR = -3.6
SECOND_VIEW = -1.7  # a second view brings more candidates to agree by chance, so it has to outweigh this
PER_STRENGTH = 0.16  # for the sum over the detections of log(1 + weight)
PER_MISS = -0.62  # for each landmark that lies in the image but was not detected
PER_LIKENESS = 8.1  # for the correlation of the image under the mesh with the mean appearance
WALL_ERROR = 5.0  # mm


def evidence_of(
    appearance: Appearance, model: TextureModel, landmarks: np.ndarray, weights: np.ndarray
) -> float:
    """The log odds that one view adds. ``weights`` are those of its detections, 0 for inferred landmarks."""
    if not weights.any():
        return -np.inf
    texture = sample_texture(appearance, model.warp, landmarks)
    seen, mean = texture[np.isfinite(texture)], model.mean[np.isfinite(texture)]
    likeness = seen @ mean / max(np.linalg.norm(seen) * np.linalg.norm(mean), 1e-6)
    misses = (inside(landmarks, appearance.field) & (weights == 0)).sum()
    return float(PER_STRENGTH * np.log1p(weights).sum() + PER_MISS * misses + PER_LIKENESS * likeness)


def organ_confidence(evidence: Sequence[float], extent: np.ndarray, field: np.ndarray) -> float:
    """The probability that the fit is right, and that the organ's ``extent`` reaches into ``field``."""
    overlap = (np.minimum(extent[1], field[1]) - np.maximum(extent[0], field[0])).min()
    log_odds = PRIOR + SECOND_VIEW * (len(evidence) - 1) + sum(evidence)
    return float(np.prod(0.5 + 0.5 * np.tanh(np.array([log_odds, overlap / WALL_ERROR]) / 2)))
