"""What only several rows can tell: which are reconstructions of one pass, and which scout planned each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from organloc.cohort.records import Cells
from organloc.core.names import digest
from organloc.dicom.acquisition import Acquisition
from organloc.dicom.series import Series

PASS, SCOUT = "_pass", "_scout"
SAME_TIME = 2.0  # seconds between the images of two reconstructions
SAME_LENGTH = 6.0  # mm; of two reconstructions that differ by less, the thinner counts


class Pass(NamedTuple):
    """What tells the passes of a study apart. Each is empty where the header lacks it."""

    frame: str  # a digest of the frame of reference
    event: str  # of irradiation
    number: str
    seconds: tuple[float, float] | None
    phase: str  # what parted it from the other passes of its DICOM series
    reconstruction: str

    @classmethod
    def of(cls, series: Series) -> Pass:
        text = series.tags.text
        settings = (
            "SliceThickness",
            "ConvolutionKernel",
            "PixelSpacing",
            "ImageOrientationPatient",
            "ImageType",
        )
        frame, number = digest(text("FrameOfReferenceUID"))[:12], text("AcquisitionNumber")
        reconstruction = digest(repr([len(series.images), *map(text, settings)]))[:12]
        return cls(
            frame,
            text("IrradiationEventUID"),
            number,
            Acquisition(series).seconds,
            series.phase,
            reconstruction,
        )

    def is_same(self, other: Pass) -> bool:
        if self.event and other.event:
            return self.event == other.event
        if self.frame != other.frame or (self.number and other.number and self.number != other.number):
            return False
        if self.seconds and other.seconds:
            return (
                max(self.seconds[0], other.seconds[0]) - min(self.seconds[1], other.seconds[1]) <= SAME_TIME
            )
        # Two phases often share a number, but then they share their settings too.
        return (
            self.number == other.number
            and self.phase == other.phase
            and self.reconstruction != other.reconstruction
        )


class _Member(NamedTuple):
    row: int
    name: str
    passed: Pass
    z: tuple[float, float]
    step: float
    protocol: str | None


def linked(rows: Callable[[], Iterable[Cells]]) -> Iterator[Cells]:
    """``rows``, which are gone through twice, with the cells that link them."""
    volumes: dict[Any, list[_Member]] = defaultdict(list)
    scouts: dict[Any, Cells] = {}
    for number, row in enumerate(rows()):
        if PASS in row and not row.get("error"):
            passed, study = Pass(*row[PASS]), (row.get("patient_key"), row.get("study_uid") or row["path"])
            if row["kind"] == "scout":
                scouts[study, passed.frame] = {
                    key: row[key] for key in row if key.startswith(("plan_", "_pictures"))
                }
            else:
                name, z = f"{study[1]} {row['series']}", (row["extent_z_min"], row["extent_z_max"])
                volumes[study].append(
                    _Member(number, name, passed, z, row["spacing_k"], row.get("audit_protocol"))
                )
    links = {}
    for study, members in volumes.items():
        for group in _acquisitions(members):
            longest = max(high - low for low, high in (member.z for member in group))
            counted = min((m for m in group if m.z[1] - m.z[0] > longest - SAME_LENGTH), key=lambda m: m.step)
            key = f"a{digest(min(member.name for member in group))[:15]}"
            for member in group:
                scout = scouts.get((study, member.passed.frame), {})
                plan = {
                    f"audit_plan_z_{end}": scout.get(f"plan_{member.protocol}_z_{end}")
                    for end in ("min", "max")
                }
                links[member.row] = {
                    "acquisition": key,
                    "audit_counted": member is counted,
                    SCOUT: scout.get("_pictures"),
                    **plan,
                }
    for number, row in enumerate(rows()):
        yield row | {"audit_counted": True if "audit_verdict" in row else None} | links.get(number, {})


def _acquisitions(members: list[_Member]) -> list[list[_Member]]:
    groups: list[list[_Member]] = []
    for member in sorted(members, key=lambda member: member.z[0] - member.z[1]):
        for group in groups:
            overlaps = max(member.z[0], group[0].z[0]) < min(member.z[1], group[0].z[1])
            if overlaps and all(member.passed.is_same(other.passed) for other in group):
                group.append(member)
                break
        else:
            groups.append([member])
    return groups
