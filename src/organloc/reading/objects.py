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


def from_monai(tensor: Any, frame: int | None) -> Volume:
    """A ``MetaTensor`` with or without a first axis of channels, which count as frames."""
    if not hasattr(tensor, "affine"):
        raise InputError(f"Cannot read a volume from MONAI's {type(tensor).__name__}. Give a MetaTensor.")
    affine, space = np.asarray(tensor.affine.cpu(), float), str(tensor.meta.get("space", "RAS"))
    if (
        affine.shape[-2:] != (4, 4)
        or affine.size != 16
        or tensor.ndim < 3
        or math.prod(tensor.shape[:-4]) > 1
    ):
        raise InputError(f"The MetaTensor has shape {tuple(tensor.shape)}. Give one volume, channels first.")
    if np.array_equal(affine.reshape(4, 4), np.eye(4)) and "original_affine" not in tensor.meta:
        raise InputError(
            "The MetaTensor has no affine, and so no spacing or orientation. Load it with LoadImage."
        )
    stack = tensor.as_tensor().detach().cpu().numpy()
    if stack.ndim == 4 and tensor.meta.get("original_channel_dim") == -1 and stack.shape[-1] < stack.shape[0]:
        stack = np.moveaxis(stack, -1, 0)
    to_lps = np.eye(4) if "LPS" in space.upper() else LPS_TO_RAS
    return _from_channels(
        stack, to_lps @ affine.reshape(4, 4), frame, "monai", tensor.meta.get("filename_or_obj")
    )


def from_torchio(image: Any, frame: int | None) -> Volume:
    if not hasattr(image, "numpy"):
        raise InputError(
            f"Cannot read a volume from TorchIO's {type(image).__name__}. Give one of its images."
        )
    return _from_channels(image.numpy(), LPS_TO_RAS @ image.affine, frame, "torchio", image.path)


def _from_channels(
    stack: np.ndarray, affine: np.ndarray, frame: int | None, library: str, path: Any
) -> Volume:
    stack = stack.reshape(-1, *stack.shape[-3:])
    voxels = stack[choose_frame(len(stack), frame, "The image")]
    files = (Path(path),) if isinstance(path, str | Path) else ()
    source = Source(library, str(path) if files else None, files, {"frame": frame})
    return Volume(voxels, VoxelGrid(voxels.shape, affine), (), source)


class _Pixels:
    """Lends a SimpleITK image's memory to numpy, and keeps the image alive for as long as the array is."""

    def __init__(self, image: Any) -> None:
        import SimpleITK

        self.image = SimpleITK.Image(image)
        self.view = SimpleITK.GetArrayViewFromImage(self.image)
        self.__array_interface__ = self.view.__array_interface__
