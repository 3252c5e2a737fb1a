"""A series on a server, with WADO-RS: its metadata stands in for its files until their pixels are needed."""

import io
import struct
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

from organloc.core.errors import InputError, ServerError
from organloc.dicom.files import DicomFile, InMemory
from organloc.dicom.images import Image, images_of, read_header
from organloc.dicom.series import Record, record_of
from organloc.dicom.tags import EXPLICIT, FLATTENED, KEYWORDS, PER_FRAME, UNDEFINED_LENGTH, Header, Tags
from organloc.dicom.web.address import Address, segment
from organloc.dicom.web.client import client_for
from organloc.dicom.web.search import Listed, series_of_study

BINARY = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}  # struct's codes
_KEYWORDS = {f"{tag:08X}": keyword for tag, keyword in KEYWORDS.items()}
_FLATTENED = {f"{tag:08X}" for tag in FLATTENED}


@dataclass(frozen=True)
class Remote:
    """A container of the instances of one series, by their UIDs."""

    address: Address

    @property
    def path(self) -> str:
        return str(self.address)

    def size(self, name: str) -> int:
        return 0

    def open(self, name: str) -> IO[bytes]:
        return io.BytesIO(self.content(name))

    def content(self, name: str) -> bytes:
        return client_for(self.address.root).instance(f"{self.address}/instances/{segment(name)}")


def records_at(text: str) -> list[Record]:
    """Those of the study or the series at an address that a user gave."""
    address = Address.parse(text)
    if not address.study:
        raise InputError(
            f"{address} is a whole server. Give a study's or a series' address, or use `organloc index`."
        )
    if not (listed := series_of_study(address)):
        raise InputError(f"There is no CT series at {address}.")
    return records_of(listed)


def records_of(listed: Iterable[Listed]) -> list[Record]:
    records = []
    for address, count in listed:
        remote, own = Remote(address), {}
        for dataset in client_for(address.root).json(f"{address}/metadata")[0]:
            header = _header(dataset)
            own[header.tags.text("SOPInstanceUID")] = header
        if len(own) < max(count, 1):
            raise ServerError(
                f"{address} came incomplete: the server lists {count} images and described {len(own)}."
            )
        records += [record_of(DicomFile(name, remote), header) for name, header in sorted(own.items())]
    return records


def fetched(images: Sequence[Image]) -> list[Image]:
    """The same images, in files that are held in memory."""
    files = list(dict.fromkeys(image.file for image in images))
    remote = files[0].container
    assert isinstance(remote, Remote)
    with ThreadPoolExecutor(min(client_for(remote.address.root).requests, len(files))) as pool:
        frames = dict(zip(files, pool.map(_frames, files), strict=True))
    if any(
        len(frames[each.file]) <= each.frame or frames[each.file][0].shape != each.shape for each in images
    ):
        raise ServerError(f"An image of {remote.path} is not as the server described it.")
    return [frames[image.file][image.frame] for image in images]


def _frames(file: DicomFile) -> list[Image]:
    with file.open() as stream:
        held = DicomFile("0", InMemory([stream.read()]))
    try:
        header = read_header(held)
        if header and header.tags.text("SOPInstanceUID") == file.name:
            return images_of(held, header)
    except InputError:
        pass
    raise ServerError(f"{file} came damaged or cut short.")


def _header(dataset: dict[str, Any]) -> Header:
    try:
        tags = _tags(dataset) | {
            "SpecificCharacterSet": b"ISO_IR 192",
            "TransferSyntaxUID": EXPLICIT.encode(),
        }
        frames = [_tags(frame) for frame in dataset.get(f"{PER_FRAME:08X}", {}).get("Value", ())]
    except (AttributeError, TypeError, ValueError, struct.error):
        raise ServerError("The server's metadata is not DICOM JSON.") from None
    return Header(Tags(tags), frames, 0, 0 if "Rows" in tags else None, UNDEFINED_LENGTH)


def _tags(dataset: dict[str, Any]) -> Tags:
    """DICOM JSON as the bytes that a file would hold."""
    tags = Tags()
    for key, element in dataset.items():
        if key in _FLATTENED:
            for item in element.get("Value") or ():
                tags.update(_tags(item))
        elif key in _KEYWORDS and (values := element.get("Value")):
            if code := BINARY.get(element.get("vr")):
                tags[_KEYWORDS[key]] = struct.pack(
                    f"<{len(values)}{code}", *map(float if code in "fd" else int, values)
                )
            else:
                is_name = element.get("vr") == "PN"
                texts = (
                    "=".join(each.values()) if is_name and each else "" if each is None else str(each)
                    for each in values
                )
                tags[_KEYWORDS[key]] = "\\".join(texts).encode()
    return tags
