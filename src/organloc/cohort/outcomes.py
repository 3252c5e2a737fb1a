"""From a job's replies to what the journal keeps: the outcome, and the basis that it stays true on."""

from collections import Counter
from pathlib import Path
from typing import Any

from organloc.cohort.discovery import Bundle
from organloc.cohort.walk import file_state


def outcome_of(
    bundle: Bundle, replies: list[dict[str, Any]], stamps: dict[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    overview, *steps = replies
    if "failure" in overview:  # the files could not even be sorted into scans
        overview, steps = {"scans": [{"path": bundle.place}], "skipped": {}}, [overview]
    rows, skipped = [], Counter[str](overview["skipped"])
    for identity, step in zip(overview["scans"], steps, strict=True):
        if "skipped" in step:
            skipped[step["skipped"]] += 1
        else:
            rows.append({**identity, **step.get("cells", {}), "error": step.get("failure")})
    basis = {
        "fingerprint": bundle.fingerprint,
        "stamps": {kind: stamps[kind] for kind in {"any", *(row.get("kind", "any") for row in rows)}},
        "inputs": {path: state for step in steps for path, state in step.get("inputs", {}).items()},
        "outputs": [path for step in steps for path in step.get("outputs", ())],
        "failed": any("failure" in step for step in steps),
        "passing": any(step.get("passing") for step in steps),
    }
    return basis, {"rows": rows, "skipped": skipped}


def is_current(basis: dict[str, Any], bundle: Bundle, stamps: dict[str, str], *, retry: bool) -> bool:
    """Whether running ``bundle`` again would only give the stored outcome. ``retry`` doubts every failure."""
    return (
        basis["fingerprint"] == bundle.fingerprint
        and basis["stamps"].items() <= stamps.items()
        and not basis["failed" if retry else "passing"]
        and all(file_state(path) == state for path, state in basis["inputs"].items())
        and all(Path(path).exists() for path in basis["outputs"])
    )
