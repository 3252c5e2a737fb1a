"""Telling apart the passes of one series: contrast, cardiac or respiratory phases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from organloc.dicom.images import Image

EVEN_STEPS = 0.25  # mm by which the steps of one pass may differ
MOST_PASSES = 200


class Mark(NamedTuple):
    """An attribute that can tell passes apart."""

    keyword: str
    label: str  # for messages
    layout: str = ""  # of the struct module, if it is binary
    is_sure: bool = True  # False: it can also vary within a pass, so a split must leave even stacks

    def value(self, image: Image) -> tuple[Any, ...]:
        tags = image.tags
        if self.layout:
            return tags.binary(self.keyword, self.layout)
        return tags.numbers(self.keyword) or (
            (np.inf, tags.text(self.keyword)) if tags.text(self.keyword) else ()
        )


MARKS = (
    Mark("NominalPercentageOfCardiacPhase", "cardiac phase {}%", "f"),
    Mark("NominalPercentageOfRespiratoryPhase", "respiratory phase {}%", "f"),
    Mark("TemporalPositionIndex", "time point {}", "I"),
    Mark("TemporalPositionIdentifier", "time point {}"),
    Mark("NominalCardiacTriggerDelayTime", "{} ms after the R peak", "d"),
    Mark("NominalRespiratoryTriggerDelayTime", "{} ms into the breath", "d"),
    Mark("TriggerTime", "{} ms after the trigger", is_sure=False),
    Mark("ActualCardiacTriggerDelayTime", "{} ms after the R peak", "d", is_sure=False),
    Mark("ActualRespiratoryTriggerDelayTime", "{} ms into the breath", "d", is_sure=False),
    Mark("TemporalPositionTimeOffset", "at {} s", "d", is_sure=False),
    Mark("CardiacCyclePosition", "{}"),
    Mark("RespiratoryCyclePosition", "{}"),
    Mark("ContrastBolusAgentPhase", "{}"),
    Mark("MonoenergeticEnergyEquivalent", "{} keV", "d"),
    Mark("KVP", "{} kV"),
    Mark("ConvolutionKernel", "kernel {}"),
)
# Acquisitions and stacks may also follow one another along the table, and then make one pass together.
RUNS = (
    Mark("AcquisitionNumber", "acquisition {}"),
    Mark("FrameAcquisitionNumber", "acquisition {}", "H"),
    Mark("StackID", "stack {}"),
)
# Free text and times are never shown.
LAST_RESORTS = tuple(
    Mark(keyword, "", is_sure=False)
    for keyword in (
        "FrameAcquisitionDateTime",
        "AcquisitionTime",
        "ScanOptions",
        "ImageComments",
        "ContentTime",
    )
)
Depths = Mapping[Image, float]
Pass = tuple[list[Image], tuple[str, ...]]  # and the labels that tell it from the others


def split_into_passes(images: list[Image], depth: Depths) -> list[Pass]:
    """Images at one depth can be left in a pass, where no attribute tells them apart for the whole of it."""
    dimensions = range(max(len(image.tags.get("DimensionIndexValues", b"")) for image in images) // 4)
    splits: list[Callable[[list[Image], Depths], list[Pass]]] = [
        *(partial(_overlapping, mark.value, mark) for mark in _varying(MARKS, images)),
        partial(_following, lambda image: (np.inf, image.image_type), Mark("", "{}")),
        *(partial(_following, mark.value, mark) for mark in _varying(RUNS, images)),
        *(
            partial(_overlapping, partial(_dimension, n), Mark("", "index {}", is_sure=False))
            for n in dimensions
        ),
        *(partial(_overlapping, mark.value, mark) for mark in _varying(LAST_RESORTS, images)),
    ]
    passes: list[Pass] = [(images, ())]
    for split in splits:
        passes = [(part, labels + own) for members, labels in passes for part, own in split(members, depth)]
    return passes


def order_in_time(image: Image) -> tuple[Any, ...]:
    """Sorts the images at one depth by phase, however they are numbered."""
    return tuple(mark.value(image) for mark in (*MARKS, *RUNS, *LAST_RESORTS[:2]))


def _varying(marks: tuple[Mark, ...], images: list[Image]) -> Iterator[Mark]:
    present = set().union(*(image.tags for image in images[:: max(len(images) // 16, 1)] + images[-3:]))
    return (
        mark
        for mark in marks
        if mark.keyword in present and len({i.tags.get(mark.keyword) for i in images}) > 1
    )


def _dimension(number: int, image: Image) -> tuple[Any, ...]:
    return image.tags.binary(
        "DimensionIndexValues", f"{len(image.tags.get('DimensionIndexValues', b'')) // 4}I"
    )[number : number + 1]


def _grouped(value: Callable[[Image], Hashable], images: list[Image]) -> dict[Any, list[Image]]:
    groups = defaultdict(list)
    for image in images:
        groups[value(image)].append(image)
    return dict(sorted(groups.items()))  # type: ignore[type-var]


def _label(mark: Mark, value: tuple[Any, ...]) -> tuple[str, ...]:
    if not (mark.label and value):
        return ()
    shown = f"{value[-1]:g}" if isinstance(value[-1], float | int) else value[-1].replace("\\", " ")
    return (mark.label.format(shown),)


def _overlapping(
    value: Callable[[Image], Hashable], mark: Mark, images: list[Image], depth: Depths
) -> list[Pass]:
    """Split if every value has a run of slices that overlaps every other's."""
    groups = _grouped(value, images)
    if 1 < len(groups) <= min(MOST_PASSES, len(images) // 2):
        depths = [np.unique([depth[image] for image in members]) for members in groups.values()]
        overlap = all(_overlap(one[[0, -1]], other[[0, -1]]) for one, other in combinations(depths, 2))
        if overlap and (mark.is_sure or all(np.ptp(np.diff(each)) <= EVEN_STEPS for each in depths)):
            return [(members, _label(mark, own)) for own, members in groups.items()]
    return [(images, ())]


def _following(
    value: Callable[[Image], Hashable], mark: Mark, images: list[Image], depth: Depths
) -> list[Pass]:
    """Join the values that follow one another along the table, and keep apart those that overlap."""
    passes: list[Pass] = []
    spans: list[list[tuple[float, float]]] = []
    for own, members in _grouped(value, images).items():
        low, high = min(map(depth.__getitem__, members)), max(map(depth.__getitem__, members))
        for (joined, _), taken in zip(passes, spans, strict=True):
            if low == high or not any(_overlap((low, high), span) for span in taken):
                joined += members
                taken.append((low, high))
                break
        else:
            passes.append((members, _label(mark, own)))
            spans.append([(low, high)])
    return passes if len(passes) > 1 else [(images, ())]


def _overlap(one: Any, other: Any) -> bool:
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return bool(shared > min(one[1] - one[0], other[1] - other[0]) / 4)
