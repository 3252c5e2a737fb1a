"""Trains the bundled scout models, a step at a time: ``python tools/rebuild_scouts.py DATA FOLDER STEP``.

DATA holds ``ct/`` and ``scouts/``. The steps are ``network``, which starts from the bundled weights and goes
on from its checkpoint in FOLDER, ``bundle`` and ``aam``.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch

from organloc.models import bundled_path, read_model
from organloc.progress import show_progress
from organloc.reading.dicom_scouts import read_scouts
from organloc.scout.model import load_model
from organloc.training.ct.network.checkpoints import resumable_schedule
from organloc.training.scout.calibration import calibrated
from organloc.training.scout.data import ScoutData
from organloc.training.scout.network import trainer
from organloc.training.scout.network.architecture import ScoutNetwork
from organloc.training.scout.network.storing import restore, stored_network
from organloc.training.scout.train import train_scout

STEPS, RATE = 10_500, 8e-4
CALIBRATION_PAIRS = 8  # of each validation scan


def run(data: Path, folder: Path, step: str) -> None:
    if step == "bundle":
        held_out = ScoutData.read(data / "ct", split="validation").test_pairs(per_case=CALIBRATION_PAIRS)
        stored = read_model(folder / "scout-network.npz", task="scout")
        calibrated(stored, held_out).save(bundled_path("scout", "network"))
        return
    training = ScoutData.read(data / "ct", split="train")
    if step == "aam":
        train_scout(training, method="aam").save(bundled_path("scout", "aam"))
        return
    reported_on = json.loads((data / "scouts/readings.json").read_text())
    folders = [
        each for each in sorted((data / "scouts").iterdir()) if each.is_dir() and each.name not in reported_on
    ]
    network = ScoutNetwork()
    restore(network, load_model().stored)
    torch.set_flush_denormal(True)  # they slow a CPU severalfold
    schedule = resumable_schedule("scout", network, STEPS, folder)
    unlabelled = [read_scouts(each).views for each in folders]
    shapes = trainer.fit(network, training.bodies, schedule, unlabelled=unlabelled, rate=RATE)
    stored = stored_network(network, shapes, trainer.labelled_organs(training.bodies))
    scans = sorted({digest for _, digest in training.scans})
    replace(stored, metadata=stored.metadata | {"trained_on_scans": scans}).save(folder / "scout-network.npz")


if __name__ == "__main__":
    with show_progress():
        run(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
