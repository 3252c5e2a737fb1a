"""What a series' headers say of how it was acquired: the scanner, the dose, and the centre of rotation."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from organloc.dicom.images import Image
from organloc.dicom.privacy import without_patient
from organloc.dicom.series import Series
from organloc.dicom.tags import Tags

PHANTOM_CODES = {b"113690": 16, b"113691": 32}  # cm: IEC's head and body phantoms
SAME_DIAMETER = 1.0  # mm


@dataclass(frozen=True, eq=False)
class Acquisition:
    """Text is empty, and a number None, where the headers lack it. None of it names the patient."""

    series: Series

    @property
    def study_uid(self) -> str:
        return self.series.tags.text("StudyInstanceUID")

    @property
    def month(self) -> str:
        """Such as "2026-03"."""
        date = re.fullmatch(r"(\d{4})[.-]?(0[1-9]|1[0-2])[.-]?\d\d", self.series.tags.text("StudyDate"))
        return f"{date[1]}-{date[2]}" if date else ""

    @property
    def scanner(self) -> str:
        """With its station's name, which tells two of one model apart."""
        maker, model, station = map(
            self.series.tags.prose, ("Manufacturer", "ManufacturerModelName", "StationName")
        )
        return " ".join(filter(None, (maker, model, station and f"({station})")))

    @property
    def protocol_name(self) -> str:
        return without_patient(self.series.tags, "ProtocolName")

    @property
    def kvp(self) -> float | None:
        return self.series.tags.number("KVP") or None

    @property
    def phantom(self) -> int | None:
        """The diameter, in cm, of the phantom that the CTDIvol is for."""
        sequence = self.series.tags.get("CTDIPhantomTypeCodeSequence", b"")
        return next((cm for code, cm in PHANTOM_CODES.items() if code in sequence), None)

    @property
    def slice_ctdi(self) -> np.ndarray | None:
        """Each slice's CTDIvol in mGy; interpolated for the few that lack one."""
        values = np.array([(image.tags.binary("CTDIvol", "d") or [0])[0] for image in self.series.images])
        known = np.flatnonzero(np.isfinite(values) & (values > 0))
        return np.interp(range(len(values)), known, values[known]) if len(known) else None

    @property
    def ctdi_vol(self) -> float | None:
        return None if (values := self.slice_ctdi) is None else float(values.mean())

    @property
    def centre_of_rotation(self) -> tuple[float, float] | None:
        """Its x and y: as stated, by two makers' conventions, or from a full field of view."""
        image = self.series.images[len(self.series.images) // 2]
        tags, maker = image.tags, image.tags.text("Manufacturer").upper()
        if stated := tags.binary("DataCollectionCenterPatient", "3d"):
            return (stated[0], stated[1]) if np.isfinite(stated).all() else None
        if maker.startswith("GE "):
            return 0.0, 0.0
        if (
            maker.startswith("SIEMENS")
            and tags.numbers("TableHeight")
            and tags.text("PatientPosition").endswith("S")
        ):
            return 0.0, -tags.number("TableHeight")
        return _middle(image) if _is_full_field(tags) and image.is_axial else None

    @property
    def seconds(self) -> tuple[float, float] | None:
        """The times of day of its first and last image."""
        times = [time for image in self.series.images if (time := _seconds(image.tags)) is not None]
        return (min(times), max(times)) if times else None


def _is_full_field(tags: Tags) -> bool:
    collected = tags.number("DataCollectionDiameter")
    return collected > 0 and abs(collected - tags.number("ReconstructionDiameter")) < SAME_DIAMETER


def _middle(image: Image) -> tuple[float, float]:
    half = (np.array(image.shape) - 1) * image.spacing / 2
    x, y, _ = image.position + half[::-1] @ np.reshape(image.orientation, (2, 3))
    return float(x), float(y)


def _seconds(tags: Tags) -> float | None:
    stamp = (
        tags.text("AcquisitionTime")
        or (tags.text("FrameAcquisitionDateTime") or tags.text("AcquisitionDateTime"))[8:]
    )
    time = re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)", stamp)
    return time and 3600 * int(time[1]) + 60 * int(time[2]) + float(time[3])
