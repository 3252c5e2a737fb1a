"""Pairing label files with scans, by name or by relative path."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from organloc.cohort.dataset.rows import ScanRow
from organloc.core.errors import InputError
from organloc.core.formats import is_volume_file
from organloc.core.structures import STRUCTURES, canonical_name
from organloc.core.walk import list_tree
from organloc.reading import open_volume

# Words that say what a file or a folder is, and not whose.
ROLES = re.compile(
    r"(images?|imaging|img|volumes?|vol|scans?|labels?|lbl|masks?|seg|segmentations?)(tr|ts|va)?|gt|ct"
)
ENDING = re.compile(r"(_0000)?(\.seg)?\.(nii|nrrd|nhdr|mha|mhd|hdr|zip|tar|tgz|dcm)(\.\w+)?$")
SAME_EXTENT = 1.0  # mm

Key = tuple[str, ...]


def paired(
    rows: Sequence[ScanRow], scans: Sequence[str], folder: Path, organs: Sequence[str]
) -> dict[ScanRow, list[Path]]:
    """The label files that each of ``rows`` may have: one, or none, or several if that is ambiguous.

    ``scans`` are the paths of all rows of the table, which are no labels themselves.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder} of labels.")
    own_words, known = {word for organ in organs for word in _words(organ)}, set(map(os.path.realpath, scans))
    by_path, by_name = defaultdict(list), defaultdict(list)
    for listed in sorted(chain.from_iterable(list_tree(folder))):
        path = Path(listed.path)
        name = canonical_name(ENDING.sub("", path.name.lower()))
        is_another_organs = name in STRUCTURES and name not in organs  # in a folder of masks
        parts = _parts(path.relative_to(folder), own_words)
        if parts and is_volume_file(path) and not is_another_organs and os.path.realpath(path) not in known:
            by_path[sum(parts, ())].append(path)
            by_name[parts[-1]].append(path)

    root = os.path.dirname(os.path.commonpath({os.path.dirname(row.path) for row in rows}))  # noqa: PTH120
    found: dict[ScanRow, list[Path]] = {}
    for row in rows:
        parts = _parts(Path(os.path.relpath(row.path, root)), own_words)
        options = [by_path.get(key, []) for key in _runs(parts, row.series_uid)]
        options += [by_name.get(key, []) for key in (_words(row.series_uid), *parts[-1:])]
        found[row] = next(filter(None, options), [])

    # One name may stand for a patient with several series. A label lies on only one grid.
    claims = Counter(file for files in found.values() for file in files)
    fitting = {
        row: [file for file in files if (len(files) == claims[file] == 1) or _lies_on(file, row)]
        for row, files in found.items()
    }
    owners = defaultdict(set)  # a file that fits two acquisitions is listed twice for each
    for row, files in fitting.items():
        for file in files:
            owners[file].add(row.acquisition or (row.path, row.series))
    return {
        row: [file for file in files for _ in range(min(len(owners[file]), 2))]
        for row, files in fitting.items()
    }


def _words(text: str) -> Key:
    """Runs of letters and of digits; a number's leading zeros do not count."""
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def _parts(path: Path, own_words: set[str]) -> list[Key]:
    """The words of each step of a path that can tell whose it is."""
    steps = (_words(ENDING.sub("", step.lower())) for step in path.parts)
    kept = (
        tuple(word for word in words if word not in own_words and not ROLES.fullmatch(word))
        for words in steps
    )
    return list(filter(None, kept))


def _runs(parts: list[Key], uid: str) -> Iterator[Key]:
    """What a label's path may be, likeliest first: the UID, the end of the scan's path, or its folders."""
    yield _words(uid)
    for stop in range(len(parts), 0, -1):
        yield from (sum(parts[start:stop], ()) for start in range(stop))


def _lies_on(label: Path, row: ScanRow) -> bool:
    try:
        return row.extent is None or bool(
            np.abs(open_volume(label).grid.box.walls - row.extent.walls).max() < SAME_EXTENT
        )
    except InputError:
        return True  # its own error says more than "missing" would
