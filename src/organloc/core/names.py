"""Users' text as part of a file name."""

import hashlib
import re

LONGEST = 40  # characters; leaves room for a prefix and an ending at 4 bytes each


def file_safe(text: str) -> str:
    """``text`` itself if every file system takes it as it is; else a plain form of it, with a digest.

    Different texts give different names, on a file system that ignores case too.

    >>> file_safe("kidney_left"), file_safe("../Tumour 1")
    ('kidney_left', 'tumour_1-30ffcc29')
    """
    plain = plain_words(text)
    return text if text and plain == text else f"{plain}-{digest(text)[:8]}"


def plain_words(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text.casefold()))[:LONGEST]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
