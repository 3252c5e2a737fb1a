"""Requests to one server, with its login, time-outs and retries. It follows nothing to another host.

dicomweb-client is not used: it follows redirects and the addresses in a reply, takes a partial reply for a
whole one, and parses every image with pydicom, which costs more than we spend on a whole scan.
"""

import base64
import json
import os
import re
import time
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

import urllib3

from organloc.core.errors import InputError, LoginError, ServerError
from organloc.dicom.web.address import CA, PASSWORD, TOKEN, USER

REQUESTS = 4  # in flight at once
TIMEOUT = urllib3.Timeout(connect=10, read=60)  # seconds
WAITS = (0.5, 1, 2, 4)  # seconds before each further attempt
LONGEST_WAIT = 60  # seconds that a server may ask for
MOST_REDIRECTS = 3
LARGEST_REPLY = 2**31 - 1  # bytes
JSON, DICOM = "application/dicom+json", 'multipart/related; type="application/dicom"'

_requests = REQUESTS


class _Busy(ServerError):
    """Worth another attempt."""

    wait = 0.0


def limit_requests(count: int) -> None:
    """Have at most ``count`` requests of this process in flight to a server."""
    global _requests
    _requests = count


def client_for(root: str) -> "Client":
    login = tuple(os.environ.get(name, "") for name in (USER, PASSWORD, TOKEN, CA))
    return _client(root, _requests, os.getpid(), login)


@lru_cache(maxsize=4)
def _client(root: str, requests: int, process: int, login: tuple[str, ...]) -> "Client":
    return Client(root, requests, *login)


class Client:
    def __init__(
        self, root: str, requests: int, user: str, password: str, token: str, authority: str
    ) -> None:
        self.root, self.requests, self._headers = root, requests, {}
        if token := token.strip().removeprefix("Bearer "):
            if not re.fullmatch(r"[!-~]+", token):
                raise LoginError(f"{TOKEN} holds a space or another character that no token has.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif user or password:
            self._headers["Authorization"] = (
                f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
            )
        if authority and not os.path.isfile(authority):  # noqa: PTH113
            raise LoginError(f"{CA} names {authority}, which is no file.")
        trusted = {"ca_certs": authority} if authority and root.startswith("https") else {}
        self._pool = urllib3.connection_from_url(root, maxsize=requests, block=True, **trusted)

    def json(self, address: str, **query: Any) -> tuple[list[dict[str, Any]], str]:
        """The data sets of a search or of metadata, and the reply's warning."""

        def read(reply: urllib3.BaseHTTPResponse, body: bytes) -> tuple[list[dict[str, Any]], str]:
            try:
                found = json.loads(body or b"[]")
            except ValueError:
                found = None
            if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
                raise ServerError(f"{self.root} does not answer as DICOMweb does. Is that its DICOMweb root?")
            return found, reply.headers.get("Warning", "")

        address += f"?{urlencode(query, doseq=True)}" if query else ""
        return self._retried("GET", address, {"Accept": JSON}, read)

    def instance(self, address: str) -> bytes:
        """A DICOM file, in the transfer syntax that it is stored in."""

        def read(reply: urllib3.BaseHTTPResponse, body: bytes) -> bytes:
            kind = reply.headers.get("Content-Type", "")
            if body and not kind.lower().startswith("multipart"):
                return body
            boundary = re.search(r'boundary="?([^";]+)', kind, re.IGNORECASE)
            mark = b"--" + (boundary[1].strip().encode() if boundary else b"")
            start, end = body.find(b"\r\n\r\n", max(body.find(mark), 0)), body.rfind(b"\r\n" + mark + b"--")
            if not 0 <= start < end:
                raise _Busy(f"{address} came empty or cut short.")
            return body[start + 4 : end]

        return self._retried("GET", address, {"Accept": f"{DICOM}; transfer-syntax=*"}, read)

    def store(self, address: str, content: bytes) -> None:
        boundary = os.urandom(16).hex()
        body = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode() + content
        headers = {"Accept": JSON, "Content-Type": f"{DICOM}; boundary={boundary}"}

        def read(reply: urllib3.BaseHTTPResponse, body: bytes) -> None:
            # With 202, the server either changed an attribute, or lists what it did not store.
            if re.search(rb'"0008119[8A]"\s*:\s*{[^{}]*"Value"\s*:\s*\[\s*{|FailedSOPSequence', body):
                raise ServerError(f"{self.root} did not store the export. Its log may say why.")

        self._retried("POST", address, headers, read, body + f"\r\n--{boundary}--\r\n".encode())

    def _retried(
        self, method: str, address: str, headers: dict[str, str], read: Any, body: bytes | None = None
    ) -> Any:
        waits = iter(WAITS)
        while True:
            try:
                return read(*self._request(method, address, headers | self._headers, body))
            except _Busy as error:
                if (wait := next(waits, None)) is None:
                    raise ServerError(f"{error} Gave up after {len(WAITS) + 1} attempts.") from None
                time.sleep(min(max(wait, error.wait), LONGEST_WAIT))

    def _request(
        self, method: str, address: str, headers: dict[str, str], body: bytes | None
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        """No message repeats a reply, which could hold the login or a patient's name."""
        for _ in range(MOST_REDIRECTS + 1):
            reply, content = self._exchange(method, address, headers, body)
            if not (location := reply.get_redirect_location()):
                break
            address = urljoin(address, str(location))
            if not self._pool.is_same_host(address):
                raise LoginError(f"{self.root} redirects to another host, where organloc does not follow.")
        status = f"HTTP {reply.status}"
        if reply.status in (401, 403):
            advice = "Check" if self._headers else "Set"
            raise LoginError(
                f"{self.root} refused the login ({status}). {advice} {USER} and {PASSWORD}, or {TOKEN}."
            )
        if reply.status in (206, 408, 429) or reply.status >= 500:
            error = _Busy(
                f"{self.root} answered {'only in part' if reply.status == 206 else 'with an error'} "
                f"({status})."
            )
            asked = reply.headers.get("Retry-After", "")
            error.wait = float(asked) if asked.isdecimal() else 0.0
            raise error
        if reply.status >= 300:
            what = "has no such resource" if reply.status == 404 else "refused the request"
            raise ServerError(f"{self.root} {what} ({status}). Check the address.")
        return reply, content

    def _exchange(
        self, method: str, address: str, headers: dict[str, str], body: bytes | None
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        parts = urlsplit(address)
        target = parts.path + (parts.query and f"?{parts.query}")
        try:
            reply = self._pool.urlopen(
                method,
                target,
                body,
                headers,
                retries=False,
                redirect=False,
                timeout=TIMEOUT,
                preload_content=False,
            )
            try:
                chunks, size = [], 0
                for chunk in reply.stream(2**22):
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > LARGEST_REPLY:
                        reply.close()
                        raise InputError(f"{self.root} sent more than 2 GiB for one request.")
            finally:
                reply.release_conn()
        except urllib3.exceptions.HTTPError as error:
            if "CERTIFICATE" in str(error).upper() or "X509" in str(error):
                raise LoginError(
                    f"The certificate of {self.root} cannot be verified. Name your site's CA in {CA}."
                ) from None
            raise _Busy(f"The connection to {self.root} failed ({type(error).__name__}).") from None
        return reply, b"".join(chunks)
