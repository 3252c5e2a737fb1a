"""Reading a patient's scouts from DICOM localizers."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.files import PathLike
from organloc.core.scout import ACROSS_AXIS, TUBE_SIDES, Scout, View
from organloc.core.source import Source
from organloc.dicom.images import Image
from organloc.dicom.pixels import Encoding, PixelReader, at_hand, stored_values
from organloc.dicom.series import Series, as_paths, find_series, scout_sets

USUAL_SOURCE_DISTANCE = 570.0  # mm; scanners lie within about 10% of it
PLAUSIBLE_SOURCE_DISTANCES = (400.0, 800.0)
MAX_TILT_DEGREES = 5.0
PADDING_GAP = 0.1  # padding lies beyond the image's values by this share of their range
# Which way is up in LPS, by the end of PatientPosition: supine, prone, and on the right or left side.
UP = {"S": (0, -1, 0), "P": (0, 1, 0), "DR": (1, 0, 0), "DL": (-1, 0, 0)}


@dataclass(frozen=True, eq=False)
class ScoutSet:
    """One or both views of one patient."""

    views: dict[View, Scout]
    findings: tuple[Finding, ...]
    source: Source

    @property
    def files(self) -> tuple[Path, ...]:
        return self.source.files


def read_scouts(paths: PathLike | Iterable[PathLike] | Series) -> ScoutSet:
    """Read the AP and lateral scouts in ``paths``: files, folders or archives. Other images are ignored."""
    if isinstance(paths, Series):
        given, series = [str(paths.path)], [paths]
    else:
        given = [os.fspath(path) for path in as_paths(paths)]
        series = find_series(given)
    chosen, findings = _choose(_localizers(series, ", ".join(given) or "an empty list of files"))
    described = {view: {"path": str(image.file), "frame": image.frame} for view, image in chosen.items()}
    files = tuple(
        dict.fromkeys(Path(image.file.path) for image in chosen.values() if not image.file.is_remote)
    )
    source = Source("dicom", given[0] if len(given) == 1 else tuple(given), files, {"views": described})
    return ScoutSet(
        {view: _scout(at_hand([image])[0], view) for view, image in chosen.items()}, tuple(findings), source
    )


def _localizers(series: list[Series], where: str) -> list[Image]:
    images = [image for one in series if one.kind == "scouts" for image in one.images]
    for one in series:
        if one.kind == "damaged" and not (images and "AXIAL" in one.tags.text("ImageType")):
            raise InputError(one.reason)
    if upright := [image for image in images if _view_of(image)]:
        return upright
    if images:
        raise InputError(
            f"The scout {images[0].file} is oblique. Only frontal and lateral views, within "
            f"{MAX_TILT_DEGREES:g} degrees, can be used."
        )
    if any(one.kind == "volume" or "single slice" in one.reason for one in series):
        raise InputError(
            f"{where} holds axial slices or reformats, and no scout (localizer). For a CT volume, use "
            "`organloc locate`."
        )
    if series:
        raise InputError(f"{where} holds no CT scout, only: {'; '.join(sorted({s.reason for s in series}))}.")
    raise InputError(f"{where} holds no DICOM images. Scouts are read from DICOM localizers.")


def _view_of(image: Image) -> View | None:
    directions = np.abs(np.reshape(image.orientation, (2, 3)))
    if (directions.max(axis=1) < math.cos(math.radians(MAX_TILT_DEGREES))).any():
        return None
    return "ap" if abs(image.normal[1]) > abs(image.normal[0]) else "lateral"


def _choose(images: list[Image]) -> tuple[dict[View, Image], list[Finding]]:
    by_view = {view: [image for image in images if _view_of(image) == view] for view in ACROSS_AXIS}
    if len(sets := scout_sets(images)) > 1:
        patients = {image.patient for image in images}
        whose = f"{len(patients)} patients" if len(patients) > 1 else f"{len(sets)} studies"
        raise InputError(
            f"These are scouts of {whose}, such as {sets[0].sources[0]} and {sets[1].sources[0]}. "
            "Give the files or the folder of one."
        )
    chosen: dict[View, Image] = {}
    findings = []
    for view, candidates in by_view.items():
        if candidates:
            chosen[view] = _best(candidates, partner=chosen.get("ap"))
        if len(candidates) > 1:
            message = (
                f"Of {len(candidates)} {view} scouts, used {chosen[view].file}. Name the files to choose."
            )
            findings.append(Finding("scout_chosen", message))
    frames = {image.tags.text("FrameOfReferenceUID") for image in chosen.values()} - {""}
    if len(frames) > 1 or len({image.tags.text("StudyInstanceUID") for image in images} - {""}) > 1:
        message = "The two scouts name different studies or frames of reference, so they may not line up."
        findings.append(Finding("scout_frames_differ", message))
    return chosen, findings


def _best(candidates: list[Image], *, partner: Image | None) -> Image:
    """The latest of the long originals, since a scout is repeated when the first was no good."""

    def length(image: Image) -> float:
        axis = int(abs(image.orientation[2]) > abs(image.orientation[5]))
        return image.shape[axis] * image.spacing[axis]

    longest = max(map(length, candidates))
    frame = partner and partner.tags.text("FrameOfReferenceUID")
    return max(
        candidates,
        key=lambda image: (
            not image.image_type.startswith("DERIVED"),
            image.tags.text("FrameOfReferenceUID") == frame,
            length(image) > 0.8 * longest,
            image.tags.text("AcquisitionTime"),
            -len(image.image_type),  # Philips adds a word for each filtered copy
            image.tags.number("InstanceNumber"),
        ),
    )


def _scout(image: Image, view: View) -> Scout:
    values, across = _values(image), ACROSS_AXIS[view]
    # Row n: the step in millimetres, and in the file's (column, row), along the array's axis n.
    steps = np.reshape(image.orientation, (2, 3))[::-1] * np.array(image.spacing)[:, None]
    file_steps = np.array([[0, 1], [1, 0]])
    if abs(steps[1, 2]) > abs(steps[0, 2]):
        values, steps, file_steps = values.T, steps[::-1], file_steps[::-1]
    down, right = -int(np.sign(steps[0, 2])), int(np.sign(steps[1, across]))
    rows, columns = (np.flatnonzero(~np.isnan(values).all(axis=axis)) for axis in (1, 0))
    if min(len(rows), len(columns)) < 2:
        raise InputError(f"The scout {image.file} is blank.")
    values = values[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1][::down, ::right]
    first = np.array([rows[::down][0], columns[::right][0]])
    origin = image.position + first @ steps
    spacing = abs(float(steps[1, across])), abs(float(steps[0, 2]))
    stated_centre = image.tags.binary("DataCollectionCenterPatient", "3d")
    middle = origin[across] + spacing[0] * (values.shape[1] - 1) / 2  # the detector is centred on the beam
    return Scout(
        view,
        np.ascontiguousarray(values),
        origin=(float(origin[across]), float(origin[2])),
        spacing=spacing,
        centre=float(stated_centre[across] if stated_centre else middle),
        source_distance=_source_distance(image),
        source_side=_source_side(image, view),
        to_file_pixel=np.column_stack([right * file_steps[1], down * file_steps[0], first @ file_steps])
        * 1.0,
    )


def _values(image: Image) -> np.ndarray:
    encoding = Encoding.of(image)
    (stored,) = stored_values([(PixelReader(image), image.frame)], encoding)
    values = encoding.real_values(stored.copy()).astype(np.float32)
    if image.tags.text("PhotometricInterpretation") == "MONOCHROME1":
        values = -values
    values[encoding.is_padding(stored) | _unmarked_padding(stored)] = np.nan
    return values


def _unmarked_padding(stored: np.ndarray) -> np.ndarray:
    """Whole rows and columns of one value, far from those of the picture. Air is never both."""
    for extreme in (stored.min(), stored.max()):
        flat = stored == extreme
        padding = flat.all(axis=0) | flat.all(axis=1)[:, None]
        if padding.all():
            return padding
        if padding.any():
            low, high = np.percentile(stored[~padding], [0.5, 99.5])
            if max(low - extreme, extreme - high) > PADDING_GAP * (high - low):
                return padding
    return np.zeros(stored.shape, bool)


def _source_distance(image: Image) -> float:
    stated = image.tags.binary("DistanceSourceToDataCollectionCenter", "d")
    stated += image.tags.numbers("DistanceSourceToPatient")
    low, high = PLAUSIBLE_SOURCE_DISTANCES
    return next((distance for distance in stated if low <= distance <= high), USUAL_SOURCE_DISTANCE)


def _source_side(image: Image, view: View) -> int:
    """From the view's name or the tube's angle; failing those, the tube is taken to be at 0 or 90 degrees."""
    tags = image.tags
    if side := TUBE_SIDES[view].get(tags.text("ViewPosition")):
        return side
    lying = tags.text("PatientPosition") or ("HFP" if image.orientation[0] < -0.5 else "HFS")
    up = np.array(UP.get(lying[2:], UP["S"]))
    clockwise = np.cross((0, 0, -1 if lying.startswith("FF") else 1), up)  # seen from the foot of the table
    angles = tags.binary("TubeAngle", "d")
    if tags.text("PrivateCreator0019") == "GEMS_ACQU_01":
        angles += tags.binary("GeTubeAzimuth", "i")
    towards = (np.cos(angle) * up + np.sin(angle) * clockwise for angle in np.radians([*angles, 0, 90]))
    depths = (direction[1 - ACROSS_AXIS[view]] for direction in towards)
    return next(1 if depth > 0 else -1 for depth in depths if abs(depth) > 0.5)
