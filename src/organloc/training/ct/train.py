"""Training a CT model by either method, then calibrating it."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.names import digest
from organloc.core.structures import match_name
from organloc.ct import METHODS
from organloc.ct.model import Calibration, CtModel
from organloc.models import StoredModel
from organloc.training.ct.calibration import Trials
from organloc.training.ct.joining import joined_with
from organloc.training.datasets.case import Dataset
from organloc.training.overlap import scan_digest


def train_ct(
    dataset: Dataset,
    *,
    method: str | None = None,
    seed: int = 0,
    refit: bool = False,
    search: bool = False,
    steps: int | None = None,
    checkpoints: Path | None = None,
    start: PathLike | None = None,
) -> StoredModel:
    """Train on the train split of ``dataset`` and calibrate on its validation split.

    ``.save(path)`` stores it. ``method`` is "forest", unless ``start`` names a network to go on from:
    "bundled", or a model file. The new model then finds the data set's structures with newly tuned networks,
    and all others exactly as before. ``refit`` then trains on both splits, and keeps the calibration.
    ``search`` runs the forest's parameter search first. ``steps`` and ``checkpoints``, a folder to resume
    from, are for the network. The same ``seed`` gives the same model.
    """
    training, held_out = dataset.split("train"), dataset.split("validation")
    if not training.cases or not held_out.cases:
        raise InputError("Training needs at least one patient to train on and another to calibrate on.")
    method = match_name(method or ("network" if start else "forest"), METHODS, what="method")
    base = None if start is None else _base_model(start, method)

    if method == "forest":
        from organloc.training.ct.forest import REMOVED_WEIGHT, train_forest

        stored = train_forest(training, seed=seed, search=search)
        trials = Trials().add(CtModel(stored).method, held_out, seed=seed, removed_weight=REMOVED_WEIGHT)
        if refit:
            stored = train_forest(dataset, seed=seed, settings=CtModel(stored).method.settings)  # type: ignore[attr-defined]
    else:
        if find_spec("torch") is None or find_spec("onnx") is None:
            raise InputError('Training a network needs the train extra: pip install ".[train]" in a clone.')
        from organloc.training.ct.network import trainer

        # Checkpoints of another data set or other settings must never be taken up.
        job = (
            dataset.organs,
            [(case.id, case.split) for case in dataset.cases],
            seed,
            steps,
            base and base.digest,
        )
        networks = trainer.NetworkTrainer(
            training,
            start=base.stored if base else None,
            seed=seed,
            checkpoints=checkpoints and checkpoints / digest(repr(job))[:16],
        )
        steps = steps or (trainer.TUNING_STEPS if base else trainer.DEFAULT_STEPS)
        stored = networks.train(steps, trainer.TUNING_RATE if base else trainer.RATE)
        trials = Trials().add(CtModel(stored).method, held_out, seed=seed)
        if refit:
            networks.use(dataset)
            stored = networks.train(max(steps // 3, 1), trainer.TUNING_RATE, "network, refitted")
    stored = finished(stored, trials.calibration(held_out.organs), dataset if refit else training)
    return joined_with(base, CtModel(stored)) if base else stored


def _base_model(start: PathLike, method: str) -> CtModel:
    if method != "network":
        raise InputError("Only a network can go on from another model. Leave out --method, or --from.")
    base = CtModel.read("network", None if str(start) == "bundled" else start)
    if "cascades" not in base.stored.metadata:
        raise InputError(
            f"{start} was trained by organloc 0.1, whose networks cannot be tuned. Use --from bundled."
        )
    return base


def finished(stored: StoredModel, calibration: Calibration, trained_on: Dataset) -> StoredModel:
    """``stored`` with all that a ``CtModel`` needs."""
    scans = sorted({scan_digest(case.load().hu.values) for case in trained_on.cases})
    return replace(
        stored, metadata={**stored.metadata, "calibration": calibration.to_dict(), "trained_on_scans": scans}
    )
