"""The table of input formats. A function is named as "module:function", and imported when it is needed."""

import os
from typing import NamedTuple

from organloc.core.files import PathLike


class Reader(NamedTuple):
    open: str  # takes the source and a frame, and returns a Volume
    endings: tuple[str, ...] = ()  # of its files' names
    libraries: tuple[str, ...] = ()  # whose objects it takes


# A file or folder with none of these endings is taken for DICOM, which also has series to choose among.
READERS = {
    "nifti": Reader(
        "organloc.reading.nifti:open_nifti", (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz")
    ),
    "nrrd": Reader("organloc.reading.nrrd:open_nrrd", (".nrrd", ".nhdr")),
    "metaimage": Reader("organloc.reading.metaimage:open_metaimage", (".mha", ".mhd")),
    "nibabel": Reader("organloc.reading.objects:from_nibabel", libraries=("nibabel",)),
    "simpleitk": Reader("organloc.reading.objects:from_simpleitk", libraries=("SimpleITK",)),
    "monai": Reader("organloc.reading.objects:from_monai", libraries=("monai",)),
    "torchio": Reader("organloc.reading.objects:from_torchio", libraries=("torchio",)),
}
VOLUME_ENDINGS = tuple(ending for reader in READERS.values() for ending in reader.endings)


def is_address(source: object) -> bool:
    """Whether it is that of a DICOMweb server, and not a path."""
    return isinstance(source, str) and source.lstrip().lower().startswith(("http://", "https://"))


def format_of(path: PathLike) -> str | None:
    name = os.fspath(path).lower()
    if (
        name.endswith(".gz") and ".nii" in name[-12:] and ".tar" not in name[-12:]
    ):  # as a browser renames a download: ct.nii (1).gz
        return "nifti"
    return next((format for format, reader in READERS.items() if name.endswith(reader.endings)), None)


def is_volume_file(path: PathLike) -> bool:
    """Whether ``path`` names a whole volume. Of a NIfTI pair, only the .hdr counts."""
    return format_of(path) is not None and not os.fspath(path).lower().endswith((".img", ".img.gz"))
