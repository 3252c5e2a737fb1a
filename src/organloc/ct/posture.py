"""Finding how a body lies and how large it is, and noticing a header that the anatomy contradicts.

The pose network proposes, and the whole-body fit decides. An ordinary scan costs one look from each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import permutations

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import FLIPS
from organloc.core.volume import Volume
from organloc.ct.body import Body
from organloc.ct.frames import is_aligned, moved_box, moved_image
from organloc.ct.gaps import parts_of
from organloc.ct.pose import AXIS_ORDERS, FLIPS_ALONE, Pose, guess_pose
from organloc.reading.working_image import LARGEST_SCAN, LONGEST_SCAN, WorkingImage
from organloc.threads import both

SLIGHT_TURN = 22.0  # degrees about the long axis, which the networks cope with
USUAL_SIZES = (0.84, 1.2)  # of an average adult; the networks cope with these too
PLAIN_SIZES, POSSIBLE_SIZES = (0.7, 1.35), (0.28, 1.9)  # past the first, a finding says so
SLIGHT_DISTORTION, POSSIBLE_DISTORTION = 1.3, 1.6  # the ratio of the stretches of two axes
LONGEST_TRUNK = 700.0  # mm that the pose network is shown: it takes a body with legs for a stretched trunk
SHORTEST_TRUNK = 40.0  # mm, in which it can tell a size
NARROW_CROP = 240.0  # mm; in less, a limb with a tumour can look like a trunk that lies wrongly
SURE_STRETCH = 0.1  # of ``Pose.doubt``
CLEAR_AXIS = 0.4  # the length from which one of the pose network's axes is believed
FITS, FITS_NOT = 0.2, 0.7  # of ``Body.misfit``
CLEARLY_BETTER = (1.1, 0.7)  # a factor on the fit, and an amount on top
FEWEST_STRUCTURES = 10.0  # in plain sight, for the anatomy to overrule a header's spacing


@dataclass(frozen=True, eq=False)
class Posture:
    """The steps from the header's frame to that of an upright, average adult, in the order of the fields."""

    respacing: np.ndarray = field(default_factory=lambda: np.ones(3))  # if it lists them in another order
    stretch: np.ndarray = field(default_factory=lambda: np.ones(3))
    turn: np.ndarray = field(default_factory=lambda: np.eye(3))  # may also mirror
    sides_are_known: bool = True

    @property
    def upright(self) -> np.ndarray:
        return self.turn * self.respacing

    @property
    def matrix(self) -> np.ndarray:
        return self.upright * self.stretch

    @property
    def size(self) -> float:
        """Beside an average adult's."""
        return float(self.stretch.prod() ** (-1 / 3))

    @property
    def is_possible(self) -> bool:
        is_even = _distortion(self.stretch) < POSSIBLE_DISTORTION
        return is_even and POSSIBLE_SIZES[0] < self.size < POSSIBLE_SIZES[1]

    @property
    def sides_are_doubtful(self) -> bool:
        """A mirror image may be a true situs inversus."""
        return not self.sides_are_known or bool(np.linalg.det(self.turn) < 0 and self.turn[0, 0] < 0)

    @property
    def findings(self) -> Iterator[Finding]:
        if not np.array_equal(self.upright, np.eye(3)):
            message = (
                f"The header contradicts the anatomy, which fits when {self._repair()}. "
                "The boxes follow the anatomy; their coordinates and cut sides are those of the header."
            )
            if self.sides_are_doubtful:
                message += " Left and right may have changed places: check them."
            yield Finding("orientation_contradicted", message)
        if not PLAIN_SIZES[0] < self.size < PLAIN_SIZES[1]:
            message = (
                f"The body is {self.size:.1f} times an average adult's size. If it is not, check the spacing."
            )
            yield Finding("unusual_size", message)

    def _repair(self) -> str:
        turn = self.turn
        if np.array_equal(np.abs(turn), np.eye(3)):
            repair = "flipped " + " and ".join(FLIPS[axis] for axis in np.flatnonzero(np.diag(turn) < 0))
        elif turn[2, 2] == 1 and np.linalg.det(turn) > 0:
            repair = f"turned by {np.degrees(np.arccos(turn[0, 0])):.0f}° about its long axis, as on one side"
        else:
            axes = ["-"[: int(row[np.abs(row).argmax()] < 0)] + "xyz"[np.abs(row).argmax()] for row in turn]
            repair = "its left, back and top are taken to lie along {}, {} and {}".format(*axes)
        return repair + (
            "" if (self.respacing == 1).all() else ", and the voxel sizes to be in another order"
        )


@dataclass(frozen=True, eq=False)
class _Trial:
    posture: Posture
    working: WorkingImage

    @cached_property
    def body(self) -> Body | None:
        size = moved_box(self.working.hu.box, self.posture.matrix).size
        if size.max() > LONGEST_SCAN or size.prod() > LARGEST_SCAN:
            return None
        return Body.seen_in(moved_image(self.working, self.posture.matrix).hu)

    @property
    def fit(self) -> float:
        return self.body.fit if self.body else 0.0

    @property
    def fits(self) -> bool:
        return bool(self.body and self.body.is_recognised and self.body.misfit < FITS)

    def beats(self, other: "_Trial") -> bool:
        return self.fits and self.fit > CLEARLY_BETTER[0] * other.fit + CLEARLY_BETTER[1]


def find_posture(volume: Volume, working: WorkingImage, *, must_fit: bool) -> Posture:
    """With ``must_fit``, refuses a trunk that no reordering of its axes makes possible."""
    # What is interpolated across a long gap has no body's shape.
    working = replace(working, hu=max(parts_of(working), key=lambda part: part.values.size))
    best = given = _Trial(Posture(), working)
    pose, body = both(partial(guess_pose, working.hu), lambda: given.body)
    misfit = body.misfit if body else 0.0
    shown = working.hu
    if body and shown.box.size[2] > LONGEST_TRUNK:
        trunk = shown.cropped(body.trunk_within(LONGEST_TRUNK))
        seen = body if misfit < FITS else Body.seen_in(trunk)
        if seen.misfit < FITS and seen.fit > FEWEST_STRUCTURES:
            shown, pose, misfit = trunk, guess_pose(trunk), seen.misfit
    if misfit < FITS and (
        pose.trunk < 0.5
        or shown.box.size[2] < SHORTEST_TRUNK
        or (_is_upright(pose) and (_sized(pose.stretch, pose.doubt) == 1).all())
    ):
        return given.posture

    only_size_is_odd = misfit < FITS and _is_upright(pose)
    pose = guess_pose(shown, looks=FLIPS_ALONE if only_size_is_odd else len(AXIS_ORDERS))
    respacing = _respacing(volume, pose)
    stretch = _sized(pose.stretch / respacing, pose.doubt)
    resized = _Trial(Posture(stretch=_sized(np.full(3, stretch.prod() ** (1 / 3)), pose.doubt)), working)
    if resized.fits and resized.fit > given.fit / CLEARLY_BETTER[0] and respacing.max() == 1:
        best = resized
    for turns in (_likely_turns(pose), AXIS_ORDERS):
        trials = [
            _Trial(Posture(respacing, stretch, turn, _tells_sides(pose, turn)), working) for turn in turns
        ]
        leader = trials[0]
        for trial in trials[1:]:
            leader = trial if trial.beats(leader) or (not leader.fits and trial.fit > leader.fit) else leader
        best = (
            leader
            if leader.beats(best) or (_is_plainly_distorted(leader, pose) and leader.fit > best.fit)
            else best
        )
        if best.fits or misfit < FITS_NOT:
            break
    if _distortion(best.posture.stretch) > 1 and not _is_plainly_distorted(best, pose):
        # The pose network misjudges the length of a very long scan, so a stretch has to earn its place.
        even = _Trial(replace(best.posture, stretch=_evenly_sized(stretch, pose.doubt)), working)
        best = even if even.fits and not best.beats(even) else best
    if not best.posture.is_possible and best.fit <= FEWEST_STRUCTURES:
        best = given  # any small block of tissue, enlarged enough, looks a little like a trunk
    if must_fit:
        is_wide = np.median(working.hu.box.size) > NARROW_CROP
        _refuse_impossible(best, volume, misfit > FITS_NOT and pose.trunk > 0.5 and is_wide)
    return best.posture


def _is_plainly_distorted(trial: _Trial, pose: Pose) -> bool:
    """A wrong spacing hardly lowers the fit, but it makes every millimetre wrong."""
    return (
        trial.fits
        and _distortion(trial.posture.stretch) > POSSIBLE_DISTORTION
        and pose.doubt.max() < SURE_STRETCH
    )


def _is_upright(pose: Pose) -> bool:
    return len(turns := _likely_turns(pose)) == 1 and np.array_equal(turns[0], np.eye(3))


def _likely_turns(pose: Pose) -> list[np.ndarray]:
    """The turn that the pose network sees, with its mirror image if the sides are unclear."""
    orders = np.array(AXIS_ORDERS)
    # The header is believed wherever the network is unsure.
    beliefs = pose.axes * np.array([[0.5], [1], [1]]) + np.diag([0.5, 1, 1]) * CLEAR_AXIS / 2
    turn = orders[(orders * beliefs).sum(axis=(1, 2)).argmax()]
    sideways, back, _ = turn @ pose.axes[1]
    angle = np.arctan2(sideways, back)
    if abs(np.degrees(angle)) > SLIGHT_TURN and np.hypot(sideways, back) > CLEAR_AXIS:
        cos, sin = np.cos(angle), np.sin(angle)
        turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ turn
    if np.array_equal(turn, np.eye(3)) or turn[0] @ pose.axes[0] > CLEAR_AXIS:
        return [turn]
    mirrored = turn * [[-1], [1], [1]]
    on_one_side = turn[2, 2] == 1 and abs(turn[0, 0]) < 1
    return sorted([turn, mirrored], key=lambda each: -np.linalg.det(each) if on_one_side else -np.trace(each))


def _tells_sides(pose: Pose, turn: np.ndarray) -> bool:
    """A pelvis or a head is alike on both sides, so only a patient's own turn is taken on trust."""
    is_natural = np.linalg.det(turn) > 0 and turn[2, 2] == 1 and (turn[0, 0] > -1 or not is_aligned(turn))
    return bool(is_natural or turn[0] @ pose.axes[0] > CLEAR_AXIS)


def _respacing(volume: Volume, pose: Pose) -> np.ndarray:
    """The factors that give each axis another's voxel size, if that makes an impossible shape possible."""
    directions = np.abs(volume.grid.affine[:3, :3]) / volume.grid.spacing
    sizes = volume.grid.spacing[directions.argmax(axis=1)]
    factors = min(
        (np.array(order) / sizes for order in permutations(sizes)),
        key=lambda f: _distortion(pose.stretch / f),
    )
    helps = _distortion(pose.stretch / factors) < min(
        POSSIBLE_DISTORTION, _distortion(pose.stretch) / SLIGHT_DISTORTION
    )
    is_reordered = np.abs(pose.axes[2]).argmax() != 2
    return factors if helps and is_reordered and volume.grid.slice_steps is None else np.ones(3)


def _sized(stretch: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """As much of ``stretch`` as the networks need."""
    return stretch if _distortion(stretch) > SLIGHT_DISTORTION else _evenly_sized(stretch, doubt)


def _evenly_sized(stretch: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    common = np.exp(np.average(np.log(stretch), weights=doubt**-2))
    return np.full(3, 1.0 if USUAL_SIZES[0] < 1 / common < USUAL_SIZES[1] else common)


def _distortion(stretch: np.ndarray) -> float:
    return float(stretch.max() / stretch.min())


def _refuse_impossible(best: _Trial, volume: Volume, is_misplaced_trunk: bool) -> None:
    posture = best.posture
    voxel = " × ".join(f"{mm:.3g}" for mm in volume.grid.spacing)
    if not posture.is_possible:
        likely = np.linalg.norm(
            posture.stretch[:, None] * posture.respacing[:, None] * volume.grid.affine[:3, :3], axis=0
        )
        raise InputError(
            f"{volume.name} has voxels of {voxel} mm by its header, which gives the body an impossible "
            "shape or size. An adult's anatomy fits voxels of about "
            f"{' × '.join(f'{mm:.2g}' for mm in likely)} mm. Correct the spacing in the header."
        )
    if is_misplaced_trunk and not best.fits:
        raise InputError(
            f"{volume.name} seems to show a trunk, but its anatomy fits no order of the axes. Check the "
            f"spacing ({voxel} mm) and the orientation in its header."
        )
