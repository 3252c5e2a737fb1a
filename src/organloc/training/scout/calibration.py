"""The margins that turn a box into a safe box, measured on patients that training did not see."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from organloc.core.geometry import OUTWARD
from organloc.models import StoredModel
from organloc.progress import track
from organloc.scout.boxes import views_key
from organloc.scout.localizer import analyse
from organloc.scout.model import UNCALIBRATED_MARGIN, ScoutModel, doubt_of, looseness_of
from organloc.scout.result import ScoutResult
from organloc.training.scout.pair import LabelledPair
from organloc.training.statistics import conformal_bound, logistic_fit

FEWEST_BOXES = 20  # with fewer, a 95th percentile means nothing, and the default margin stays
LEAST_SPREAD = 1.0  # mm
END_COVERAGE, LEAST_END_MARGIN = 0.975, 5.0  # of each end by itself, since plans rest on one at a time; mm
FITTING_OVERLAP = 0.5  # the share of their union that a box on its organ has in common with it


def calibrated(stored: StoredModel, held_out: Iterable[LabelledPair]) -> StoredModel:
    """``stored`` with margins from the ``held_out`` pairs. Organs with too few boxes keep theirs."""
    pairs = [pair for pair in held_out if pair.boxes]
    stored = replace(stored, metadata={**stored.metadata, "trims": _trims(ScoutModel(stored), pairs)})
    model, results = ScoutModel(stored), []
    for pair in track(pairs, "Calibrating margins"):
        scouts = {view: each.scout for view, each in pair.views.items()}
        for given in [scouts, *({view: scouts[view]} for view in scouts if len(scouts) > 1)]:
            results.append((pair, analyse(model, given)))
    found = margins_of(results)
    margins = {
        views: {
            organ: walls.round(1).tolist()
            for organ, walls in (model.margins.get(views, {}) | found.get(views, {})).items()
        }
        for views in sorted({*model.margins, *found})
    }
    return replace(stored, metadata={**stored.metadata, "margins": margins, **_fit_weights(results)})


def _trims(model: ScoutModel, pairs: list[LabelledPair]) -> dict[str, list[list[float]]]:
    """For ``ScoutModel.trimmed``: the model's own, and the median of what is still in excess."""
    shortfalls, trims = defaultdict(list), dict(model.stored.metadata.get("trims", {}))
    for pair in track([pair for pair in pairs if len(pair.views) > 1], "Calibrating side walls"):
        result = analyse(model, {view: each.scout for view, each in pair.views.items()})
        for organ, shortfall in shortfalls_of(pair, result).items():
            shortfalls[organ].append(shortfall)
    for organ, rows in shortfalls.items():
        if len(rows) >= FEWEST_BOXES:
            excess = -np.ma.median(np.ma.masked_invalid(rows), axis=0).filled(0) * (1, 1, 0)
            trims[organ] = (excess + trims.get(organ, 0)).clip(0).round(1).tolist()
    return trims


def _fit_weights(results: Iterable[tuple[LabelledPair, ScoutResult]]) -> dict[str, list[float]]:
    """For ``ScoutModel.chance_of_fit``; nothing for a method that tells no spreads."""
    rows = []
    for pair, result in results:
        for name, organ in result.items():
            if organ.box and not organ.cut and name in pair.boxes and np.isfinite(result.spreads[name]).any():
                walls = np.array([organ.box.walls, pair.boxes[name].walls])
                overlaps = (walls[:, 1].min(0) - walls[:, 0].max(0)).clip(0) / np.ptp(walls, axis=(0, 1))
                if np.isfinite(overlaps[2]):
                    rows.append(
                        (
                            looseness_of(organ.box, result.spreads[name]),
                            np.nanprod(overlaps) > FITTING_OVERLAP,
                        )
                    )
    if len(rows) < FEWEST_BOXES:
        return {}
    looseness, fits = np.array(rows).T
    return {"fit_weights": logistic_fit(looseness[:, None], fits, ridge=1.0).tolist()}


def margins_of(results: Iterable[tuple[LabelledPair, ScoutResult]]) -> dict[str, dict[str, np.ndarray]]:
    """``ScoutModel.margins``, from results on held-out pairs."""
    shortfalls: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    for pair, result in results:
        for organ, shortfall in shortfalls_of(pair, result).items():
            shortfalls[views_key(result.scouts), organ].append(shortfall / doubt_of(result.spreads[organ]))
    margins: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for (views, organ), rows in shortfalls.items():
        if len(rows) >= FEWEST_BOXES:
            margins[views][organ] = safe_margins(np.array(rows))
    return dict(margins)


def shortfalls_of(pair: LabelledPair, result: ScoutResult) -> dict[str, np.ndarray]:
    """By organ, (2, 3): how far it reaches past each wall of its box. NaN if unknown or unseen.

    No margin can promise to hold an organ that the scouts cut, so those are left out.
    """
    shortfalls = {}
    for name, organ in result.items():
        if organ.box is not None and not organ.cut and name in pair.boxes:
            shortfall = OUTWARD * (pair.boxes[name].walls - organ.box.walls)
            if np.isfinite(shortfall).any():
                shortfalls[name] = shortfall
    return shortfalls


def safe_margins(shortfalls: np.ndarray) -> np.ndarray:
    """Margins (2, 3) that cover all the walls at once in 95% of ``shortfalls`` (n, 2, 3).

    Each is its wall's median plus one common multiple of its wall's spread. Neither end gets less than
    it needs by itself.
    """
    walls = np.ma.masked_invalid(shortfalls)
    middle = np.ma.median(walls, axis=0)
    spread = np.ma.maximum(np.ma.abs(walls - middle).mean(axis=0), LEAST_SPREAD)
    factor = conformal_bound(((walls - middle) / spread).max(axis=(1, 2)).compressed())
    margins = np.ma.maximum(middle + factor * spread, 0).filled(UNCALIBRATED_MARGIN)
    for end, own in enumerate(walls[:, :, 2].T):
        if own.count():
            margins[end, 2] = max(
                margins[end, 2], np.quantile(own.compressed(), END_COVERAGE), LEAST_END_MARGIN
            )
    return margins
