"""``organloc train scout``: train either method, and calibrate its margins."""

from dataclasses import replace

from organloc.core.structures import match_name
from organloc.models import StoredModel
from organloc.scout import METHODS
from organloc.scout.model import load_model
from organloc.training.scout.calibration import FEWEST_BOXES, calibrated
from organloc.training.scout.data import TEST_PAIRS_PER_CASE, ScoutData

CALIBRATION_FOLDS = 4  # one of which is held out


def train_scout(
    data: ScoutData, *, method: str = "aam", minutes: float | None = None, seed: int = 0
) -> StoredModel:
    """A model of ``method``, ready to ``save``. The network goes on from the bundled one for ``minutes``."""
    if match_name(method, METHODS, what="method") == "network":
        model, seen = _train_network(data, minutes, seed)
    else:
        model, seen = _train_aam(data, seed), data
    return replace(
        model,
        metadata=model.metadata
        | {
            "trained_on_scans": sorted({digest for _, digest in seen.scans}),
            "knows_bodies": bool(data.bodies),
        },
    )


def _train_aam(data: ScoutData, seed: int) -> StoredModel:
    from organloc.scout.aam.method import AamMethod
    from organloc.training.scout.aam.presence import fitted_presence
    from organloc.training.scout.aam.train import train_aam

    folds = data.folds(CALIBRATION_FOLDS)
    held_out = folds[0]
    pairs = [
        part.training_pairs(per_case=data.pairs_per_case(), seed=seed + fold)
        for fold, part in enumerate(folds)
    ]
    model = train_aam([pair for fold in pairs for pair in fold], seed=seed)
    if not _can_calibrate(held_out):
        presence = fitted_presence(AamMethod(model), [pair for fold in pairs for pair in fold], seed)
        return replace(model, metadata=model.metadata | {"presence": presence})
    # Patients are scarce and training is quick, so the calibration is that of a twin that saw fewer of them.
    twin, unseen = train_aam([pair for fold in pairs[1:] for pair in fold], seed=seed), held_out.test_pairs()
    twin.metadata["presence"] = fitted_presence(AamMethod(twin), unseen, seed)
    return replace(model, metadata=calibrated(twin, unseen).metadata)


def _train_network(data: ScoutData, minutes: float | None, seed: int) -> tuple[StoredModel, ScoutData]:
    """The model, and the patients that it trained on."""
    from organloc.training.scout.network import train_network

    held_out = ScoutData(data.folds(CALIBRATION_FOLDS)[0].bodies)
    if not _can_calibrate(held_out):
        held_out = ScoutData()
    kept = data.only(set(data.patients) - set(held_out.patients))
    start = load_model().stored
    model = train_network(kept.bodies, marked=kept.marked, start=start, minutes=minutes, seed=seed)
    return calibrated(model, held_out.test_pairs()), kept


def _can_calibrate(held_out: ScoutData) -> bool:
    """Only simulated scouts come with true boxes."""
    return len(held_out.bodies) * TEST_PAIRS_PER_CASE >= FEWEST_BOXES
