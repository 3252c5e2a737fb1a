"""Storing a SEG or an RTSTRUCT beside its series, with STOW-RS."""

import io

from pydicom import Dataset

from organloc.dicom.web.address import Address
from organloc.dicom.web.client import client_for
from organloc.dicom.web.search import SERIES, paged


def push(dataset: Dataset, beside: Address) -> None:
    """Its UIDs follow from what it holds, so one that the server has already is not sent again."""
    client, study, uid = client_for(beside.root), beside._replace(series=""), str(dataset.SeriesInstanceUID)
    if uid not in paged(client, f"{study}/series", SERIES, SeriesInstanceUID=uid):
        content = io.BytesIO()
        dataset.save_as(content, enforce_file_format=True)
        client.store(f"{beside.root}/studies", content.getvalue())
