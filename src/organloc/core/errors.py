"""What organloc has to say about an input: a refusal, or a finding beside the result."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass


class InputError(ValueError):
    """The input cannot be used. The message names the cause and, where there is one, the way out."""


class ServerError(InputError):
    """A server did not give what was asked for. That is no fault of the scan, so it is worth trying again."""


class LoginError(ServerError):
    """No request to this server can succeed."""


@dataclass(frozen=True)
class Finding:
    """Something worth knowing about an input that was used anyway. ``code`` is stable; ``message`` is not."""

    code: str
    message: str

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}


FindingHandler = Callable[[Finding], object]


def report(findings: Iterable[Finding], on_finding: FindingHandler | None) -> None:
    """Hand each finding to ``on_finding``, or else raise it as a Python warning."""
    for finding in findings:
        if on_finding is None:
            warnings.warn(finding.message, stacklevel=3)
        else:
            on_finding(finding)
