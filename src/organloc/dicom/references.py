"""The DICOM series that a SEG or an RTSTRUCT refers to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydicom import Dataset, dcmread
from pydicom.uid import CTImageStorage, generate_uid

from organloc.core.errors import Finding, InputError
from organloc.dicom.files import READ_ERRORS
from organloc.dicom.series import Series
from organloc.dicom.tags import Tags

ALWAYS_LOSSY = ("1.2.840.10008.1.2.4.50", "1.2.840.10008.1.2.4.51")  # baseline and extended JPEG
SALT = generate_uid(None)
SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


class SourceSlice(NamedTuple):
    class_uid: str
    uid: str
    frame: int | None  # from 0, in a multi-frame file


@dataclass(frozen=True, eq=False)
class SourceSeries:
    header: Dataset  # of its first slice
    study_uid: str
    series_uid: str
    frame_of_reference_uid: str
    slices: list[SourceSlice]  # by k
    findings: tuple[Finding, ...]
    compression: Mapping[str, str] = field(default_factory=dict)  # the attributes that tell of a lossy one


def source_series(series: Series) -> SourceSeries:
    """The identifiers of ``series``. Those that anonymisation removed are made anew."""
    missing = set()

    def uid_in(tags: Tags, keyword: str) -> str:
        if not tags.text(keyword):
            missing.add(keyword)
        # The same for a SEG and an RTSTRUCT of one series, so that they at least refer to the same images.
        return tags.text(keyword) or generate_uid(entropy_srcs=[SALT, series.key, keyword, repr(tags)])

    headers = {image.file: image.tags for image in series.images}
    uids = {file: uid_in(tags, "SOPInstanceUID") for file, tags in headers.items()}
    slices = [
        SourceSlice(
            image.tags.text("SOPClassUID") or CTImageStorage,
            uids[image.file],
            image.frame if image.header.frames else None,
        )
        for image in series.images
    ]
    study, series_uid, frame_of_reference = (uid_in(series.tags, keyword) for keyword in SHARED_UIDS)
    message = (
        f"The series has no {' or '.join(sorted(missing))}, so the DICOM export made new ones. A viewer may "
        "not link it to the images by itself."
    )
    findings = (Finding("new_uids", message),) if missing else ()
    return SourceSeries(
        whole_header(series), study, series_uid, frame_of_reference, slices, findings, _compression(series)
    )


def _compression(series: Series) -> dict[str, str]:
    """Those of the most compressed image, if any is lossy."""
    lossy = [
        i.tags
        for i in series.images
        if i.tags.text("LossyImageCompression") == "01" or i.header.syntax in ALWAYS_LOSSY
    ]
    if not lossy:
        return {"LossyImageCompression": "00"}
    worst = max(lossy, key=lambda tags: tags.number("LossyImageCompressionRatio"))
    stated = {key: worst.text(key) for key in ("LossyImageCompressionRatio", "LossyImageCompressionMethod")}
    return {"LossyImageCompression": "01", **{key: text for key, text in stated.items() if text}}


def whole_header(series: Series) -> Dataset:
    """Every attribute of the first slice. The file must still be the one that was read."""
    first = series.images[0]
    try:
        with first.file.open() as stream:
            header = dcmread(stream, stop_before_pixels=True, force=True)  # type: ignore[arg-type]
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {first.file} again, for its patient and study: {error}.") from None
    if (header.get("SOPInstanceUID") or "") != first.tags.text("SOPInstanceUID"):
        raise InputError(f"{first.file} has changed since it was read. Locate it again.")
    return header
