"""Images that other libraries hold in memory. None of those libraries is needed unless one is given."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import LPS_TO_RAS, VoxelGrid
from organloc.core.limits import check_shape
from organloc.core.source import Source
from organloc.core.volume import Volume, choose_frame, refuse_colour
from organloc.reading.nifti import frame_count
from organloc.reading.nifti_header import NiftiHeader, no_orientation


def from_nibabel(image: Any, frame: int | None) -> Volume:
    path = image.get_filename() if hasattr(image, "get_filename") else None
    name = path or "The nibabel image"
    if getattr(image, "affine", None) is None or "Analyze" in type(image).__name__:
        raise InputError(no_orientation(name))
    affine = LPS_TO_RAS @ image.affine
    findings: tuple[Finding, ...] = ()
    if hasattr(image, "get_sform"):
        header = NiftiHeader.parse(image.header.binaryblock, name)
        affine, findings = header.to_lps @ image.affine, header.placement()[1]
    shape = (*image.shape, 1, 1)[: max(3, len(image.shape))]
    check_shape(shape[:3], name)
    chosen = choose_frame(frame_count(shape, image.get_data_dtype(), name), frame, name)
    if math.prod(shape[3:]) > 1:
        voxels = image.dataobj[(..., *np.unravel_index(chosen, shape[3:], order="F"))]
    else:
        voxels = np.asanyarray(image.dataobj).reshape(shape[:3], order="A")
    source = Source("nibabel", path, (Path(path),) if path else (), {"frame": frame})
    return Volume(np.asarray(voxels), VoxelGrid(shape[:3], affine), findings, source)


def from_simpleitk(image: Any, frame: int | None) -> Volume:
    axes, channels = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    if axes < 3:
        raise InputError("The image is a single slice, not a volume.")
    stack = np.asarray(_Pixels(image))
    refuse_colour(channels, stack.dtype, "The image")
    stack = (np.moveaxis(stack, -1, 0) if channels > 1 else stack).reshape(-1, *image.GetSize()[2::-1])
    voxels = stack[choose_frame(len(stack), frame, "The image")].T
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    return Volume(voxels, VoxelGrid(voxels.shape, affine), (), Source("simpleitk", facts={"frame": frame}))


class _Pixels:
    """Lends a SimpleITK image's memory to numpy, and keeps the image alive for as long as the array is."""

    def __init__(self, image: Any) -> None:
        import SimpleITK

        self.image = SimpleITK.Image(image)
        self.view = SimpleITK.GetArrayViewFromImage(self.image)
        self.__array_interface__ = self.view.__array_interface__
