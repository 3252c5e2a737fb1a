"""Trains the bundled CT networks, a step at a time: ``python tools/rebuild_network.py DATA FOLDER STEP``.

DATA holds ``ct/`` and ``shapes/``. Each step goes on from its checkpoint in FOLDER, so it may be stopped and
given again. Training starts from the bundled weights. ``scripts/rebuild-models`` runs the steps in order.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from painted_abdomens import painted_cases

from organloc.core.structures import group
from organloc.ct.model import CtModel
from organloc.models import StoredModel, bundled_path
from organloc.progress import show_progress
from organloc.training.ct.calibration import calibrate
from organloc.training.ct.network.checkpoints import load_weights
from organloc.training.ct.network.trainer import BATCH, NetworkTrainer
from organloc.training.ct.train import finished
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Dataset

# The views that each step shows, and its rate. A GPU takes them in larger batches.
TRAINING = {"local": (34_000, 1.5e-3), "global": (22_000, 1.3e-3), "pose": (80_000, 3e-3)}
REFITTING = {"local": (4_400, 5e-4), "global": (5_000, 5e-4)}
NOT_BUNDLED = ("thyroid_gland",)  # its map holds a third of the gland, on validation
PAINTED = 140  # abdomens


def run(data: Path, folder: Path, step: str) -> None:
    everyone = read_dataset(data / "ct")
    is_refit = step.startswith("refit") or step == "bundle"
    real = everyone if is_refit else everyone.split("train")
    painted = () if step == "pose" else painted_cases(real, data / "shapes", PAINTED)
    dataset = Dataset(real.organs, real.cases + painted)
    trainer = NetworkTrainer(dataset, start=CtModel.read("network").stored, checkpoints=folder)
    batch = BATCH["cuda" if torch.cuda.is_available() else "cpu"]
    if is_refit or step == "calibrate":
        for name, network in trainer.networks.items():
            load_weights(network, folder / f"{name} {'refit' if step == 'bundle' else 'network'}.npz")

    if step == "pose":
        trainer.fit_pose(TRAINING[step][0] // batch, TRAINING[step][1]).save(bundled_path("ct", "pose"))
    elif step in TRAINING:
        trainer.fit(step, TRAINING[step][0] // batch, TRAINING[step][1])
    elif step == "calibrate":  # this model has seen no validation patient, so the figures are taken from it
        stored = _stored(trainer)
        calibration = calibrate(CtModel(stored).method, everyone.split("validation"))
        finished(stored, calibration, real).save(folder / "held-out.npz")
    elif step == "bundle":
        finished(_stored(trainer), CtModel.read(None, folder / "held-out.npz").calibration, real).save(
            bundled_path("ct", "network")
        )
    else:
        name = step.removeprefix("refit-")
        trainer.fit(name, REFITTING[name][0] // batch, REFITTING[name][1], "refit")


def _stored(trainer: NetworkTrainer) -> StoredModel:
    stored = trainer.stored()
    organs = [name for name in trainer.organs if name not in NOT_BUNDLED]
    cascades = [stored.metadata["cascades"][0] | {"organs": organs}]
    described = {"organs": organs, "cascades": cascades, "default_organs": list(group("default"))}
    return replace(stored, metadata=stored.metadata | described)


if __name__ == "__main__":
    with show_progress():
        run(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
