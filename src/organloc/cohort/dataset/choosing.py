"""Which rows go into a data set, and how they are split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from organloc.cohort.dataset.rows import ScanRow
from organloc.cohort.linking import SAME_LENGTH
from organloc.core.names import digest

FOLDS = 5
# Findings that rule a scan out, since a crop keeps the file's own values and header.
REPAIRS = {"hu_shifted", "orientation_contradicted"}
# Why a row is left out, the word of --include that keeps it, and the test.
RULES: tuple[tuple[str, str, Callable[[ScanRow, int], bool]], ...] = (
    ("failed", "", lambda row, organs: bool(row.error)),
    ("not a CT volume", "", lambda row, organs: row.kind != "ct"),
    ("rejected", "rejected", lambda row, organs: row.review == "rejected"),
    ("the organ is absent", "", lambda row, organs: len(row.boxes) < organs),
    ("the organ is truncated", "truncated", lambda row, organs: not row.is_complete),
    (
        "its HU or its axes are not as its header says",
        "repaired",
        lambda row, organs: not REPAIRS.isdisjoint(row.findings),
    ),
)
RECONSTRUCTIONS = "reconstructions"
INCLUDES = (*(word for _, word, _ in RULES if word), RECONSTRUCTIONS)


def by_rules(
    rows: Sequence[ScanRow], organs: int, include: Collection[str], left_out: Counter[str]
) -> list[ScanRow]:
    kept: dict[tuple[str, str, object], ScanRow] = {}
    for row in rows:
        reason = next(
            (reason for reason, word, test in RULES if word not in include and test(row, organs)), None
        )
        key = (row.path, row.series, row.extent)
        if reason or key in kept:
            left_out[reason or "listed twice"] += 1
        else:
            kept[key] = row
    return list(kept.values())


def one_of_each_acquisition(rows: Sequence[ScanRow]) -> list[ScanRow]:
    """An accepted one before the others; then the thinnest of the longest."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.acquisition or row].append(row)

    def best(group: list[ScanRow]) -> ScanRow:
        group = [row for row in group if row.review == "accepted"] or group
        lengths = {row: row.extent.size[2] if row.extent else 0 for row in group}
        longest = [row for row in group if lengths[row] > max(lengths.values()) - SAME_LENGTH]
        return min(longest, key=lambda row: (row.step, row.path, row.series))

    return list(map(best, groups.values()))


def folds(patients: dict[str, str]) -> list[dict[str, list[str]]]:
    """nnU-Net's splits of the cases that ``patients`` maps from. There are fewer with under five patients."""
    order = sorted(set(patients.values()), key=digest)
    count = min(FOLDS, len(order))
    fold_of = {patient: number % count for number, patient in enumerate(order)}
    return [
        {
            part: [case for case in sorted(patients) if (fold_of[patients[case]] == fold) == (part == "val")]
            for part in ("train", "val")
        }
        for fold in range(count if count > 1 else 0)
    ]
