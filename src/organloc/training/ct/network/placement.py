"""Choosing what a training sample shows: which scan, where, how bent, and how much of it was scanned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from organloc.core.geometry import OUTWARD
from organloc.core.structures import structure
from organloc.ct.network.views import (
    COARSE_SPACING,
    FINE_SPACING,
    GLOBAL_SPACING,
    LIMB,
    POSE_VOXELS,
    VERTEBRAE,
)
from organloc.ct.network.zones import LARGE_BOX
from organloc.training.ct.network.pool import TrainingScan

FAR = 1e4  # mm: an edge that cuts nothing
MOST_CROP_VOXELS = 380_000
LARGEST_GLOBAL_VIEW = (60, 48, 64)  # voxels
SHORTEST_SLAB = 16.0  # mm
MIRROR = np.diag([-1.0, 1.0, 1.0])


@dataclass(eq=False)
class View:
    """A view into a scan. Its own positions are millimetres from its centre."""

    scan: TrainingScan
    shape: np.ndarray
    size: np.ndarray  # mm
    centre: np.ndarray  # in the scan
    linear: np.ndarray  # (3, 3): from view to scan
    warp: float = 0.0  # mm of elastic displacement
    # Places that are magnified or shrunk: each with its centre in the view, radius, and three strengths.
    bulges: list[tuple[np.ndarray, float, np.ndarray]] = field(default_factory=list)
    # The pretended scan's walls.
    scanned: np.ndarray = field(default_factory=lambda: OUTWARD * np.full(3, FAR))
    field_radius: float = FAR  # of the pretended scan circle
    padded: bool = False  # air lies beyond the scan, as in one that was resampled
    removed: int | None = None  # the output that is painted out
    focus: int | None = None  # the output that the view is centred on
    misplaced: bool = False  # turned or stretched beyond what the networks are to cope with
    mirrored: bool = False  # misplaced, but only where the two sides differ


class Placer:
    """Draws views from ``scans``. ``attention`` says how often each output is to be looked at."""

    def __init__(self, scans: list[TrainingScan], outputs: Sequence[str], attention: np.ndarray) -> None:
        self.scans, self.outputs = scans, outputs
        self.removable = np.array([structure(name).removable for name in outputs])
        chances = np.array([_usefulness(scan, np.equal(outputs, VERTEBRAE)) for scan in scans])
        self.by_output = chances / (chances.sum(axis=0) + 1e-12)
        self.attention = _shares(attention * chances.any(axis=0))
        self.made_up = _shares(np.array([scan.is_made_up for scan in scans]))
        self.limbs = _shares(
            np.array([(scan.kinds == LIMB).mean() * ~np.bool_(scan.is_made_up) for scan in scans])
        )
        self.real = _shares(
            np.array([scan.weight * (not scan.is_made_up) * scan.extent.prod() ** 0.5 for scan in scans])
        )

    def local_view(self, rng: np.random.Generator) -> View:
        """A crop round one structure, with its neighbours, or now and then one of anything."""
        if rng.random() < 0.07:
            scan, focus = self._draw(0.3 * self.made_up + 0.3 * self.limbs + 0.4 * self.real, rng), None
            walls = rng.choice(scan.tissue) + OUTWARD * np.full(3, 45.0)
        else:
            focus = int(rng.choice(len(self.attention), p=self.attention))
            scan = self._draw(self.by_output[:, focus], rng)
            walls = scan.walls[focus].copy()
        size, is_spine = walls[1] - walls[0], focus is not None and self.outputs[focus] == VERTEBRAE
        coarse = rng.random() < (0.55 if size.prod() > LARGE_BOX else 0.08) and not is_spine
        spacing = COARSE_SPACING if coarse else FINE_SPACING
        room = rng.uniform(6, 20, 3) if is_spine else rng.uniform(10, 30, 3) + rng.choice([0, 0, 20])
        shape = np.clip(size / spacing + room, 40, (96, 80, 128 if is_spine else 96))
        shape *= min(1, (MOST_CROP_VOXELS / shape.prod()) ** (1 / 3))
        shape = 8 * np.round(shape / 8).astype(int)
        centre = walls.mean(axis=0) + rng.uniform(-1, 1, 3) * (np.abs(shape * spacing - size) * 0.45 + 6)
        scale = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.06, 3))
        view = View(
            scan, shape, shape * spacing, centre, _rotation(rng) * scale, rng.uniform(0, 6), focus=focus
        )
        if not coarse and rng.random() < 0.12:  # on the scan's own voxels, with no blur from interpolation
            step = np.where(np.abs(scan.spacing / spacing - 1) < 0.15, scan.spacing, spacing)
            view.centre, view.linear, view.warp = (centre / step).round() * step, np.diag(step / spacing), 0
        elif focus is not None and not is_spine and rng.random() < 0.6:
            for _ in range(rng.integers(1, 3)):
                place = np.linalg.solve(view.linear, walls[0] + rng.beta(2, 2, 3) * size - centre)
                radius = float(np.clip(rng.uniform(0.3, 0.7) * size.mean(), 20, 60))
                view.bulges.append(
                    (place, radius, np.clip(rng.normal(0.1, 0.13) + rng.normal(0, 0.15, 3), -0.35, 0.45))
                )
        view.scanned = _edges_near(walls - centre, rng)
        view.padded = rng.random() < 0.08
        if focus is not None and self.removable[focus]:
            view.removed = focus if rng.random() < 0.2 else None
        elif rng.random() < 0.25:
            view.removed = self._removable_in(scan, rng)
        return view

    def global_view(self, rng: np.random.Generator) -> View:
        """The whole width of a body, over any length of it."""
        by_structure = self.by_output @ _shares(self.attention**0.5)
        scan = self._draw(
            0.08 * self.made_up + 0.07 * self.limbs + 0.3 * self.real + 0.55 * by_structure, rng
        )
        linear = _rotation(rng, 1.2) * np.exp(rng.normal(0, 0.13) + rng.normal(0, 0.07, 3))
        misplaced = rng.random() < 0.09 and not scan.is_made_up and (scan.kinds != LIMB).any()
        pose = _wrong_pose(rng) if misplaced else np.eye(3)
        view = _framed(scan, linear @ pose, rng)
        view.mirrored = pose is MIRROR
        shape = np.minimum(
            4 * np.ceil((view.size + rng.uniform(0, 16, 3)) / GLOBAL_SPACING / 4), LARGEST_GLOBAL_VIEW
        )
        shift = rng.uniform(-0.5, 0.5, 3) * np.abs(view.size - shape * GLOBAL_SPACING) * (0.5, 0.5, 1)
        view.centre, view.scanned = view.centre + view.linear @ shift, view.scanned - shift
        view.shape, view.size, view.misplaced = shape.astype(int), shape * GLOBAL_SPACING, misplaced
        view.warp, view.padded = rng.uniform(0, 10), rng.random() < 0.12
        if rng.random() < 0.35:
            view.removed = self._removable_in(scan, rng)
        return view

    def pose_view(self, rng: np.random.Generator) -> View:
        """A body that fills a cube, whatever its size, turned by any angle about its long axis."""
        scan = self._draw(0.08 * self.made_up + 0.07 * self.limbs + 0.85 * self.real, rng)
        turn = Rotation.from_euler("z", rng.uniform(0, 360) * (rng.random() < 0.35), degrees=True).as_matrix()
        tilt = _rotation(rng) if rng.random() < 0.7 else np.eye(3)
        view = _framed(scan, tilt @ np.diag(np.exp(rng.normal(0, 0.04, 3))) @ turn, rng)
        view.size[2] = np.min([view.size[2], view.scanned[1, 2] - view.scanned[0, 2]])
        view.shape, view.warp, view.padded = np.full(3, POSE_VOXELS), rng.uniform(0, 8), True
        return view

    def _removable_in(self, scan: TrainingScan, rng: np.random.Generator) -> int | None:
        candidates = np.flatnonzero(self.removable & scan.present)
        return int(rng.choice(candidates)) if len(candidates) else None

    def _draw(self, chances: np.ndarray, rng: np.random.Generator) -> TrainingScan:
        return self.scans[rng.choice(len(self.scans), p=_shares(chances))]


def batches(draw: Callable[[], View], size: int) -> Iterator[list[View]]:
    """Endless batches of ``size`` views that were drawn with about one shape, and are given exactly one."""
    waiting: list[View] = []
    while True:
        waiting += [draw() for _ in range(12 * size - len(waiting))]
        shape = waiting[0].shape
        batch = sorted(waiting, key=lambda view: np.abs(np.log(view.shape / shape)).sum())[:size]
        for view in batch:
            waiting.remove(view)
            view.size, view.shape = view.size * shape / view.shape, shape
        yield batch


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or 1)


def _usefulness(scan: TrainingScan, is_spine: np.ndarray) -> np.ndarray:
    """Of each structure as an example: most when it is whole, sharp and labelled by people."""
    sharpness = 0.3 if scan.spacing[0] > 4.8 else 0.6 if scan.spacing[0] > 3.6 else 1
    trust = np.where(scan.has_neck & is_spine, 1, scan.trust)  # necks are rare, and the hardest to count
    return scan.weight * sharpness * scan.present * (0.5 + 3.5 * trust**2) * np.where(scan.whole, 1, 0.35)


def _framed(scan: TrainingScan, linear: np.ndarray, rng: np.random.Generator) -> View:
    """A view round as much of the body as a pretended scan holds, which may be short or narrow."""
    places = np.linalg.solve(linear, (scan.tissue - scan.extent / 2).T).T
    scanned = OUTWARD * np.full(3, FAR)
    if rng.random() < 0.55:
        length = (
            np.exp(rng.uniform(np.log(SHORTEST_SLAB), np.log(300)))
            if rng.random() < 0.5
            else rng.uniform(120, 400)
        )
        scanned[:, 2] = rng.choice(places[:, 2]) + OUTWARD[:, 0] * length / 2
    if rng.random() < 0.15:
        middle = rng.choice(places[:, :2]) * rng.choice([0.3, 1])
        scanned[:, :2] = middle + OUTWARD * rng.uniform(65, 180) * rng.uniform(0.85, 1.15, 2)
    inside = places[((places > scanned[0] - 8) & (places < scanned[1] + 8)).all(axis=1)]
    if len(inside) < 3:
        inside, scanned = places, OUTWARD * np.full(3, FAR)
    walls = np.array([inside.min(axis=0), inside.max(axis=0)]) + OUTWARD * rng.uniform(2, 36, (2, 3)) * (
        1,
        1,
        0.2,
    )
    walls = np.clip(walls, *scanned)
    size, middle = np.maximum(walls[1] - walls[0], SHORTEST_SLAB), walls.mean(axis=0)
    view = View(
        scan, np.zeros(3, int), size, scan.extent / 2 + linear @ middle, linear, scanned=scanned - middle
    )
    view.field_radius = rng.uniform(90, 200) if rng.random() < 0.1 else FAR
    return view


def _edges_near(walls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scan edges that sometimes cut a box, often right at a wall, where the status is hardest to tell."""
    share = np.choose(rng.integers(3, size=3), [0, 1, rng.random(3)])
    edge = walls[0] + share * (walls[1] - walls[0]) + rng.normal(0, 8, 3)
    cuts = rng.random(3) < (0.025, 0.025, 0.25)
    keeps_low = (rng.random(3) < 0.5) if rng.random() < 0.3 else edge > 0
    depth = np.where(rng.random(3) < 0.15, rng.uniform(20, 90, 3), FAR)
    low, high = np.where(keeps_low, edge - depth, edge), np.where(keeps_low, edge, edge + depth)
    return np.array([np.where(cuts, low, -FAR), np.where(cuts, high, FAR)])


def _wrong_pose(rng: np.random.Generator) -> np.ndarray:
    """Turned, with its axes in another order, or with a spacing or size that is far off."""
    stretch = np.exp(rng.choice([-1, 1]) * rng.uniform(np.log(1.9), np.log(3.5)))
    order = np.eye(3)[[(0, 2, 1), (2, 1, 0), (1, 2, 0), (2, 0, 1)][rng.integers(4)], :] * rng.choice(
        [-1, 1], 3
    )
    turn = Rotation.from_euler("z", rng.uniform(60, 300), degrees=True).as_matrix()
    upside_down = np.diag([*rng.choice([-1, 1], 2), -1])
    return [turn, order, upside_down, np.diag([1, 1, stretch]), np.eye(3) * stretch, MIRROR, MIRROR][
        rng.integers(7)
    ]


def _rotation(rng: np.random.Generator, strength: float = 1.0) -> np.ndarray:
    return Rotation.from_rotvec(strength * rng.normal(0, (7, 6, 9)), degrees=True).as_matrix()
