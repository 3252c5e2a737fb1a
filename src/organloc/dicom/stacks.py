"""Ordering parallel slices into stacks, and the grid that a stack lies on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import ROUNDING, VoxelGrid, missing_lengths
from organloc.dicom.images import Image
from organloc.dicom.passes import order_in_time, split_into_passes

SAME_POSITION = 0.02  # mm
OFF_LINE = 1.0  # mm that a slice may lie to the side of the others


class Stack(NamedTuple):
    images: list[Image]  # by increasing depth
    findings: tuple[Finding, ...]
    phase: str  # what tells it from other passes


def split_into_stacks(images: list[Image]) -> Iterator[Stack]:
    """Separate the passes over the same part of the body, such as two phases of contrast."""
    depth = dict(zip(images, _depths(images).tolist(), strict=True))
    for one_pass, labels in split_into_passes(images, depth):
        places = _by_place(one_pass, depth)
        layers = [[place[n] for place in places if len(place) > n] for n in range(max(map(len, places)))]
        # A few repeats are where two runs of the table overlap. More are passes of their own.
        kept = [layer for layer in layers if len(layer) > max(1, len(places) / 4)] or layers[:1]
        dropped = len(one_pass) - sum(map(len, kept))
        repeats = Finding(
            "repeated_slices", f"Left out {dropped} slices that repeat the position of another."
        )
        for number, layer in enumerate(kept, 1):
            findings = ((repeats,) if dropped else ()) + _spacing_findings(
                np.array([depth[i] for i in layer])
            )
            yield Stack(layer, findings, ", ".join(labels + (f"pass {number}",) * (len(kept) > 1)))


def grid_of(images: Sequence[Image]) -> VoxelGrid:
    """The grid of a stack. Its third axis joins the slices' positions, so gantry tilt is a shear."""
    first, positions, depths = images[0], np.array([image.position for image in images]), _depths(images)
    steps = (depths - depths[0]) / (depths[-1] - depths[0]) * (len(images) - 1)
    step = (positions[-1] - positions[0]) / (len(images) - 1)
    aside = np.linalg.norm(positions[0] + np.outer(steps, step) - positions, axis=1)
    if aside.max() > OFF_LINE:
        raise InputError(
            f"The slices do not form one stack: {images[int(aside.argmax())].file} lies {aside.max():.0f} mm "
            "to the side of the first and last. Put each reconstruction in a folder of its own."
        )
    directions = np.reshape(first.orientation, (2, 3))
    affine = np.eye(4)
    affine[:3, :2] = directions.T / np.linalg.norm(directions, axis=1) * first.spacing[::-1]
    affine[:3, 2], affine[:3, 3] = step, positions[0]
    even = np.abs(steps - np.arange(len(images))).max() * np.linalg.norm(step) <= ROUNDING
    return VoxelGrid((*first.shape[::-1], len(images)), affine, None if even else steps)


def _depths(images: Sequence[Image]) -> np.ndarray:
    return np.array([image.position for image in images]) @ images[0].normal


def _by_place(images: list[Image], depth: dict[Image, float]) -> list[list[Image]]:
    """The images at each depth, in the order that they were made, without copies of the same one."""
    places: list[list[Image]] = []
    for image in sorted(images, key=depth.__getitem__):
        if places and depth[image] - depth[places[-1][0]] < SAME_POSITION:
            places[-1].append(image)
        else:
            places.append([image])
    for place in places:
        if len(place) > 1:
            distinct = {_identity(image): image for image in reversed(place)}
            place[:] = [distinct[identity] for identity in sorted(distinct)]
    return places


def _identity(image: Image) -> tuple[Any, ...]:
    tags = image.tags
    # Without a UID, nothing shows that two files hold the same image.
    uid = tags.text("SOPInstanceUID") or str(image.file)
    return (
        order_in_time(image),
        tags.number("InstanceNumber"),
        tags.integer("InConcatenationNumber"),
        image.frame,
        uid,
    )


def _spacing_findings(depths: np.ndarray) -> tuple[Finding, ...]:
    steps = np.diff(depths)
    if len(steps) < 2:
        return ()
    gaps, usual = steps[missing_lengths(steps) > 0], np.sort(steps)[(len(steps) - 1) // 2]
    if len(gaps):
        count = "a gap" if len(gaps) == 1 else f"{len(gaps)} gaps"
        message = f"Slices are missing: {count} of up to {gaps.max():.3g} mm, where {usual:.3g} mm is usual."
        return (Finding("slice_gap", message),)
    if np.ptp(steps) > 2 * ROUNDING:
        message = (
            f"The slices are {steps.min():.3g} to {steps.max():.3g} mm apart; each is used where it lies."
        )
        return (Finding("uneven_slices", message),)
    return ()
