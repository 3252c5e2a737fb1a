"""Users' text as part of a file name or on a terminal, and digests."""

import hashlib
import re
import zlib
from typing import Any

from organloc.core.structures import STRUCTURES

LONGEST = 40  # characters; leaves room for a prefix and an ending at 4 bytes each


def file_safe(text: str) -> str:
    """``text`` itself if every file system takes it as it is; else a plain form of it, with a digest.

    Different texts give different names, on a file system that ignores case too.

    >>> file_safe("kidney_left"), file_safe("../Tumour 1")
    ('kidney_left', 'tumour_1-30ffcc29')
    """
    plain = plain_words(text)
    if text in STRUCTURES:  # their capitals never clash
        return text
    return text if text and plain == text else f"{plain}-{digest(text)[:8]}"


def plain_words(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text.casefold()))[:LONGEST]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def fingerprint(*arrays: Any) -> str:
    """Eight hexadecimal digits from the values of ``arrays``."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.tobytes(), checksum)
    return f"{checksum:08x}"


def printable(text: object) -> str:
    """With the characters that would steer a terminal spelled out.

    >>> printable("a\\x1b[2Jb")
    'a\\\\x1b[2Jb'
    """
    return re.sub(
        "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda found: ascii(found[0])[1:-1],
        str(text),
    )
