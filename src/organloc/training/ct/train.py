"""Training a CT model by either method, then calibrating it."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.names import digest
from organloc.core.structures import match_name
from organloc.ct import METHODS
from organloc.ct.model import Calibration, CtModel
from organloc.models import StoredModel
from organloc.training.ct.calibration import calibrate
from organloc.training.datasets.case import Dataset
from organloc.training.overlap import scan_digest


def train_ct(
    dataset: Dataset,
    *,
    method: str = "forest",
    seed: int = 0,
    refit: bool = False,
    search: bool = False,
    steps: int | None = None,
    checkpoints: Path | None = None,
) -> StoredModel:
    """Train on the train split and calibrate on the validation split. ``.save(path)`` stores the model.

    ``refit`` then trains on both splits, and keeps the calibration. ``search`` runs the forest's parameter
    search first. ``steps`` and ``checkpoints``, a folder to resume from, are for the network.
    """
    training, held_out = dataset.split("train"), dataset.split("validation")
    if not training.cases or not held_out.cases:
        raise InputError("Training needs at least one patient to train on and another to calibrate on.")

    if match_name(method, METHODS, what="method") == "forest":
        from organloc.training.ct.forest import train_forest

        stored = train_forest(training, seed=seed, search=search)
        calibration = calibrate(CtModel(stored).method, held_out, seed=seed)
        if refit:
            stored = train_forest(dataset, seed=seed, search=search)
    else:
        if find_spec("torch") is None or find_spec("onnx") is None:
            raise InputError('Training a network needs the train extra: pip install ".[train]" in a clone.')
        from organloc.training.ct.network.trainer import Effort, NetworkTrainer

        # Checkpoints of another data set or other settings must never be taken up.
        job = digest(repr((dataset.organs, [(case.id, case.split) for case in dataset.cases], seed, steps)))[
            :16
        ]
        trainer = NetworkTrainer(
            training, Effort.default(steps), seed=seed, checkpoints=checkpoints and checkpoints / job
        )
        stored = trainer.train(training)
        calibration = calibrate(CtModel(stored).method, held_out, seed=seed)
        if refit:
            stored = trainer.refit(dataset)
    return finished(stored, calibration, dataset if refit else training)


def finished(stored: StoredModel, calibration: Calibration, trained_on: Dataset) -> StoredModel:
    """``stored`` with all that a ``CtModel`` needs."""
    scans = sorted({scan_digest(case.load().hu.values) for case in trained_on.cases})
    return replace(
        stored, metadata={**stored.metadata, "calibration": calibration.to_dict(), "trained_on_scans": scans}
    )
