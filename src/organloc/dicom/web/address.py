"""The address of a server, or of one of its studies or series."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from organloc.core.errors import InputError

USER, PASSWORD, TOKEN, CA = (f"ORGANLOC_DICOMWEB_{name}" for name in ("USER", "PASSWORD", "TOKEN", "CA"))
RESOURCE = re.compile(
    r"(.*?)(?:/studies(?:/([^/]+)(?:/series(?:/([^/]+)(?:/instances(?:/[^/]+)?)?)?)?)?(?:/metadata)?)?"
)


class Address(NamedTuple):
    root: str
    study: str = ""
    series: str = ""

    @classmethod
    def parse(cls, text: str) -> Address:
        """The messages never repeat ``text``, which may hold a secret."""
        try:
            parts = urlsplit(text.strip())
            is_complete = bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_complete = False
        if "@" in text or "?" in text:
            raise InputError(
                f"Leave logins and queries out of the address. Set {USER} and {PASSWORD}, or {TOKEN}, "
                "instead."
            )
        if not is_complete or not (resource := RESOURCE.fullmatch(parts.path.rstrip("/"))):
            raise InputError(
                "That is no DICOMweb address. One looks like https://pacs.example.org/dicom-web."
            )
        root = f"{parts.scheme}://{parts.netloc}".lower() + resource[1]
        return cls(root, unquote(resource[2] or ""), unquote(resource[3] or ""))

    def __str__(self) -> str:
        levels = (("studies", self.study), ("series", self.series))
        return self.root + "".join(f"/{level}/{segment(uid)}" for level, uid in levels if uid)


def segment(uid: str) -> str:
    """A UID from a reply as one step of a path, whatever it holds."""
    return quote(uid, safe="") if uid.strip(".") else "invalid"
