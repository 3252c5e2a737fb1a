"""Telling a file that organloc wrote, and that nobody has changed since, from any other.

A writer leaves ``BLANK`` near the start of its file, where the format allows a comment. Sealing fills it in
with a fingerprint of the scan and a checksum of the file. JSON has no comments, so it gets a last line of
blanks.
"""

import gzip
import json
import struct
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

PREFIX = b"organloc:"
BLANK = PREFIX + b"0" * 16
HEAD = 4096  # bytes, within which the seal lies
PNG = b"\x89PNG"
BITS, BLANKS = b"01", b" \t"


class Seal(NamedTuple):
    scan: str | None  # the fingerprint; None for a file of release 0.1.0, which sealed nothing


def seal(path: Path, scan: str) -> None:
    with path.open("r+b") as file:
        head = file.read(HEAD)
        if path.suffix == ".json":
            digits = f"{int(scan, 16):032b}{_checksum(file, 0, 0):032b}".encode()
            file.write(digits.translate(bytes.maketrans(BITS, BLANKS)) + b"\n")
        elif (at := head.find(BLANK)) >= 0:
            filled = PREFIX + f"{scan}{_checksum(file, at, len(BLANK) + 4):08x}".encode()
            if head.startswith(PNG):  # the chunk's own checksum follows
                filled += struct.pack(">I", zlib.crc32(head[head.rindex(b"tEXt", 0, at) : at] + filled))
            file.seek(at)
            file.write(filled)


def seal_of(path: Path) -> Seal | None:
    """None unless ``path`` is a file as organloc wrote it."""
    try:
        with path.open("rb") as file:
            head = file.read(HEAD)
            if path.suffix == ".json":
                return _json_seal(path)
            if (at := head.find(PREFIX)) < 0:
                return Seal(None) if _is_of_first_release(path, head) else None
            digits = head[at + len(PREFIX) : at + len(BLANK)].decode()
            return Seal(digits[:8]) if int(digits[8:], 16) == _checksum(file, at, len(BLANK) + 4) else None
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, zlib.error):
        return None


def _checksum(file: IO[bytes], start: int, length: int) -> int:
    """Of all but ``length`` bytes from ``start``."""
    file.seek(0)
    checksum = zlib.crc32(file.read(start))
    file.seek(start + length)
    while chunk := file.read(2**20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _json_seal(path: Path) -> Seal | None:
    content = path.read_bytes()
    body, digits = content[:-65], content[-65:-1].translate(bytes.maketrans(BLANKS, BITS))
    if not digits.strip(BITS):
        return Seal(f"{int(digits[:32], 2):08x}") if int(digits[32:], 2) == zlib.crc32(body) else None
    stored = json.loads(content)
    is_later = "release" in stored or b'"description": "organloc ' in content
    if is_later or content.replace(b"\r", b"") != json.dumps(stored, indent=2).encode() + b"\n":
        return None
    is_ours = (
        _agrees(stored["markups"], path.with_name("result.json"))
        if "markups" in stored
        else "organs" in stored
    )
    return Seal(None) if is_ours else None


def _agrees(markups: list[dict[str, Any]], beside: Path) -> bool:
    """Whether the boxes and landmarks are still those of the result that was written with them."""
    if not beside.exists():
        return all(markup["locked"] for markup in markups)
    result = json.loads(beside.read_bytes())
    for markup in markups:
        if markup["type"] == "ROI":
            box = result["organs"][markup["name"]]["box"]
            walls = zip(box["min"], box["max"], markup["center"], markup["size"], strict=True)
            if any(
                abs(centre - size / 2 - low) + abs(low + size - high) > 0.05
                for low, high, centre, size in walls
                if low is not None
            ):
                return False
        else:
            marks = result["landmarks"][markup["name"].split()[0]]
            if [point["position"] for point in markup["controlPoints"]] != [
                [mm or 0.0 for mm in mark["mm"]] for mark in marks
            ]:
                return False
    return True


def _is_of_first_release(path: Path, head: bytes) -> bool:
    """By traits that other programs do not keep when they save a file again."""
    if head.startswith(b"\x1f\x8b\x08\0\0\0\0\0\0\xff"):  # no name, time or level
        with gzip.open(path) as stream:
            return stream.read(160)[148:].startswith(b"organloc ")
    if head.startswith(PNG):  # the quickest compression, of a picture with our background
        return (
            head[37:43] == b"IDATx\x01"
            and zlib.decompressobj().decompress(head[41:], 4)[1:] == b"\x10\x12\x16"
        )
    if head[128:132] == b"DICM":
        return b"organloc" in head and b"not for clinical use" in head and b"0.1.0" in head
    return head[148:162] == b"organloc crop\0"
