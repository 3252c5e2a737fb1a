"""Measuring the vertebral levels against a scan's labelled vertebrae."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from organloc.core.geometry import Box
from organloc.core.structures import VERTEBRA_NAMES, structure
from organloc.ct.model import CtModel
from organloc.training.ct import variants
from organloc.training.ct.anatomy import vertebra_centres
from organloc.training.ct.measures import analysed
from organloc.training.datasets.case import LabelledScan

TOLERANCE = 10.0  # mm along z
CUT_LENGTH, CUT_STEP = 200.0, 50.0  # mm
ANCHORS = ("T1", "L5")  # a cut between them shows neither the first rib nor the sacrum
SURE = 0.9


class LevelError(NamedTuple):
    kind: str  # "whole scans", or the cuts
    patient: str
    distance: float  # mm along z; inf if the level was not found
    confidence: float


def level_errors(
    model: CtModel, scan: LabelledScan, organs: tuple[str, ...], patient: str
) -> list[LevelError]:
    true = {
        structure(name).level: float(centre[2]) for name, centre in vertebra_centres(scan, organs).items()
    }
    if not true:
        return []
    low, high = scan.hu.box.min[2], scan.hu.box.max[2]
    starts = np.arange(
        max(low, true.get(ANCHORS[1], low)), min(high, true.get(ANCHORS[0], high)) - CUT_LENGTH, CUT_STEP
    )
    views = [("whole scans", scan)]
    for start in starts:
        walls = scan.hu.box.walls
        walls[:, 2] = start, start + CUT_LENGTH
        views.append(
            (
                f"{CUT_LENGTH:.0f} mm cuts without anchors",
                variants.cropped(scan, Box.from_walls(walls), organs),
            )
        )
    errors = []
    for kind, view in views:
        found = (
            analysed(model, view.hu, [name for name in VERTEBRA_NAMES if name in model.organs]).levels or {}
        )
        for name, z in true.items():
            if view.hu.box.min[2] + TOLERANCE < z < view.hu.box.max[2] - TOLERANCE:
                own = (
                    (abs(found[name].centre[2] - z), found[name].confidence) if name in found else (np.inf, 0)
                )
                errors.append(LevelError(kind, patient, *own))
    return errors


def level_figures(errors: Sequence[LevelError]) -> dict[str, dict[str, float]]:
    rows = {}
    for kind in dict.fromkeys(error.kind for error in errors):
        own = [error for error in errors if error.kind == kind]
        distances, confidences = np.array([(error.distance, error.confidence) for error in own]).T
        rows[kind] = {
            "count": len(own),
            "patients": len({error.patient for error in own}),
            "within": float(np.mean(distances < TOLERANCE)),
            "median": float(min(np.median(distances), CUT_LENGTH)),
            "confidence": float(confidences.mean()),
            "sure_and_wrong": int(np.sum((distances >= TOLERANCE) & (confidences > SURE))),
        }
    return rows
