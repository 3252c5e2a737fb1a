"""Fitting presence probabilities, margins and expected errors on patients that a method never trained on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from organloc.core.errors import InputError
from organloc.core.structures import partner
from organloc.ct.body import Body
from organloc.ct.estimate import Method
from organloc.ct.measuring import volume_ml
from organloc.ct.model import Calibration
from organloc.ct.network.views import outputs_for
from organloc.ct.posture import FITS
from organloc.progress import track
from organloc.training.ct import variants
from organloc.training.ct.margins import Margins, WallErrors
from organloc.training.ct.phantoms import phantom
from organloc.training.datasets.case import Dataset, LabelledScan
from organloc.training.statistics import logistic_fit

CUTS_PER_SCAN = 2
MOST_SCANS = 100
SAME_OBJECT_IOU = 0.05  # with less, the reference and the estimate are of different things
WORST_VOLUME_ERROR = 0.15
RECOGNISED_SHARE = 0.8  # of the scans, for a model to be of people


@dataclass
class Trials:
    """What methods said of held-out scans."""

    presence: list[tuple[np.ndarray, bool, float]] = field(default_factory=list)  # evidence, truth, weight
    walls: list[WallErrors] = field(default_factory=list)
    volumes: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    recognised: list[bool] = field(default_factory=list)

    @classmethod
    def joined(cls, folds: Sequence["Trials"]) -> "Trials":
        whole = cls()
        for fold in folds:
            whole.presence += fold.presence
            whole.walls += fold.walls
            whole.recognised += fold.recognised
            for key, errors in fold.volumes.items():
                whole.volumes[key] += errors
        return whole

    def add(
        self, method: Method, held_out: Dataset, *, seed: int = 0, removed_weight: float = 1.0
    ) -> "Trials":
        """``removed_weight`` is that of a painted-out organ, in the fit of what evidence says of presence."""
        rng = np.random.default_rng(seed)
        cases = [held_out.cases[index] for index in rng.permutation(len(held_out.cases))[:MOST_SCANS]]
        for case in track(cases, "Calibrating"):
            original = case.load()
            if any(reference.box for reference in original.references.values()):
                self.recognised.append(_is_human(original))
            for scan, names, weight in _with_variants(original, held_out.organs, removed_weight, rng):
                for name, estimate in method.estimate(scan.hu, names).items():
                    reference = scan.references[name]
                    self.presence.append((estimate.evidence, bool(reference.box), weight * _weight_of(name)))
                    if reference.box and reference.box.iou(estimate.box) > SAME_OBJECT_IOU:
                        if case.exact_spacing and scan.references is original.references:
                            self.walls.append(WallErrors.of(case.patient, name, estimate, reference))
                        if scan is original and reference.mask_by and not reference.cut:
                            true = (
                                scan.mask(held_out.organs.index(name)).sum() * scan.hu.spacing.prod() / 1000
                            )
                            error = abs(volume_ml(estimate.confidence_map) - true) / max(true, 1e-9)
                            self.volumes[outputs_for([name])[0], reference.mask_by].append(error)
        return self

    def calibration(self, organs: Sequence[str]) -> Calibration:
        if not self.walls:
            raise InputError(
                "The model found no organ in the validation scans. Train for longer, or on more scans."
            )
        evidence, present, weights = (np.array(column) for column in zip(*self.presence, strict=True))
        *slopes, bias = logistic_fit(evidence, present, weights).tolist()
        margins, kinds = Margins.fitted(self.walls), {name: outputs_for([name])[0] for name in organs}
        volume_errors = {
            name: self.volumes.get((kind, "people")) or self.volumes.get((kind, "model"))
            for name, kind in kinds.items()
        }
        fair = {
            name for name, errors in volume_errors.items() if errors and np.mean(errors) <= WORST_VOLUME_ERROR
        }
        return Calibration(
            slopes,
            bias,
            margins.floor,
            margins.factor,
            {name: round(margins.scale(kind), 3) for name, kind in kinds.items()},
            {name: round(margins.error_factor(kind), 3) for name, kind in kinds.items()},
            [
                name
                for name in organs
                if name in fair and (partner(name) in fair or partner(name) not in organs)
            ],
            bool(np.mean(self.recognised) >= RECOGNISED_SHARE),
            len({error.patient for error in self.walls}),
        )


def _is_human(scan: LabelledScan) -> bool:
    """Whether the check of the body would let its whole organs stand."""
    body = Body.seen_in(scan.hu)
    whole = {name: each.box for name, each in scan.references.items() if each.box and not each.cut}
    return body.misfit < FITS and all(body.admits(name, box) for name, box in whole.items())


def _weight_of(name: str) -> float:
    return 1.0 if outputs_for([name]) == (name,) else 0.2  # a scan has many vertebrae


def _with_variants(
    scan: LabelledScan, organs: tuple[str, ...], removed_weight: float, rng: np.random.Generator
) -> Iterator[tuple[LabelledScan, list[str], float]]:
    """``scan`` and harder versions of it, each with the organs to look for and a weight."""
    labelled = list(scan.references)
    yield scan, labelled, 1.0
    for _ in range(2):
        yield variants.rescanned(scan, rng), labelled, 1.0
    for _ in range(CUTS_PER_SCAN):
        yield variants.cut_at_random(scan, organs, rng), labelled, 1.0
    for slab in variants.ends_of(scan, organs, rng):
        yield slab, labelled, 1.0
    for name in rng.permutation(variants.removable_organs(scan, organs))[:2].tolist():
        yield variants.painted_out(scan, name, organs, rng), [name], removed_weight
    made_up = phantom(organs, rng)
    yield made_up, [name for name in labelled if name in made_up.references], 1.0
