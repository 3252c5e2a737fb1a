"""Readers for CT volumes and scouts."""

import os
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.formats import READERS, format_of, is_address, is_volume_file
from organloc.core.volume import Volume

if TYPE_CHECKING:
    from monai.data import MetaTensor
    from nibabel.spatialimages import SpatialImage
    from pydicom import Dataset
    from SimpleITK import Image as ItkImage
    from torchio import Image as TorchioImage

    from organloc.dicom.series import Series

VolumeSource: TypeAlias = (
    "PathLike | Volume | SpatialImage | ItkImage | MetaTensor | TorchioImage | Series | bytes | Dataset"
    "| Sequence[bytes | Dataset]"
)


def read_volume(source: VolumeSource, *, series: str | int | None = None, frame: int | None = None) -> Volume:
    """Read a volume into memory. Its values are not checked, so it may be a label map.

    ``source`` is a DICOM folder, archive, slice or DICOMweb address; a NIfTI, NRRD or MetaImage file; or an
    image of nibabel, SimpleITK, MONAI or TorchIO. ``series`` chooses among DICOM series, by number, UID or
    description. ``frame`` chooses among the volumes of a 4D file, from 0.
    """
    return open_volume(source, series=series, frame=frame).load()


def open_volume(source: VolumeSource, *, series: str | int | None = None, frame: int | None = None) -> Volume:
    """Like ``read_volume``, but the voxels stay in their files until they are needed."""
    if isinstance(source, Volume):
        if series is not None and str(series) != source.source.get("series"):
            raise InputError("A Volume is one series already. Give `series` to read_volume instead.")
        if frame not in (None, source.source.get("frame") or 0):
            raise InputError("A Volume is one frame already. Give `frame` to read_volume instead.")
        return source
    given: Any = source
    if is_address(source):
        format = None
    elif isinstance(source, str | os.PathLike):
        given = _existing(source)
        format = None if given.is_dir() or _is_dicom_img(given) else format_of(given)
    else:
        format = _format_of_object(source)
    if format is None:
        from organloc.dicom.volume import open_dicom

        return open_dicom(given, None if series is None else str(series), frame)
    if series is not None:
        subject = given if isinstance(given, Path) else "this image"
        raise InputError(f"--series chooses among DICOM series, and {subject} is not DICOM.")
    return resolve_name(READERS[format].open)(given, frame)


def _existing(source: PathLike) -> Path:
    path = Path(source).expanduser()
    if not os.fspath(source) or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names)
        raise InputError(f"There is no file or folder {os.fspath(source) or 'with an empty name'}.")
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the scan as a file first.")
    return path


def _is_dicom_img(path: Path) -> bool:
    """Some archives name DICOM slices .img; a NIfTI one has a header file beside it."""
    stem, found, _ = path.name.lower().rpartition(".img")
    headers = (
        path.with_name(path.name[: len(stem)] + ending) for ending in (".hdr", ".HDR", ".hdr.gz", ".HDR.GZ")
    )
    return bool(found) and not is_volume_file(path) and not any(map(Path.exists, headers))


def _format_of_object(source: Any) -> str | None:
    """None for DICOM: a series, or the bytes or pydicom data set of a file, or a list of those."""
    one = source[0] if isinstance(source, list | tuple) and source else source
    libraries = {kind.__module__.partition(".")[0] for kind in type(one).__mro__}
    if isinstance(one, bytes) or "pydicom" in libraries or type(one).__module__.startswith("organloc.dicom"):
        return None
    for format, reader in READERS.items():
        if one is source and libraries & set(reader.libraries):
            return format
    if hasattr(source, "shape"):
        raise InputError(
            "A bare array has no spacing and no orientation. Give them with "
            "organloc.Volume.from_array(array, affine, world='RAS' or 'LPS')."
        )
    raise InputError(
        f"Cannot read a volume from a {type(source).__name__}. Give a path, a Volume, pydicom data sets, "
        "or an image of nibabel, SimpleITK, MONAI or TorchIO."
    )
