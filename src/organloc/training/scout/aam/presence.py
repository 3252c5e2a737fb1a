"""Fitting the weights that tell a fit to a chest from one to anything else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from organloc.core.scout import Scout, View
from organloc.progress import track
from organloc.scout.aam.method import AamMethod
from organloc.scout.consensus import VIEW_INDICES
from organloc.training.scout.pair import LabelledPair
from organloc.training.statistics import logistic_fit

RIGHT_FIT = 25.0  # mm, the median error of the landmarks
MOST_PAIRS = 120


def fitted_presence(method: AamMethod, pairs: Sequence[LabelledPair], seed: int) -> list[float]:
    """The fields of ``Presence``, from ``pairs`` as they are, upside down, and with noise in their place."""
    rng, rows, labels = np.random.default_rng(seed), [], []
    for index in track(rng.permutation(len(pairs))[:MOST_PAIRS], "Telling chests from the rest"):
        pair = pairs[index]
        for is_real, scouts in _with_negatives({view: each.scout for view, each in pair.views.items()}, rng):
            sightings = {view: method.sight(scout) for view, scout in scouts.items()}
            for given in [sightings, *({view: sightings[view]} for view in sightings if len(sightings) > 1)]:
                fit = method.fit(given)
                evidence = (
                    [each for each in method.evidence(fit, given).values() if each is not None] if fit else []
                )
                if fit and len(evidence) == len(given):
                    errors = np.concatenate(
                        [fit.points[VIEW_INDICES[view]] - pair.views[view].landmarks for view in given]
                    )
                    rows.append([len(given) - 1, *np.sum(evidence, axis=0)])
                    labels.append(is_real and np.median(np.nan_to_num(np.hypot(*errors.T))) < RIGHT_FIT)
    *weights, prior = logistic_fit(np.array(rows), np.array(labels), ridge=1.0).tolist()
    return [prior, *weights]


def _with_negatives(
    scouts: Mapping[View, Scout], rng: np.random.Generator
) -> Iterator[tuple[bool, Mapping[View, Scout]]]:
    def noise(scout: Scout) -> np.ndarray:
        return ndimage.gaussian_filter(
            rng.random(scout.values.shape, np.float32), rng.uniform(0, 12) / scout.spacing[0]
        )

    yield True, scouts
    yield False, {view: replace(scout, values=scout.values[::-1].copy()) for view, scout in scouts.items()}
    yield False, {view: replace(scout, values=noise(scout)) for view, scout in scouts.items()}
