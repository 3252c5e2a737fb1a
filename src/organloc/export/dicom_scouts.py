"""Writing scouts as DICOM files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from organloc.core.errors import FindingHandler, InputError
from organloc.core.files import PathLike, write_together
from organloc.core.scout import Scout, View
from organloc.core.volume import Volume
from organloc.dicom.localizers import localizers
from organloc.dicom.objects import save
from organloc.dicom.series import series_of


def write_scouts(
    scouts: Mapping[View, Scout],
    folder: PathLike,
    *,
    volume: Volume | None = None,
    overwrite: bool = False,
    on_finding: FindingHandler | None = None,
) -> list[Path]:
    """Write ``scouts`` into ``folder`` as one series, ap.dcm and lateral.dcm, and return the files.

    They join the study of ``volume``, if that is DICOM. ``on_finding`` hears if it lacked UIDs. ``overwrite``
    also allows files to be replaced that organloc did not write, or that were edited.
    """
    if Path(folder).is_file():
        raise InputError(f"Cannot write into {folder}: it is a file, not a folder.")
    datasets, findings = localizers(scouts, series_of(volume.source) if volume else None)
    for finding in findings:
        if on_finding:
            on_finding(finding)
    writers = {
        Path(folder, f"{view}.dcm"): partial(save, each) for view, each in zip(scouts, datasets, strict=True)
    }
    return write_together(writers, inputs=volume.files if volume else (), overwrite=overwrite)
