"""What organloc has to say about an input: a refusal, or a finding beside the result."""

from dataclasses import dataclass


class InputError(ValueError):
    """The input cannot be used. The message names the cause and, where there is one, the way out."""


@dataclass(frozen=True)
class Finding:
    """Something worth knowing about an input that was used anyway. ``code`` is stable; ``message`` is not."""

    code: str
    message: str
