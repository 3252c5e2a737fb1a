"""Finding CT series with QIDO-RS, study by study, as every server allows."""

from __future__ import annotations

import calendar
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from organloc.core.errors import InputError, ServerError
from organloc.dicom.web.address import Address
from organloc.dicom.web.client import Client, client_for

PAGE = 500  # asked for; a server may give fewer
STUDY, SERIES, INSTANCE = "0020000D", "0020000E", "00080018"
MODALITY, MODALITIES, DATE, INSTANCE_COUNT = "00080060", "00080061", "00080020", "00201209"


class Listed(NamedTuple):
    address: Address
    instances: int


@dataclass(frozen=True)
class Query:
    """Narrows the studies of a server. Both dates are included."""

    since: date | None = None
    until: date | None = None
    studies: tuple[str, ...] = ()

    @classmethod
    def checked(
        cls, since: date | str | None, until: date | str | None, studies: str | Iterable[str]
    ) -> Query:
        """A date may be text, such as 2026-03-31 or 20260331, or a whole month, such as 2026-03."""
        first, last = _day(since, is_last=False), _day(until, is_last=True)
        if first and last and first > last:
            raise InputError(f"No study can be from {first} until {last}. Did the two dates change places?")
        uids = tuple(
            dict.fromkeys(
                re.findall(r"[^\s,;\"']+", studies if isinstance(studies, str) else " ".join(studies))
            )
        )
        if wrong := [uid for uid in uids if not re.fullmatch(r"\d+(\.\d+){2,}", uid)]:
            raise InputError(f"{wrong[0]!r} is no study's UID, which is numbers with points between them.")
        return cls(first, last, uids)

    def __bool__(self) -> bool:
        return bool(self.since or self.until or self.studies)

    @property
    def dates(self) -> tuple[str, ...]:
        return tuple(day.isoformat().replace("-", "") if day else "" for day in (self.since, self.until))


def _day(given: date | str | None, *, is_last: bool) -> date | None:
    if not isinstance(given, str):
        return given and date(given.year, given.month, given.day)
    with suppress(ValueError):
        if typed := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d))", given.strip()):
            year, month, *day = (int(part) for part in typed.groups() if part)
            return date(year, month, day[0] if day else calendar.monthrange(year, month)[1] if is_last else 1)
    raise InputError(
        f"{given!r} is not a date with the year first, such as 2026-03-31, or a month, such as 2026-03."
    )


def find_series(address: Address, query: Query) -> Iterator[Sequence[Listed]]:
    """The CT series at ``address``, a study at a time."""
    client = client_for(address.root)
    if address.study and not query:
        yield series_of_study(address)
        return
    studies = [address._replace(study=uid) for uid in _studies(client, query, address.study)]
    with ThreadPoolExecutor(client.requests) as pool:
        try:
            yield from pool.map(series_of_study, studies)
        finally:
            pool.shutdown(cancel_futures=True)


def series_of_study(address: Address) -> list[Listed]:
    """Those that are CT; or the one that ``address`` names."""
    client, listed = client_for(address.root), []
    filters = {"SeriesInstanceUID": address.series} if address.series else {"Modality": "CT"}
    study = address._replace(series="")
    for uid, found in paged(
        client, f"{study}/series", SERIES, includefield=INSTANCE_COUNT, **filters
    ).items():
        if uid == address.series or (not address.series and value_of(found, MODALITY) in ("CT", "")):
            series, count = address._replace(series=uid), value_of(found, INSTANCE_COUNT)
            listed.append(Listed(series, int(count) if count.isdecimal() else len(instances_of(series))))
    return listed


def instances_of(series: Address) -> dict[str, dict[str, Any]]:
    return paged(client_for(series.root), f"{series}/instances", INSTANCE)


def _studies(client: Client, query: Query, only: str) -> list[str]:
    first, last = query.dates
    filters = {"StudyDate": f"{first}-{last}"} if first or last else {}
    found: dict[str, dict[str, Any]] = {}
    for uid in [only] if only else query.studies:
        if uid not in (own := paged(client, f"{client.root}/studies", STUDY, StudyInstanceUID=uid)):
            raise InputError(f"{client.root} has no study {uid}.")
        found[uid] = own[uid]
    # Asked for ModalitiesInStudy=CT, Orthanc 1.10 ends the list after one page, without a word.
    found = found or paged(client, f"{client.root}/studies", STUDY, includefield=MODALITIES, **filters)
    # A server may pass over a filter that it does not know.
    days = {uid: value_of(study, DATE) for uid, study in found.items() if _may_hold_ct(study)}
    return [uid for uid, day in days.items() if not filters or (day and first <= day <= (last or day))]


def _may_hold_ct(study: dict[str, Any]) -> bool:
    return not value_of(study, MODALITIES) or "CT" in re.findall(r"\w+", str(study[MODALITIES]["Value"]))


def paged(client: Client, address: str, key: str, **filters: str) -> dict[str, dict[str, Any]]:
    """Every match, by its UID. A short page proves nothing, since servers cap replies without a word."""
    found: dict[str, dict[str, Any]] = {}
    offset = 0
    while True:
        page, warning = client.json(address, **filters, limit=PAGE, offset=offset)
        known, offset = len(found), offset + len(page)
        kept = (key, MODALITY, MODALITIES, DATE, INSTANCE_COUNT)
        found |= {
            value_of(each, key): {tag: each.get(tag) for tag in kept} for each in page if value_of(each, key)
        }
        if len(found) > known:
            continue
        if page and (
            len(page) == PAGE or "additional results" in warning.lower() or "exceeded" in warning.lower()
        ):
            raise ServerError(
                f"{client.root} caps its replies and cannot page. Narrow the search with --since and --until."
            )
        return found


def value_of(dataset: dict[str, Any], tag: str) -> str:
    element = dataset.get(tag)
    values = element.get("Value") if isinstance(element, dict) else None
    return str(values[0] or "").strip() if isinstance(values, list) and values else ""
