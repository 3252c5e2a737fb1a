"""What the calibration of both tasks rests on."""

from collections.abc import Iterable

import numpy as np
from scipy import optimize, special, stats

COVERAGE = 0.95
ASSURANCE = 0.7  # the chance that margins from so few patients do reach COVERAGE on new ones


def conformal_bound(scores: Iterable[float], coverage: float = COVERAGE) -> float:
    """The score that ``coverage`` of new ones stay under: an order statistic, with a tolerance bound."""
    ordered = sorted(scores)
    return float(ordered[min(int(stats.binom.ppf(ASSURANCE, len(ordered), coverage)), len(ordered) - 1)])


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    order = np.argsort(values)
    return float(
        values[order][
            np.searchsorted(np.cumsum(weights[order]), share * weights.sum()).clip(max=len(order) - 1)
        ]
    )


def logistic_fit(
    evidence: np.ndarray, present: np.ndarray, counts: np.ndarray | float = 1.0, *, ridge: float = 0.1
) -> np.ndarray:
    """Weights, then the bias. A light ridge keeps them finite when the classes separate."""
    mean, scale = evidence.mean(axis=0), evidence.std(axis=0) + 1e-6
    design = np.column_stack([(evidence - mean) / scale, np.ones(len(evidence))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ weights
        value = (counts * (np.logaddexp(0, logits) - present * logits)).sum() + ridge * weights @ weights / 2
        return value, design.T @ (counts * (special.expit(logits) - present)) + ridge * weights

    fitted = optimize.minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    weights = fitted[:-1] / scale
    return np.append(weights, fitted[-1] - weights @ mean)
