"""The label map as a DICOM SEG and as an RTSTRUCT."""

from collections.abc import Callable, Iterable

from pydicom import Dataset

from organloc import __version__
from organloc.core.errors import Finding, InputError
from organloc.core.files import Writer
from organloc.core.results import OrganResults, Result
from organloc.dicom.objects import Contents, save
from organloc.dicom.references import SourceSeries, source_series
from organloc.dicom.rtstruct import structure_set
from organloc.dicom.seg import segmentation
from organloc.dicom.series import series_of
from organloc.export.sampling import mapped_organs, organ_masks

Build = Callable[[Contents, SourceSeries], Dataset]
BUILDS: dict[str, Build] = {"seg": segmentation, "rtstruct": structure_set}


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


def push_result(result: Result, kinds: Iterable[str], findings: list[Finding]) -> None:
    """Store these kinds of export on the server that the series came from."""
    from organloc.dicom.web.address import Address
    from organloc.dicom.web.store import push

    for kind in kinds:
        push(_builder(BUILDS[kind], result, findings)(), Address.parse(str(result.source.path)))


def _writer(build: Build, result: Result, findings: list[Finding]) -> Writer:
    built = _builder(build, result, findings)
    return lambda path: save(built(), path)


def _builder(build: Build, result: Result, findings: list[Finding]) -> Callable[[], Dataset]:
    series = series_of(result.source)
    if (obstacle := dicom_obstacle(result)) or series is None:
        raise InputError(obstacle)
    source, names = source_series(series), list(mapped_organs(result))
    findings += source.findings
    algorithm = f"organloc {result.model.get('method', '')}".strip()
    identity = repr((__version__, result.model.get("digest"), result.fingerprint, series.key, names))
    return lambda: build(Contents(names, organ_masks(result), result.grid, algorithm, identity), source)
