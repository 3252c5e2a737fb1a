"""The label map as a DICOM SEG and as an RTSTRUCT."""

from collections.abc import Callable

from pydicom import Dataset

from organloc.core.errors import Finding, InputError
from organloc.core.files import Writer
from organloc.core.results import OrganResults, Result
from organloc.dicom.objects import Contents, save
from organloc.dicom.references import SourceSeries, source_series
from organloc.dicom.rtstruct import structure_set
from organloc.dicom.seg import segmentation
from organloc.dicom.series import series_of
from organloc.export.sampling import mapped_organs, organ_masks


def seg(result: Result, findings: list[Finding]) -> dict[str, Writer]:
    return {"organs.seg.dcm": _writer(segmentation, result, findings)}


def rtstruct(result: Result, findings: list[Finding]) -> dict[str, Writer]:
    return {"organs.rtstruct.dcm": _writer(structure_set, result, findings)}


def dicom_obstacle(result: OrganResults) -> str | None:
    """Why ``result`` cannot be written as DICOM, if it cannot."""
    if series_of(result.source) is None:
        return (
            f"DICOM SEG and RTSTRUCT refer to a DICOM series, and {result.source.path or 'this volume'} "
            "is not DICOM. Give the original series, or export `labels`."
        )
    if all(organ.status == "absent" for organ in result.values()):
        return "No organ was found, and a DICOM SEG or RTSTRUCT must hold at least one."
    return None


def _writer(
    build: Callable[[Contents, SourceSeries], Dataset], result: Result, findings: list[Finding]
) -> Writer:
    series = series_of(result.source)
    if (obstacle := dicom_obstacle(result)) or series is None:
        raise InputError(obstacle)
    source = source_series(series)
    findings += source.findings
    algorithm = f"organloc {result.model.get('method', '')}".strip()
    contents = Contents(list(mapped_organs(result)), organ_masks(result), result.grid, algorithm)
    return lambda path: save(build(contents, source), path)
