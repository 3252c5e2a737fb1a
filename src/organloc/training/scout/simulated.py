"""Labelled scout pairs from labelled CT scans. Their references are model-labelled."""

from collections.abc import Iterator, Sequence

import numpy as np

from organloc.core.geometry import Box
from organloc.core.scout import View
from organloc.core.structures import VERTEBRA_NAMES
from organloc.progress import track
from organloc.threads import thread_count, thread_map
from organloc.training.datasets.case import Dataset
from organloc.training.scout.pair import LabelledPair
from organloc.training.scout.simulation.appearance import Style, noise
from organloc.training.scout.simulation.body import Body, prepare_body
from organloc.training.scout.simulation.exposure import Scanner, expose
from organloc.training.scout.simulation.figure import Figure, Warp, unwarped
from organloc.training.scout.simulation.parts import CHEST_ORGANS, HEAD, ORGAN_PARTS, VOXEL, Part
from organloc.training.scout.simulation.pose import another_breath, random_pose
from organloc.training.scout.simulation.props import figure_without_torso
from organloc.training.scout.simulation.torso import Torso, complete_torso

VIEWS: tuple[View, ...] = ("ap", "lateral")
PARTIAL_SHARE = 0.2  # of the pairs of a whole chest show any stretch of the body, not a chest scout's
OTHER_REGIONS = ("neck", "head", "abdomen", "abdomen", "trunk", "anywhere")
NOISE_SHARE = 0.4  # of the pairs without a torso
OTHER_BREATH_SHARE = 0.35
BODIES_PER_PHANTOM = 25
SHORTEST_SCOUT = 90.0  # mm
PHANTOM = "phantom"  # the `patient` of a pair without a torso


def prepare_bodies(dataset: Dataset) -> list[Body]:
    """The scans that scouts can be simulated from."""
    bodies = thread_map(lambda case: prepare_body(case, dataset.organs), dataset.cases)
    return [body for body in bodies if body is not None]


def simulated_pairs(
    dataset: Dataset | Sequence[Body],
    *,
    per_case: int,
    seed: int,
    style: Style = "training",
    partial_share: float = PARTIAL_SHARE,
    warp: bool = True,
) -> Iterator[LabelledPair]:
    """``per_case`` pairs of each usable scan of ``dataset``, then a few of phantoms, legs and noise.

    Scans complete each other, so pass one split at a time. ``seed`` fixes every random choice, and ``style``
    is the image processing. ``partial_share`` of the pairs show another region than the chest. Without
    ``warp``, each patient keeps their own shape.
    """
    bodies = prepare_bodies(dataset) if isinstance(dataset, Dataset) else dataset

    def pairs_of(index: int) -> list[LabelledPair]:
        rng = np.random.default_rng([seed, index])
        if index >= len(bodies):
            return [phantom_pair(rng, style=style) for _ in range(per_case)]
        pairs = []
        for count in range(per_case):
            if count % 2 == 0:
                torso = complete_torso(bodies[index], bodies, rng)
            pairs.append(torso_pair(torso, rng, style=style, partial_share=partial_share, warp=warp))
        return pairs

    indices = range(len(bodies) + len(bodies) // BODIES_PER_PHANTOM)
    for start in track(indices[:: thread_count()], "Simulating scouts"):
        for pairs in thread_map(pairs_of, indices[start : start + thread_count()]):
            yield from pairs


def torso_pair(
    torso: Torso,
    rng: np.random.Generator,
    *,
    style: Style = "training",
    partial_share: float = PARTIAL_SHARE,
    warp: bool = True,
) -> LabelledPair:
    """Pose a torso, lay it on a random scanner, and take both scouts."""
    body, lungs = torso.body, torso.body.lungs
    offset = rng.uniform((-30, -150, -600), (30, 150, 600))  # patient coordinates tell nothing
    shape = random_pose(lungs, rng) if warp else (lambda points: points)

    def pose(points: np.ndarray) -> np.ndarray:
        return shape(points - offset)

    trunk = Box.from_walls(lungs.grown(25).walls + offset)
    anatomy = _posed_range(pose, trunk, torso.z_range)
    chest = _posed_range(pose, trunk, (lungs.min[2], lungs.max[2]))
    region = rng.choice(OTHER_REGIONS) if rng.random() < partial_share else "chest"
    if body.lung_cuts:
        region = "abdomen" if "superior" in body.lung_cuts else rng.choice(["neck", "neck", "head"])
    z_ranges = _z_ranges(region, chest, anatomy, rng)
    walls = Box.union(torso.figure.boxes.values()).grown(20).walls + offset
    # The landmarks need the whole chest, and the walls a little more than the scouts show.
    walls[:, 2] = min(z_ranges.min(), chest[0] - 60) - 15, max(z_ranges.max(), chest[1]) + 30
    poses = [pose] + [another_breath(pose, lungs, rng)] * (rng.random() < OTHER_BREATH_SHARE)
    figures = [Figure.empty(Box.from_walls(walls)) for _ in poses]
    for figure, each in zip(figures, poses, strict=True):
        figure.paste(torso.figure, each)

    boxes = _organ_boxes(figures, anatomy, body)
    known = {part: np.isfinite(box.walls) for part, box in boxes.items() if part not in torso.unlabelled}
    vertebrae = unwarped(torso.vertebrae, pose)
    scanner = Scanner.random(trunk, style, rng)
    views = {
        view: expose(
            figure,
            view,
            scanner,
            z_range,
            rng,
            walls_known=known,
            lung_cuts=body.lung_cuts,
            vertebrae=vertebrae,
        )
        for view, figure, z_range in zip(VIEWS, (figures[0], figures[-1]), z_ranges, strict=True)
    }
    own_parts = {*CHEST_ORGANS, *body.whole, *(HEAD if body.has_head else ())} - torso.unlabelled
    own = {part.name: box for part, box in boxes.items() if part in own_parts}
    is_own = np.isfinite(vertebrae + body.vertebrae).all(axis=(1, 2))
    own |= {VERTEBRA_NAMES[index]: Box.from_walls(vertebrae[index]) for index in np.flatnonzero(is_own)}
    return LabelledPair(body.patient, views, simulated=True, boxes=own, pristine=body.pristine)


def phantom_pair(rng: np.random.Generator, *, style: Style = "training") -> LabelledPair:
    """Scouts of a phantom, of legs or of noise, which show none of the organs."""
    figure = figure_without_torso(rng)
    scanner = Scanner.random(Box((-100, -100, 0), (100, 100, 1)), style, rng)
    z_range = (rng.uniform(-200, -60), rng.uniform(60, 200))
    known = {part: np.zeros((2, 3), bool) for part in ORGAN_PARTS}
    cuts = ("inferior", "superior")
    views = {
        view: expose(figure, view, scanner, z_range, rng, walls_known=known, lung_cuts=cuts) for view in VIEWS
    }
    if rng.random() < NOISE_SHARE:
        for each in views.values():
            each.scout.values[:] = noise(each.scout.values.shape, rng)
    return LabelledPair(PHANTOM, views, simulated=True)


def _posed_range(pose: Warp, trunk: Box, z_range: tuple[float, float]) -> tuple[float, float]:
    """The heights between which the whole posed trunk comes from within ``z_range``."""
    heights = trunk.centre[2] + np.arange(-900, 900, 6.0)
    sides = trunk.centre[:2] + trunk.size[:2] * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]]) / 3
    lines = np.stack([np.column_stack([np.tile(side, (len(heights), 1)), heights]) for side in sides])
    source = pose(lines)[..., 2]
    low, high = np.interp(z_range[0], source.min(0), heights), np.interp(z_range[1], source.max(0), heights)
    return float(low), float(high)


def _z_ranges(
    region: str, lungs: tuple[float, float], anatomy: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """(view, 2): where each scout ends and starts."""
    if region == "chest":
        ends = lungs[0] - rng.triangular(30, 90, 400), lungs[1] + rng.triangular(25, 60, 230)
    elif region == "neck":
        ends = lungs[1] - rng.uniform(-30, 140), lungs[1] + rng.uniform(130, 330)
    elif region == "head":
        ends = lungs[1] + rng.uniform(-20, 90), lungs[1] + rng.uniform(270, 400)
    elif region == "abdomen":
        ends = lungs[0] - rng.triangular(120, 480, 560), lungs[0] + rng.uniform(40, 220)
    elif region == "trunk":
        ends = lungs[0] - rng.uniform(380, 520), lungs[1] + rng.uniform(25, 90)
    else:
        middle, length = rng.uniform(*anatomy), rng.uniform(150, 520)
        ends = middle - length / 2, middle + length / 2
    ranges = np.array([ends, ends])
    if rng.random() < 0.3:
        ranges[rng.integers(2)] += rng.uniform(0, 90, 2) * (-1, 1)
    ranges[:, 1] = np.clip(ranges[:, 1], min(anatomy[0] + SHORTEST_SCOUT, anatomy[1]), anatomy[1])
    ranges[:, 0] = np.maximum(np.minimum(ranges[:, 0], ranges[:, 1] - SHORTEST_SCOUT), anatomy[0])
    return ranges


def _organ_boxes(figures: list[Figure], anatomy: tuple[float, float], body: Body) -> dict[Part, Box]:
    """Each organ's box over both breaths. Walls that the end of the anatomy may have cut are NaN."""
    ends = np.clip(anatomy, *figures[0].density.box.walls[:, 2])
    boxes = {}
    for part in ORGAN_PARTS:
        found = [figure.boxes[part] for figure in figures if part in figure.boxes]
        walls = Box.union(found).walls if found else np.full((2, 3), np.nan)
        cut = np.array([walls[0, 2] < ends[0] + VOXEL, walls[1, 2] > ends[1] - VOXEL])
        if part in CHEST_ORGANS and part not in body.whole:
            cut |= [side in body.lung_cuts for side in ("inferior", "superior")]
        walls[cut, 2] = np.nan
        if cut.any():
            walls[:, :2] = np.nan
        boxes[part] = Box.from_walls(walls)
    return boxes
