"""Self-training: a first network mends the masks that people did not draw, for a second round."""

import zlib
from dataclasses import replace
from functools import partial

import numpy as np

from organloc.core.geometry import SIDES
from organloc.ct.estimate import Estimate, Method
from organloc.ct.truncation import cut_walls
from organloc.progress import track
from organloc.training.datasets.case import Case, Dataset, LabelledScan, Reference

AGREEING_IOU = 0.2  # with less, the network has found something else, and the old label stays
SURE_LOGIT = 5.0  # from both steps: enough to overrule a model's "absent"


def relabelled(dataset: Dataset, method: Method) -> Dataset:
    """``dataset`` with new model-labelled masks. Nothing that people labelled changes."""
    cases = []
    for case in track(dataset.cases, "Relabelling"):
        scan = case.load()
        labels, references = _relabel(scan, dataset.organs, method)
        cases.append(replace(case, load=partial(_load, case, zlib.compress(labels.tobytes(), 1), references)))
    return Dataset(dataset.organs, tuple(cases))


def _load(case: Case, packed: bytes, references: dict[str, Reference]) -> LabelledScan:
    hu = case.load().hu
    return LabelledScan(hu, np.frombuffer(zlib.decompress(packed), np.uint8).reshape(hu.shape), references)


def _relabel(
    scan: LabelledScan, organs: tuple[str, ...], method: Method
) -> tuple[np.ndarray, dict[str, Reference]]:
    references = dict(scan.references)
    open_to_change = [name for name, reference in references.items() if reference.mask_by != "people"]
    estimates = {
        name: estimate
        for name, estimate in method.estimate(scan.hu, open_to_change).items()
        if _credible(estimate, references[name], scan)
    }
    labels = scan.labels * ~np.isin(scan.labels, [organs.index(name) + 1 for name in estimates])
    strongest = np.where(labels, np.float32(np.inf), np.float32(0.5))
    for name, estimate in estimates.items():
        reference = references[name]
        if reference.box_by == "model":
            cut = tuple(np.array(SIDES)[cut_walls(estimate, scan.hu, scan.hu.grid)].tolist())
            reference = Reference(estimate.box.intersection(scan.hu.box), "model", "model", cut)
        references[name] = replace(reference, mask_by="model")
        assert reference.box is not None
        block, part = scan.hu.grid.slices_of(reference.box), scan.hu.cropped(reference.box)
        probability = estimate.confidence_map.resampled(part.box, part.shape).values
        labels[block][probability > strongest[block]] = organs.index(name) + 1
        np.maximum(strongest[block], probability, out=strongest[block])
    return labels, references


def _credible(estimate: Estimate, reference: Reference, scan: LabelledScan) -> bool:
    box = estimate.box.intersection(scan.hu.box)
    global_logit, local_logit = estimate.evidence[:2]
    if box is None or local_logit < 0:
        return False
    if reference.box is None:
        return reference.box_by == "model" and min(global_logit, local_logit) > SURE_LOGIT
    return box.iou(reference.box) > AGREEING_IOU
