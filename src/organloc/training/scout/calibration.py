"""The margins that turn a box into a safe box, measured on patients that training did not see."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from organloc.core.geometry import OUTWARD
from organloc.models import StoredModel
from organloc.progress import track
from organloc.scout.boxes import views_key
from organloc.scout.localizer import UNCALIBRATED_MARGIN, analyse
from organloc.scout.model import ScoutModel
from organloc.scout.result import ScoutResult
from organloc.training.scout.pair import LabelledPair
from organloc.training.statistics import conformal_bound

FEWEST_BOXES = 20  # with fewer, a 95th percentile means nothing, and the default margin stays
LEAST_SPREAD = 1.0  # mm


def calibrated(stored: StoredModel, held_out: Iterable[LabelledPair]) -> StoredModel:
    """``stored`` with margins for both views, and for each alone."""
    model = ScoutModel(stored)
    results = []
    for pair in track([pair for pair in held_out if pair.boxes], "Calibrating margins"):
        scouts = {view: each.scout for view, each in pair.views.items()}
        for given in [scouts, *({view: scouts[view]} for view in scouts if len(scouts) > 1)]:
            results.append((pair, analyse(model, given)))
    margins = {
        views: {organ: walls.round(1).tolist() for organ, walls in by_organ.items()}
        for views, by_organ in margins_of(results).items()
    }
    return replace(stored, metadata={**stored.metadata, "margins": margins})


def margins_of(results: Iterable[tuple[LabelledPair, ScoutResult]]) -> dict[str, dict[str, np.ndarray]]:
    """``ScoutModel.margins``, from results on held-out pairs."""
    shortfalls: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    for pair, result in results:
        for organ, shortfall in shortfalls_of(pair, result).items():
            shortfalls[views_key(result.scouts), organ].append(shortfall)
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

    Each is its wall's median plus one common multiple of its wall's spread.
    """
    walls = np.ma.masked_invalid(shortfalls)
    middle = np.ma.median(walls, axis=0)
    spread = np.ma.maximum(np.ma.abs(walls - middle).mean(axis=0), LEAST_SPREAD)
    factor = conformal_bound(((walls - middle) / spread).max(axis=(1, 2)).compressed())
    return np.ma.maximum(middle + factor * spread, 0).filled(UNCALIBRATED_MARGIN)
