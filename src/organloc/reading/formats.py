"""Telling a volume's format from the name of its file. Whatever has none of these endings may be DICOM."""

import os

from organloc.files import PathLike

ENDINGS = {
    "nifti": (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz"),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
}
FORMAT_NAMES = "NIfTI (.nii, .nii.gz), NRRD (.nrrd, .nhdr) or MetaImage (.mha, .mhd)"


def format_of(path: PathLike) -> str | None:
    name = os.fspath(path).lower()
    if name.endswith(".gz") and ".nii" in name[-12:]:  # as a browser renames a download: ct.nii (1).gz
        return "nifti"
    return next((format for format, endings in ENDINGS.items() if name.endswith(endings)), None)


def is_volume_file(path: PathLike) -> bool:
    """Whether ``path`` names a whole volume. Of a NIfTI pair, only the .hdr counts."""
    return format_of(path) is not None and not os.fspath(path).lower().endswith((".img", ".img.gz"))
