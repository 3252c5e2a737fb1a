"""Small functions of numbers that volumes and scouts share."""

from typing import Any

import numpy as np


def sigmoid(logits: Any) -> Any:
    """Of a number or an array. Importing scipy's would cost more than locating does."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(logits: np.ndarray) -> np.ndarray:
    chances = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)


def rounded(value: float | None, digits: int = 1) -> float | None:
    """For JSON and tables, where what is unknown is None and never NaN."""
    return None if value is None or np.isnan(value) else round(float(value), digits)
