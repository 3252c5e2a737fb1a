"""The synthetic torso as a labelled case, to simulate scouts from."""

from functools import cache

import numpy as np

from organloc.core.raster import Raster
from organloc.core.structures import group
from organloc.reading.example import example_labels, example_volume
from organloc.training.datasets.case import Case, LabelledScan, Reference
from organloc.training.scout.simulation.body import bounds, prepare_body

ORGANS = group("default")


@cache
def torso_scan():
    volume = example_volume()
    return labelled_scan(Raster(volume.voxels, volume.grid.box), example_labels())


def labelled_scan(hu, labels, **references):
    for index, organ in enumerate(ORGANS, 1):
        mask = labels == index
        slices = mask.any(axis=(0, 1))
        cut = ("inferior",) * int(slices[0]) + ("superior",) * int(slices[-1])
        references.setdefault(
            organ, Reference(bounds(mask, hu) if mask.any() else None, "model", "model", cut)
        )
    return LabelledScan(hu, labels, references)


def cropped_scan(box):
    scan = torso_scan()
    return labelled_scan(scan.hu.cropped(box), np.array(scan.labels[scan.hu.grid.slices_of(box)]))


def body_of(scan, patient="torso", hu_window=None):
    return prepare_body(Case(patient, patient, "train", lambda: scan, hu_window=hu_window), ORGANS)


@cache
def torso_body():
    return body_of(torso_scan())
