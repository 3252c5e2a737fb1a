"""Real scouts with the CT that followed them, which measure the planner with no marking."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.geometry import SIDES, Box
from organloc.core.results import OrganResult, Result
from organloc.ct.localizer import locate
from organloc.dicom.files import find_files
from organloc.dicom.series import Series, read_records, scout_sets, sort_into_series
from organloc.progress import track
from organloc.reading.dicom_scouts import read_scouts
from organloc.training.scout.pair import LabelledPair

SURE = 0.9  # the confidence from which an organ in the CT serves as a reference


def study_pairs(folder: PathLike, organs: tuple[str, ...]) -> list[LabelledPair]:
    """The scouts under ``folder`` that share a study and a frame of reference with a CT, with its boxes.

    The boxes are those of ``locate``, and so model-labelled. A wall that the CT cuts is unknown.
    """
    found = sort_into_series(read_records(find_files([Path(folder)])))
    volumes = defaultdict(list)
    for series in found:
        if series.kind == "volume" and all(_frame(series)):
            volumes[_frame(series)].append(series)
    pairs = []
    for scouts in track(
        scout_sets(image for each in found if each.kind == "scouts" for image in each.images),
        "Reading studies",
    ):
        with suppress(InputError):
            if boxes := dict(_boxes(volumes[_frame(scouts)], organs)):
                patient = scouts.tags.text("PatientID") or scouts.tags.text("StudyInstanceUID")
                pairs.append(LabelledPair.without_landmarks(patient, read_scouts(scouts).views, boxes))
    return pairs


def _frame(series: Series) -> tuple[str, str]:
    return series.tags.text("StudyInstanceUID"), series.tags.text("FrameOfReferenceUID")


def _boxes(volumes: list[Series], organs: tuple[str, ...]) -> Iterator[tuple[str, Box]]:
    """From the pass that holds the most whole organs."""
    results: list[Result] = []
    for series in volumes:
        with suppress(InputError):
            results.append(locate(series, organs=organs))
    best: Mapping[str, OrganResult] = max(
        results, key=lambda result: [organ.status for organ in result.values()].count("complete"), default={}
    )
    for name, organ in best.items():
        if organ.box and organ.confidence >= SURE:
            is_unknown = np.isin(SIDES, organ.cut) | (bool(organ.cut) & np.array([True, True, False]))
            yield name, Box.from_walls(np.where(is_unknown, np.nan, organ.box.walls))
