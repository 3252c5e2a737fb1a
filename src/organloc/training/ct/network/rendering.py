"""Turning a view into a warped image and its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.compiled import kernel
from organloc.core.structures import structure
from organloc.ct.network.views import OUTSIDE
from organloc.reading.intensities import AIR
from organloc.training.ct.network import appearance
from organloc.training.ct.network.placement import View

# Labels are taught this far past a pretended edge, so that a wall near it is placed without bias.
EXTRAPOLATION = 10.0  # mm
BLURRED_FROM = 6.0  # mm a voxel
KNOT_VOXELS = 4  # between the places at which a warp is worked out


@dataclass(frozen=True, eq=False)
class Sample:
    """Every array is (x, y, z), and ``position`` (3, x, y, z)."""

    view: View
    hu: np.ndarray
    first: np.ndarray  # the label that fills most of each voxel
    second: np.ndarray  # the one that fills the rest
    share: np.ndarray  # of the first
    known: np.ndarray  # where the labels can be taught
    position: np.ndarray  # mm in the scan


def render(view: View, outputs: Sequence[str], rng: np.random.Generator) -> Sample:
    scan, voxel = view.scan, view.size / view.shape
    position = _positions(view, rng)
    source = scan.blurred if voxel[:2].mean() > BLURRED_FROM else scan.hu
    shifts = appearance.label_shifts(scan, outputs, rng)
    sharpness = rng.choice([1, rng.uniform(1, 1.8)])
    hu, first, second, share, in_source = _sampled(
        source, scan.labels, position, scan.spacing, shifts, sharpness
    )

    places = np.ix_(
        *(
            (np.arange(n, dtype=np.float32) + 0.5 - n / 2) * np.float32(mm)
            for n, mm in zip(view.shape.tolist(), voxel, strict=True)
        )
    )
    if rng.random() < 0.4:
        hu[first == scan.clutter] = max(AIR, hu.min())
    if view.removed is not None:
        removed = scan.members[:, view.removed]
        appearance.paint_out(
            hu, removed[first] | removed[second], ~scan.members.max(axis=1)[first], voxel, rng
        )
        first[removed[first]], second[removed[second]] = 0, 0
    elif view.focus is not None and rng.random() < 0.2:
        appearance.add_lesions(hu, scan.members[first, view.focus] * share, voxel, rng)
    hollow = [
        number for number, name in enumerate(outputs) if structure(name).hollow and scan.present[number]
    ]
    if hollow and rng.random() < 0.12:
        appearance.add_layer(
            hu, scan.members[first, view.focus if view.focus in hollow else rng.choice(hollow)] * share, rng
        )
    if view.focus is None:
        appearance.add_surroundings(hu, first == scan.clutter, places, rng)

    in_circle = places[0] ** 2 + places[1] ** 2 < view.field_radius**2
    scanned = in_source & _within(places, view.scanned, 0)
    hu = appearance.vary_scanner(
        np.where(in_circle & (scanned | (not view.padded)), hu, np.float32(AIR)), voxel, rng
    )
    if not view.padded:
        hu[~scanned] = OUTSIDE
    known = in_source & in_circle & _within(places, view.scanned, EXTRAPOLATION)
    return Sample(view, hu, first, second, share, known, position)


def _within(places: Sequence[np.ndarray], walls: np.ndarray, slack: float) -> np.ndarray:
    x, y, z = (
        (along >= low - slack) & (along <= high + slack)
        for along, (low, high) in zip(places, walls.T, strict=True)
    )
    return x & y & z


def _positions(view: View, rng: np.random.Generator) -> np.ndarray:
    """Worked out at a few knots, and interpolated."""
    knots = view.shape // KNOT_VOXELS + 2
    reach = view.size * (1 - 1 / view.shape) / 2  # the outermost voxels' centres
    places = np.array(np.meshgrid(*map(np.linspace, -reach, reach, knots), indexing="ij"))
    for centre, radius, strength in view.bulges:
        offsets = places - centre[:, None, None, None]
        places = places - strength[:, None, None, None] * offsets * np.exp(
            -(offsets**2).sum(axis=0) / (2 * radius**2)
        )
    places = np.einsum("ij,jxyz->ixyz", view.linear, places) + view.centre[:, None, None, None]
    for grain, share in ((90.0, 1.0), (35.0, 0.3)):
        places += [
            view.warp * share * appearance.smooth_field(knots, view.size / grain, rng) for _ in range(3)
        ]
    return np.array([appearance.enlarged(along, view.shape) for along in places])


@kernel(fastmath=True)
def _sampled(
    hu: np.ndarray,
    labels: np.ndarray,
    position: np.ndarray,
    spacing: np.ndarray,
    shifts: np.ndarray,
    sharpness: float,
) -> tuple[np.ndarray, ...]:
    """Trilinear HU, with each label's shift added, and the two labels round each place."""
    shape = position.shape[1:]
    values, share = np.empty(shape, np.float32), np.empty(shape, np.float32)
    first, second = np.empty(shape, labels.dtype), np.empty(shape, labels.dtype)
    inside = np.empty(shape, np.bool_)
    corner, near, sharp = np.empty((3, 2), np.int64), np.empty((3, 2)), np.empty((3, 2))
    for i, j, k in np.ndindex(shape):
        within = True
        for axis in range(3):
            last = hu.shape[axis] - 1
            index = position[axis, i, j, k] / spacing[axis] - 0.5
            within &= -0.5 <= index <= last + 0.5
            index = min(max(index, 0.0), last)
            corner[axis, 0] = int(index)
            corner[axis, 1] = min(corner[axis, 0] + 1, last)
            near[axis, 1] = index - corner[axis, 0]
            sharp[axis, 1] = min(max((near[axis, 1] - 0.5) * sharpness + 0.5, 0.0), 1.0)
            near[axis, 0], sharp[axis, 0] = 1 - near[axis, 1], 1 - sharp[axis, 1]
        own = labels[
            corner[0, int(near[0, 1] > 0.5)],
            corner[1, int(near[1, 1] > 0.5)],
            corner[2, int(near[2, 1] > 0.5)],
        ]
        other, strongest, value, filled = own, 0.0, 0.0, 0.0
        for a in range(2):
            for b in range(2):
                for c in range(2):
                    voxel, label = (
                        hu[corner[0, a], corner[1, b], corner[2, c]],
                        labels[corner[0, a], corner[1, b], corner[2, c]],
                    )
                    shift = shifts[label] if voxel > appearance.ENHANCING else 0.0
                    value += sharp[0, a] * sharp[1, b] * sharp[2, c] * (voxel + shift)
                    weight = near[0, a] * near[1, b] * near[2, c]
                    if label == own:
                        filled += weight
                    elif weight > strongest:
                        other, strongest = label, weight
        values[i, j, k], first[i, j, k], second[i, j, k] = value, own, other
        share[i, j, k], inside[i, j, k] = filled, within
    return values, first, second, share, inside
