"""Decoding the pixels of DICOM images. Every decoder here releases the GIL."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np

from organloc.core.errors import InputError
from organloc.core.limits import MAX_HEADER_BYTES
from organloc.core.slabs import rescale
from organloc.dicom.files import READ_ERRORS
from organloc.dicom.images import DamagedFileError, Image
from organloc.dicom.tags import DEFLATED, ITEM, UNDEFINED_LENGTH

RLE = "1.2.840.10008.1.2.5"
CODECS = {  # of imagecodecs, by transfer syntax
    **{f"1.2.840.10008.1.2.4.{number}": "jpeg8_decode" for number in (50, 51, 57, 70)},
    **{f"1.2.840.10008.1.2.4.{number}": "jpegls_decode" for number in (80, 81)},
    **{f"1.2.840.10008.1.2.4.{number}": "jpeg2k_decode" for number in (90, 91, 201, 202, 203)},
    RLE: "dicomrle_decode",
}
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
FRAME_STARTS = (JPEG_START, b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")  # then JPEG 2000, bare and boxed
ITEM_HEADER = struct.Struct("<HHI")

Span = tuple[int, int]  # start and length in bytes


class Encoding(NamedTuple):
    """How an image's stored values stand for real ones."""

    dtype: np.dtype
    unused_bits: tuple[int, int]  # above the value, and below it
    slope: float
    intercept: float
    padding: tuple[int, ...]  # the stored value that marks pixels outside the image, or the ends of a range
    table: tuple[int, bytes] | None  # a Modality LUT: the first stored value that it maps, and its entries

    @classmethod
    def of(cls, image: Image) -> Encoding:
        tags = image.tags
        bits, signed = tags.integer("BitsAllocated", 16), tags.integer("PixelRepresentation")
        if bits not in (8, 16, 32):
            raise InputError(f"{image.file} has pixels of {bits} bits, so it is not a CT image.")
        value, stored = "h" if signed else "H", min(tags.integer("BitsStored") or bits, bits)
        is_plain = image.header.pixel_length != UNDEFINED_LENGTH  # decoders give the value alone
        below = min(max(tags.integer("HighBit") + 1 - stored, 0), bits - stored) * is_plain
        padding = tags.binary("PixelPaddingValue", value)
        table = None
        if "LUTData" in tags:
            entries, first, _ = tags.binary("LUTDescriptor", f"H{value}H") or (-1, 0, 0)
            if len(tags["LUTData"]) != 2 * (entries or 2**16):
                raise DamagedFileError(image.file, "its Modality LUT does not have the length that it states")
            table = int(first), np.frombuffer(tags["LUTData"], f"{tags.order}u2").astype(np.uint16).tobytes()
        return cls(
            np.dtype(f"{'i' if signed else 'u'}{bits // 8}"),
            (bits - stored - below, below),
            tags.number("RescaleSlope") or 1.0,
            tags.number("RescaleIntercept"),
            tuple(map(int, sorted(padding and padding + tags.binary("PixelPaddingRangeLimit", value)))),
            table,
        )

    def is_padding(self, stored: np.ndarray) -> np.ndarray:
        return (
            (stored >= self.padding[0]) & (stored <= self.padding[-1]) if self.padding else np.zeros((), bool)
        )

    def real_values(self, stored: np.ndarray) -> np.ndarray:
        """May overwrite ``stored``."""
        if self.table is not None:
            first, entries = self.table
            stored = np.frombuffer(entries, np.uint16).take(stored.astype(np.int32) - first, mode="clip")
        return rescale(stored, self.slope, self.intercept)


def at_hand(images: Sequence[Image]) -> list[Image]:
    """``images``, fetched if they are on a server."""
    if not images[0].file.is_remote:
        return list(images)
    from organloc.dicom.web.retrieve import fetched

    return fetched(images)


def stored_values(frames: Sequence[tuple[PixelReader, int]], encoding: Encoding) -> np.ndarray:
    """Frames of one size and encoding, before rescaling, indexed [frame, row, column]."""
    values = np.empty((len(frames), *frames[0][0].shape), encoding.dtype)
    for (reader, frame), place in zip(frames, values, strict=True):
        reader.read_into(place, frame)
    above, below = encoding.unused_bits
    if below or (above and encoding.dtype.kind == "i"):  # the bits above may lack the sign
        values <<= above
        values >>= above + below
    elif above:  # or hold an overlay
        values &= np.iinfo(encoding.dtype).max >> above
    return values


class PixelReader:
    """Reads the frames of the file that ``image`` is in. Several threads may share it."""

    def __init__(self, image: Image) -> None:
        self.file, self.header, self.shape = image.file, image.header, image.shape
        self.count = max(1, len(self.header.frames))
        self.frame_bytes = self.shape[0] * self.shape[1] * image.tags.integer("BitsAllocated", 16) // 8
        self.start = self.header.pixel_start or 0
        self.content: bytes | None = None
        try:
            self.content = self._unpacked()
            self.fragments = self._find_fragments() if self.header.pixel_length == UNDEFINED_LENGTH else []
        except (*READ_ERRORS, struct.error) as error:
            cause = "its pixels end early" if isinstance(error, struct.error) else error
            raise DamagedFileError(self.file, cause) from None

    def read_into(self, values: np.ndarray, frame: int) -> None:
        if self.fragments and self.header.syntax not in CODECS:
            raise InputError(
                f"{self.file} is compressed with transfer syntax {self.header.syntax}, which organloc cannot "
                "decode. Export it uncompressed, or as JPEG lossless, JPEG-LS, JPEG 2000 or RLE."
            )
        try:
            with self._open() as stream:
                (self._decode if self.fragments else self._copy)(stream, frame, values)
        except (*READ_ERRORS, ValueError) as error:  # imagecodecs raises kinds of RuntimeError
            raise DamagedFileError(self.file, f"its pixels cannot be read ({error})") from None

    def _open(self) -> IO[bytes]:
        return self.file.open() if self.content is None else io.BytesIO(self.content)

    def _unpacked(self) -> bytes | None:
        """The content of a file in which seeking would mean inflating it again from the start."""
        if self.header.syntax != DEFLATED and self.file.is_plain:
            return None
        with self.file.open() as stream:
            content = stream.read(self.start + 2 * self.count * self.frame_bytes + MAX_HEADER_BYTES)
        if self.header.syntax != DEFLATED:
            return content
        size = self.start + self.count * self.frame_bytes
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[self.header.body_start :], size)

    def _copy(self, stream: IO[bytes], frame: int, values: np.ndarray) -> None:
        stream.seek(self.start + frame * self.frame_bytes)
        if stream.readinto(values) < self.frame_bytes:  # type: ignore[attr-defined]
            raise EOFError("they end early")
        if not values.dtype.newbyteorder(self.header.tags.order).isnative:  # type: ignore[arg-type]
            values.byteswap(inplace=True)

    def _find_fragments(self) -> list[list[Span]]:
        """Where the compressed pieces of each frame are."""
        pieces: list[tuple[Span, bool]] = []
        at = self.start
        with self._open() as stream:
            while True:
                stream.seek(at)
                head = stream.read(ITEM_HEADER.size + 8)
                group, number, length = ITEM_HEADER.unpack_from(head)
                if group << 16 | number != ITEM:
                    break
                pieces.append(((at + ITEM_HEADER.size, length), head[8:].startswith(FRAME_STARTS)))
                at += ITEM_HEADER.size + length
        del pieces[:1]  # the table of offsets, which may be empty
        frames: list[list[Span]] = []
        for span, starts_frame in pieces:
            if not frames or len(pieces) == self.count or (starts_frame and self.count > 1):
                frames.append([])
            frames[-1].append(span)
        if len(frames) != self.count:
            raise EOFError(f"it holds {len(frames)} of its {self.count} frames")
        return frames

    def _decode(self, stream: IO[bytes], frame: int, values: np.ndarray) -> None:
        import imagecodecs

        data = b""
        for start, length in self.fragments[frame]:
            stream.seek(start)
            data += stream.read(length)
        decode = getattr(imagecodecs, CODECS[self.header.syntax])
        if self.header.syntax == RLE:
            room = bytearray(self.frame_bytes + 2 * values.itemsize)  # segments may be padded
            decoded = np.frombuffer(decode(data, values.dtype, out=room), values.dtype)
        elif data.startswith(JPEG_START) and JPEG_END not in data:
            raise EOFError("they end early")  # libjpeg would make up the rest
        else:
            decoded = decode(data)
        values[:] = decoded.reshape(self.shape)
