"""Trains the bundled forest, a step at a time: ``python tools/rebuild_forest.py DATA FOLDER STEP``.

DATA holds ``ct/`` and ``shapes/``. The steps are ``search``, ``fold0`` to ``fold2``, ``calibrate``, ``all``
and ``bundle``. Each leaves its result in FOLDER, where ``benchmarks/paper_tables.py`` finds the folds.
"""

import json
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from painted_abdomens import painted_cases

from organloc.core.structures import group
from organloc.ct.forest.settings import Settings
from organloc.ct.model import Calibration, CtModel
from organloc.models import bundled_path, read_model
from organloc.progress import show_progress
from organloc.training.ct.calibration import Trials
from organloc.training.ct.forest import REMOVED_WEIGHT
from organloc.training.ct.forest.search import patient_folds
from organloc.training.ct.forest.train import best_settings, train_forest
from organloc.training.ct.train import finished
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Case, Dataset, LabelledScan

PAINTED = 40  # abdomens


def run(data: Path, folder: Path, step: str) -> None:
    everyone = in_memory(read_dataset(data / "ct", organs=list(group("default"))))
    folds, found = patient_folds(everyone, seed=0), folder / "forest-settings.json"
    if step == "search":  # no patient whom people labelled, and so none that is reported on, has a say
        cases = in_memory(read_dataset(data / "ct", organs=list(group("paper")))).where(may_choose)
        found.write_text(json.dumps(best_settings(cases, Settings()).to_dict()))
    elif step == "calibrate":
        paths = [folder / f"forest-fold{number}.npz" for number in range(len(folds))]
        models = [CtModel(read_model(path, task="ct")) for path in paths]
        trials = [
            Trials().add(model.method, held_out, removed_weight=REMOVED_WEIGHT)
            for model, (_, held_out) in zip(models, folds, strict=True)
        ]
        for path, model, own, (training, _) in zip(paths, models, trials, folds, strict=True):
            others = Trials.joined([each for each in trials if each is not own])
            finished(model.stored, others.calibration(everyone.organs), training).save(path)
        (folder / "forest-calibration.json").write_text(
            json.dumps(Trials.joined(trials).calibration(everyone.organs).to_dict())
        )
    elif step == "bundle":
        calibration = Calibration.from_dict(json.loads((folder / "forest-calibration.json").read_text()))
        stored = read_model(folder / "forest-all.npz", task="ct")
        finished(stored, calibration, everyone).save(bundled_path("ct", "forest"))
    else:
        real = everyone if step == "all" else folds[int(step.removeprefix("fold"))][0]
        patients = {case.patient for case in real.cases}
        hosts = read_dataset(data / "ct").where(lambda case: case.patient in patients)
        assert hosts.organs[: len(real.organs)] == real.organs  # so that their labels agree
        cases = painted_cases(hosts, data / "shapes", PAINTED)
        cases = tuple(replace(case, load=partial(_with_only, real.organs, case)) for case in cases)
        painted = in_memory(Dataset(real.organs, cases))
        settings = Settings.from_dict(json.loads(found.read_text()))
        train_forest(Dataset(real.organs, real.cases + painted.cases), settings=settings).save(
            folder / f"forest-{step}.npz"
        )


def in_memory(dataset: Dataset) -> Dataset:
    return replace(dataset, cases=tuple(replace(case, load=cache(case.load)) for case in dataset.cases))


def _with_only(organs: tuple[str, ...], case: Case) -> LabelledScan:
    scan = case.load()
    references = {name: reference for name, reference in scan.references.items() if name in organs}
    return LabelledScan(scan.hu, scan.labels * (scan.labels <= len(organs)), references)


def may_choose(case: Case) -> bool:
    """An abdomen with no reference by people."""
    references = case.load().references
    is_abdomen = "liver" in references and references["liver"].box and not references["liver"].cut
    return bool(is_abdomen) and all(each.box_by == "model" for each in references.values())


if __name__ == "__main__":
    with show_progress():
        run(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
