"""Dividing the CT series of a DICOMweb server into bundles."""

import json
from collections.abc import Iterator, Sequence

from organloc.cohort.discovery import Bundle
from organloc.cohort.workers import Workers
from organloc.core.names import digest
from organloc.dicom.web.address import Address
from organloc.dicom.web.search import Listed, Query, find_series
from organloc.progress import track

MOST_SCOUTS = 4  # images in a series; a study's series of so few are read together, since they may be a pair


class ServerDiscovery:
    def __init__(self, address: Address, query: Query) -> None:
        self._address, self._query, self.is_narrowed = address, query, bool(query)
        self._studies: list[Sequence[Listed]] = []

    def list_all(self) -> int:
        self._studies = list(track(find_series(self._address, self._query), "Listing studies"))
        return sum(map(len, self._studies))

    def prepare(self, workers: Workers, *, retry: bool) -> None:
        """The listing says all that is needed."""

    def mark_mixed(self, bundle: Bundle) -> None:
        """A server keeps its series apart."""

    def bundles(self) -> Iterator[Bundle]:
        for study in map(sorted, self._studies):
            few = [series for series in study if series.instances <= MOST_SCOUTS]
            for members in filter(None, [few, *([series] for series in study if series not in few)]):
                paths, counts = [str(each.address) for each in members], [each.instances for each in members]
                yield Bundle(digest(paths[0]), paths, digest(json.dumps([paths, counts])), None, None, counts)
