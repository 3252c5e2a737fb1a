"""NRRD and MetaImage files, and SimpleITK images."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from organloc.errors import InputError
from organloc.geometry import VoxelGrid
from organloc.reading.limits import check_shape
from organloc.reading.nifti_header import no_orientation
from organloc.reading.volume import Volume, choose_frame

READERS = {"nrrd": "NrrdImageIO", "metaimage": "MetaImageIO"}
HEADER_BYTES = 65536
# ITK takes a file without such a line to lie along LPS, which is a guess.
ORIENTATION_LINES = {
    "nrrd": rb"(?m)^space directions\s*:",
    "metaimage": rb"(?m)^\s*((TransformMatrix|Rotation|Orientation)\s*=|AnatomicalOrientation\s*=\s*RAI)",
}
DATA_FILE_LINE = rb"(?m)^\s*(?:data ?file\s*:|ElementDataFile\s*=)\s*(.+?)\s*$"


def read_itk_file(path: Path, format: str, frame: int | None) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(READERS[format])
    reader.SetFileName(str(path))
    try:
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
        reader.ReadImageInformation()
        *size, frames = (*reader.GetSize(), 1, 1, 1)[:4]
        check_shape((*size[:2], size[2] * frames * reader.GetNumberOfComponents()), path)
        if reader.GetDimension() > 2 and not re.search(ORIENTATION_LINES[format], header):
            raise InputError(no_orientation(f"{path} gives no directions for its axes, so it"))
        image = reader.Execute()
    except (RuntimeError, OSError) as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        raise InputError(f"{path} is damaged, cut short or lacks its data file: {cause}.") from None
    named = [path.parent / name.decode(errors="replace") for name in re.findall(DATA_FILE_LINE, header)[:1]]
    files = [path, *(file for file in named if file.is_file())]
    return from_simpleitk(image, frame, {"path": str(path), "format": format}, files)


def from_simpleitk(
    image: Any, frame: int | None, source: dict[str, Any] | None = None, files: list[Path] | None = None
) -> Volume:
    source = {"path": None, "format": "simpleitk", **(source or {}), "frame": frame}
    name, axes, channels = (
        source["path"] or "The image",
        image.GetDimension(),
        image.GetNumberOfComponentsPerPixel(),
    )
    if axes < 3:
        raise InputError(f"{name} is a single slice, not a volume.")
    stack = np.asarray(_Pixels(image))
    if channels in (3, 4) and stack.dtype == np.uint8:
        raise InputError(f"{name} has colour (RGB) voxels, not Hounsfield units.")
    stack = (np.moveaxis(stack, -1, 0) if channels > 1 else stack).reshape(-1, *image.GetSize()[2::-1])
    voxels = stack[choose_frame(len(stack), frame, name)].T
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    return Volume(voxels, VoxelGrid(voxels.shape, affine), (), source, files or ())


class _Pixels:
    """Lends an image's memory to numpy, and keeps the image alive for as long as the array is."""

    def __init__(self, image: Any) -> None:
        self.image = sitk.Image(image)
        self.view = sitk.GetArrayViewFromImage(self.image)
        self.__array_interface__ = self.view.__array_interface__
