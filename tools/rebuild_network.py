"""Trains the bundled CT networks, a step at a time: ``python tools/rebuild_network.py DATA FOLDER STEP``.

DATA holds ``ct/`` and ``shapes/``. Each step goes on from its checkpoint in FOLDER, so it may be stopped and
given again. ``scripts/rebuild-models`` runs the steps in order.

There are three pairs of networks. The ``held-out`` pair has never seen the validation patients. The ``fold``
pair learns from nothing without some others, so that the margins rest on more patients than those;
``measure`` prints its figures on them. The ``refit`` pair is the first, tuned on everyone, and gets bundled.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from painted_abdomens import painted_cases

from organloc.cli.common import print_table
from organloc.core.structures import group
from organloc.ct.model import CtModel
from organloc.models import StoredModel, bundled_path
from organloc.progress import show_progress
from organloc.training.ct.calibration import Trials
from organloc.training.ct.evaluation import evaluate_ct
from organloc.training.ct.network.checkpoints import load_weights
from organloc.training.ct.network.trainer import BATCH, NetworkTrainer
from organloc.training.ct.tables import tables_of
from organloc.training.ct.train import finished
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Dataset

HELD_OUT = Path(__file__).parents[1] / "benchmarks/models/ct-network-held-out.npz"
# The views that each step shows, and its rate. A GPU takes them in larger batches.
TRAINING = {
    "held-out-local": (23_000, 1.2e-3),
    "held-out-global": (11_000, 1e-3),
    "fold-local": (19_000, 3e-3),
    "fold-global": (11_000, 3e-3),
    "refit-local": (15_000, 7e-4),
    "refit-global": (5_000, 5e-4),
    "pose": (80_000, 3e-3),
}
NOT_BUNDLED = ("thyroid_gland",)  # its map holds a third of the gland, on validation
PAINTED = 140  # abdomens


def run(data: Path, folder: Path, step: str) -> None:
    everyone = read_dataset(data / "ct")
    fold = fold_patients(everyone)
    unseen = everyone.where(lambda case: case.patient in fold)
    taught = {
        "held-out": everyone.split("train"),
        "fold": everyone.where(lambda case: case.patient not in fold),
        "refit": everyone,
    }

    def trainer_of(pair: str, weights: str | None = None) -> NetworkTrainer:
        real = taught[pair]
        dataset = Dataset(real.organs, real.cases + painted_cases(real, data / "shapes", PAINTED))
        start = None if pair == "fold" else CtModel.read(None, HELD_OUT).stored
        trainer = NetworkTrainer(dataset, start=start, checkpoints=folder)
        for name, network in trainer.networks.items() if weights else ():
            load_weights(network, folder / f"{name} {weights}.npz")
        return trainer

    if step == "calibrate":
        stored = {pair: _stored(trainer_of(pair, pair)) for pair in ("held-out", "fold")}
        own = Trials().add(CtModel(stored["held-out"]).method, everyone.split("validation"))
        other = Trials().add(CtModel(stored["fold"]).method, unseen)
        # What a peak says of presence, and how true a volume is, differ from network to network.
        calibration = replace(own, walls=own.walls + other.walls).calibration(everyone.organs)
        finished(stored["held-out"], calibration, taught["held-out"]).save(HELD_OUT)
        finished(stored["fold"], own.calibration(everyone.organs), taught["fold"]).save(folder / "fold.npz")
    elif step == "measure":
        for table in tables_of(evaluate_ct(CtModel.load(None, folder / "fold.npz"), unseen)):
            print(table.title)
            print_table(table.header, table.rows)
    elif step == "bundle":
        stored_refit, calibration = (
            _stored(trainer_of("refit", "refit")),
            CtModel.read(None, HELD_OUT).calibration,
        )
        finished(stored_refit, calibration, everyone).save(bundled_path("ct", "network"))
    else:
        views, rate = TRAINING[step]
        steps = views // BATCH["cuda" if torch.cuda.is_available() else "cpu"]
        if step == "pose":
            trainer = NetworkTrainer(taught["held-out"], checkpoints=folder)
            trainer.fit_pose(steps, rate).save(bundled_path("ct", "pose"))
        else:
            pair, _, name = step.rpartition("-")
            trainer_of(pair, "held-out" if pair == "refit" else None).fit(name, steps, rate, pair)


def fold_patients(everyone: Dataset) -> set[str]:
    """Of the training patients: BTCV's, where people labelled the rare organs, and a fifth of the others."""
    training = everyone.split("train").cases
    others = sorted({case.patient for case in training if not case.id.startswith("btcv")})
    return {case.patient for case in training if case.id.startswith("btcv")} | set(others[::5])


def _stored(trainer: NetworkTrainer) -> StoredModel:
    stored = trainer.stored()
    organs = [name for name in trainer.organs if name not in NOT_BUNDLED]
    cascades = [stored.metadata["cascades"][0] | {"organs": organs}]
    described = {"organs": organs, "cascades": cascades, "default_organs": list(group("default"))}
    return replace(stored, metadata=stored.metadata | described)


if __name__ == "__main__":
    with show_progress():
        run(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
