"""Real scouts with a user's landmarks: a folder for each patient, with DICOM files and .mrk.json files."""

from pathlib import Path

import numpy as np

from organloc.core.errors import InputError
from organloc.progress import track
from organloc.reading.dicom_scouts import read_scouts
from organloc.scout.boxes import imaged_extent, inside
from organloc.training.scout.markups import read_landmarks
from organloc.training.scout.pair import LabelledPair, LabelledView

MARKUP_ENDING = ".mrk.json"


def markup_files(folder: Path) -> list[Path]:
    """All Slicer markups under ``folder``, but for hidden files."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.casefold().endswith(MARKUP_ENDING)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def read_marked(folder: Path) -> list[LabelledPair]:
    """A pair for each folder that holds markups. The first folder below ``folder`` names its patient."""
    by_folder: dict[Path, list[Path]] = {}
    for file in markup_files(folder):
        by_folder.setdefault(file.parent, []).append(file)
    return [
        _pair(home, files, patient=(*home.relative_to(folder).parts, folder.name)[0])
        for home, files in track(by_folder.items(), "Reading scouts")
    ]


def _pair(home: Path, files: list[Path], *, patient: str) -> LabelledPair:
    try:
        scouts = read_scouts(home).views
    except InputError as error:
        raise InputError(f"{files[0]} needs the scouts of one examination in its folder. {error}") from error
    views = {}
    for view, landmarks in read_landmarks(files, scouts).items():
        placed, shown = np.isfinite(landmarks[:, 0]), inside(landmarks, imaged_extent(scouts[view]))
        if placed.any() and not shown.any():
            raise InputError(f"No {view} landmark in {home} lies on its scout. Were they placed on another?")
        if placed.any():  # a view that nobody marked must not teach that it shows no lungs
            views[view] = LabelledView(scouts[view], np.where(shown[:, None], landmarks, np.nan))
    if not views:
        raise InputError(f"{files[0]} holds no placed points. Place the landmarks, or remove the file.")
    return LabelledPair(patient, views, simulated=False, pristine=True)
