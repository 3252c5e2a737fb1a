"""Which protocol a scan was made by: a site's rule on its header, or else its anatomy."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from organloc.core.protocols import MATCHED, Protocol
from organloc.core.results import Result
from organloc.core.structures import structure
from organloc.dicom.series import series_of

MISSING_WEIGHT = 2.5  # of a millimetre of the target that was not scanned, to one scanned in vain
SHORTEST_TARGET = 160.0  # mm; over-scan is no less usual round a shorter one
WORST_FIT = 1.1  # weighted millimetres for each of the target's
LEAST_COVERED = 0.5  # of the target


class Choice(NamedTuple):
    protocol: Protocol | None  # None: the scan fits none
    by: Literal["header", "anatomy"]


def choose_protocol(
    result: Result, candidates: Sequence[Protocol], others: Iterable[Protocol] = ()
) -> Choice:
    """A scan whose header names one of the ``others`` is of no candidate."""
    if named := _by_header(result, [*candidates, *others]):
        return Choice(named if named in candidates else None, "header")
    misfits = [_misfit(result, protocol) for protocol in candidates]
    return Choice(candidates[int(np.argmin(misfits))] if min(misfits) <= WORST_FIT else None, "anatomy")


def _by_header(result: Result, protocols: list[Protocol]) -> Protocol | None:
    """The longest text that matches wins, so that "chest abdomen" goes before "chest"."""
    series = series_of(result.source)
    for keyword in MATCHED.values() if series else ():
        text = _spaced(series.tags.prose(keyword))  # type: ignore[union-attr]
        matches = [
            (len(pattern), protocol)
            for protocol in protocols
            for pattern in protocol.matches.get(keyword, ())
            if text and re.search(".*".join(re.escape(_spaced(part)) for part in pattern.split("*")), text)
        ]
        if matches:
            return max(matches, key=lambda match: match[0])[1]
    return None


def _spaced(text: str) -> str:
    return " ".join(re.split(r"[\s_^]+", text.casefold())).strip()


def _misfit(result: Result, protocol: Protocol) -> float:
    names, scanned = protocol.organs_among(result), result.coverage.heights
    heights = np.array([structure(name).height for name in names])
    if all(result[name].box is None for name in names):
        return np.inf
    if not len(scanned) or np.isnan(heights).any():  # a user's own structures, or no human body
        return WORST_FIT
    bottom, top = np.array([heights.min(), heights.max()]) + protocol.wall_margins[:, 2] * (-1, 1)
    covered = min(top, scanned.max()) - max(bottom, scanned.min())
    if covered < LEAST_COVERED * (top - bottom):
        return np.inf
    missing, excess = top - bottom - covered, np.ptp(scanned) - covered
    return float((MISSING_WEIGHT * missing + excess) / max(top - bottom, SHORTEST_TARGET))
