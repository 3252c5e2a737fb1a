"""Training scans painted from label maps that have no image, inside another patient's body wall."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from organloc.core.geometry import OUTWARD, SIDES, Box
from organloc.core.raster import Raster
from organloc.reading import open_volume
from organloc.reading.working_image import working_labels
from organloc.training.ct.phantoms import smooth_noise
from organloc.training.datasets.case import Case, Dataset, LabelledScan, Reference

FRAME = ("liver", "spleen", "kidney_left", "kidney_right")  # the organs whose common box is matched
# What is painted, with its HU without contrast and in the portal phase.
PAINTED = {
    "liver": (52, 110),
    "spleen": (45, 115),
    "kidney_left": (32, 165),
    "kidney_right": (32, 165),
    "gallbladder": (12, 16),
    "stomach": (32, 70),
    "pancreas": (36, 85),
    "adrenal_gland_left": (20, 60),
    "adrenal_gland_right": (20, 60),
    "aorta": (42, 165),
    "inferior_vena_cava": (40, 110),
    "portal_vein_and_splenic_vein": (40, 160),
    "esophagus": (32, 55),
}
WEIGHT = 3.5  # all the painted scans together are shown as often as this many real ones


def painted_cases(dataset: Dataset, shapes: Path, count: int, seed: int = 0) -> tuple[Case, ...]:
    """``count`` cases, each from one of the label maps in ``shapes`` and one abdomen of ``dataset``."""
    listing = json.loads((shapes / "shapes.json").read_text())
    donors = [case for case in listing["cases"] if {*FRAME, "stomach"} <= set(case["present"])]
    hosts = [case for case in dataset.cases if case.exact_spacing and _is_host(case.load())]
    rng = np.random.default_rng(seed)
    cases = []
    for number in range(count):
        donor, host = donors[number % len(donors)], hosts[rng.integers(len(hosts))]
        load = partial(
            _painted, host, shapes / donor["labels"], listing["label_ids"], dataset.organs, [seed, number]
        )
        cases.append(
            Case(
                f"painted-{number}",
                host.patient,
                "train",
                load,
                hu_window=(-200, 300),
                weight=WEIGHT / count,
                anchored_levels=False,
            )
        )
    return tuple(cases)


def _is_host(scan: LabelledScan) -> bool:
    references = [scan.references.get(name) for name in (*FRAME, "stomach")]
    return all(each and each.box and not each.cut for each in references) and "gallbladder" in scan.references


def _painted(
    host: Case, shape: Path, ids: dict[str, int], organs: tuple[str, ...], seed: list[int]
) -> LabelledScan:
    rng, whole = np.random.default_rng(seed), host.load()
    frame = Box.union(whole.references[name].box for name in FRAME)
    part = whole.hu.cropped(frame.grown((45, 55, 45)))
    old = whole.labels[whole.hu.slices_of(part.box)]
    new = _fitted(working_labels(open_volume(shape)), ids, organs, frame, part, rng)
    painted = [organs.index(name) + 1 for name in PAINTED]
    hu = part.values.astype(np.float32)
    phase = np.clip((np.median(hu[old == organs.index("spleen") + 1]) - 45) / 70, 0, 1.3)

    # The host's organs give way to fat and bowel. Its bones stay, to keep the new organs inside the ribs.
    erased = np.isin(old, painted)
    erased |= ndimage.binary_dilation(erased) & (old == 0)
    fat = np.median(hu[(hu > -130) & (hu < -50)]) if ((hu > -130) & (hu < -50)).any() else -100
    loops = np.clip(4 * (smooth_noise(hu.shape, rng.uniform(4, 8), rng) - rng.uniform(0.2, 1.2)), 0, 1)
    canvas = np.where(erased, fat + loops * rng.uniform(100, 170), hu)
    new[(hu > 150) & (old >= organs.index("skull") + 1)] = 0
    rim = ndimage.binary_dilation(new > 0) & (new == 0) & (canvas > fat) & (canvas < 150)
    canvas[rim] += ((fat - canvas) * np.clip(smooth_noise(hu.shape, 10, rng) * 0.4 + 0.4, 0, 1))[rim]
    for name, (plain, portal) in PAINTED.items():
        mask = new == organs.index(name) + 1
        if mask.any():
            block = ndimage.find_objects(mask.view(np.uint8))[0]
            level = plain + (portal - plain) * phase * rng.uniform(0.8, 1.2) + rng.normal(0, 7)
            canvas[block][mask[block]] = _texture(name, mask[block], level, phase, part.spacing, rng)[
                mask[block]
            ]
    changed = ndimage.gaussian_filter((erased | rim | (new > 0)).astype(np.float32), 0.5)
    canvas = ndimage.gaussian_filter(canvas, 0.45) + rng.normal(0, rng.uniform(3, 9), hu.shape)
    labels = np.where(new > 0, new, old * ~erased).astype(np.uint8)
    image = Raster((hu + changed * (canvas - hu)).astype(np.int16), part.box)
    return LabelledScan(image, labels, _references(whole, image, labels, organs))


def _fitted(
    donor: Raster,
    ids: dict[str, int],
    organs: tuple[str, ...],
    frame: Box,
    onto: Raster,
    rng: np.random.Generator,
) -> np.ndarray:
    """The donor's organs on the host's grid, stretched so that their frames match."""
    block = ndimage.find_objects(np.isin(donor.values, [ids[name] for name in FRAME]).view(np.uint8))[0]
    start, stop = np.array([(part.start, part.stop) for part in block]).T
    size = frame.size * rng.uniform(0.96, 1.02, 3)
    size[2] = (size[2] + (stop - start)[2] * donor.spacing[2]) / 2
    low = np.array([*(frame.centre - size / 2)[:2], frame.max[2] - size[2]])
    step = (stop - start) / size * onto.spacing
    offset = start + (onto.box.min - low) / onto.spacing * step + step / 2 - 0.5
    labels, strongest = np.zeros(onto.shape, np.uint8), np.full(onto.shape, 0.45, np.float32)
    for name in PAINTED:
        mask = (donor.values == ids[name]).astype(np.float32)
        share = ndimage.affine_transform(mask, step, offset, onto.shape, order=1)
        labels[share > strongest] = organs.index(name) + 1
        np.maximum(strongest, share, out=strongest)
    return labels


def _texture(
    name: str, mask: np.ndarray, level: float, phase: float, spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    shape = mask.shape
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), spacing)[1:-1, 1:-1, 1:-1]
    hu = level + smooth_noise(shape, 3, rng) * (12 if name == "pancreas" else 3)
    if name == "liver":  # vessels lie where two fields are both near zero
        vessels = np.hypot(smooth_noise(shape, 9, rng), smooth_noise(shape, 9, rng)) < 0.22
        hu += vessels * (depth > 9) * (60 * phase - 12)
    elif name.startswith("kidney"):
        hu -= (depth > 6) * (smooth_noise(shape, 3, rng) > 0) * rng.uniform(10, 70) * phase
    elif name == "gallbladder":
        hu += (depth < 3.5) * rng.uniform(0, 30)
    elif name == "stomach":
        food = (smooth_noise(shape, 1.5, rng) - 0.6).clip(0) * rng.choice([0, 0, -250])
        contents = rng.choice([10, 20, 35, rng.uniform(80, 350)]) + food
        contents[:, : round(shape[1] * rng.uniform(0, 0.45))] = -900  # gas gathers at the front
        hu = np.where(depth > rng.uniform(3.5, 7) + 1.5 * smooth_noise(shape, 8, rng).clip(0), contents, hu)
    return hu


def _references(
    host: LabelledScan, image: Raster, labels: np.ndarray, organs: tuple[str, ...]
) -> dict[str, Reference]:
    references = {}
    for name, block in zip(organs, ndimage.find_objects(labels, len(organs)), strict=True):
        if name in PAINTED or name in host.references:
            by = "people" if name in PAINTED else "model"
            box = block and image.grid.box_of([part.start for part in block], [part.stop for part in block])
            cut = np.array(SIDES)[OUTWARD * (image.box.walls - box.walls) < 0.5].tolist() if box else ()
            references[name] = Reference(box, by, by, tuple(cut))
    return references
