"""Readers for CT volumes and scouts."""

import os
from pathlib import Path
from typing import Any

from organloc.errors import InputError
from organloc.reading.formats import format_of
from organloc.reading.formats import is_volume_file as is_volume_file
from organloc.reading.volume import Volume, choose_frame


def read_volume(source: Any, *, series: str | int | None = None, frame: int | None = None) -> Volume:
    """Read a volume into memory. Its values are not checked, so it may be a label map.

    ``source`` is a DICOM folder, zip or slice; a NIfTI, NRRD or MetaImage file; or a nibabel or SimpleITK
    image. ``series`` chooses among DICOM series, by number, UID or description. ``frame`` chooses among the
    volumes of a 4D file, from 0.
    """
    return open_volume(source, series=series, frame=frame).load()


def open_volume(source: Any, *, series: str | int | None = None, frame: int | None = None) -> Volume:
    """Like ``read_volume``, but DICOM and NIfTI voxels stay in their files until they are needed."""
    if isinstance(source, Volume):
        return source
    if not isinstance(source, str | os.PathLike):
        return _open_object(source, frame)
    path = Path(source).expanduser()
    if not os.fspath(source) or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names)
        raise InputError(f"There is no file or folder {os.fspath(source) or 'with an empty name'}.")
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the scan as a file first.")
    format = None if path.is_dir() or _is_dicom_img(path) else format_of(path)
    if format is None:
        from organloc.reading.dicom.choice import choose_series
        from organloc.reading.dicom.volume import open_series

        return open_series(choose_series(path, None if series is None else str(series), frame), path)
    if series is not None:
        raise InputError(f"--series chooses among DICOM series, and {path} is not DICOM.")
    if format == "nifti":
        from organloc.reading.nifti import open_nifti

        return open_nifti(path, frame)
    from organloc.reading.itk import read_itk_file

    return read_itk_file(path, format, frame)


def _is_dicom_img(path: Path) -> bool:
    """Some archives name DICOM slices .img; a NIfTI one has a header file beside it."""
    return path.suffix.lower() == ".img" and not any(path.with_suffix(s).exists() for s in (".hdr", ".HDR"))


def _open_object(source: Any, frame: int | None) -> Volume:
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "nibabel" in libraries and hasattr(source, "affine"):
        from organloc.reading.nifti import from_nibabel

        return from_nibabel(source, frame)
    if "SimpleITK" in libraries and hasattr(source, "GetPixelID"):
        from organloc.reading.itk import from_simpleitk

        return from_simpleitk(source, frame)
    from organloc.reading.dicom.series import Series
    from organloc.reading.dicom.volume import open_series

    if isinstance(source, Series):
        choose_frame(1, frame, source.path)
        return open_series(source, source.path)
    if hasattr(source, "shape"):
        raise InputError(
            "A bare array has no spacing and no orientation. Give them with "
            "organloc.Volume.from_array(array, affine, world='RAS' or 'LPS')."
        )
    raise InputError(
        f"Cannot read a volume from a {type(source).__name__}. Give a path, a Volume, or a nibabel or "
        "SimpleITK image."
    )
