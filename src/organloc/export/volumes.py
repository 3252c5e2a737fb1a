"""Writing a volume as NIfTI, NRRD or MetaImage, by the ending of the file's name."""

from pathlib import Path

import numpy as np
from isal import isal_zlib

from organloc.core.seals import BLANK
from organloc.core.volume import Volume
from organloc.export.nifti import gzipped, write_nifti
from organloc.reading.metaimage import TYPES

NRRD_TYPES = {"float32": "float", "float64": "double"}  # integers go by numpy's names


def write_volume(volume: Volume, path: Path) -> None:
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    stored = voxels.dtype.newbyteorder("<") if voxels.dtype != np.float16 else np.dtype("<f4")
    next(write for ending, write in WRITERS.items() if path.name.lower().endswith(ending))(
        volume, stored, path
    )


def _nifti(volume: Volume, stored: np.dtype, path: Path) -> None:
    write_nifti(path, volume.voxels.T, volume.grid, stored, description="organloc crop")


def _nrrd(volume: Volume, stored: np.dtype, path: Path) -> None:
    *directions, origin = (f"({_numbers(column, ',')})" for column in volume.grid.evened()[0][:3].T)
    header = (
        f"NRRD0004\n# {BLANK.decode()}\n"
        f"type: {NRRD_TYPES.get(stored.name, stored.name)}\ndimension: 3\n"
        f"space: left-posterior-superior\nsizes: {_numbers(volume.grid.shape)}\n"
        f"space directions: {' '.join(directions)}\nkinds: domain domain domain\nendian: little\n"
        f"encoding: gzip\nspace origin: {origin}\n\n"
    )
    with path.open("wb") as file:
        file.write(header.encode())
        with gzipped(file) as stream:
            for plane in volume.voxels.T:
                stream.write(plane.astype(stored).tobytes())


def _metaimage(volume: Volume, stored: np.dtype, path: Path) -> None:
    affine, packer = volume.grid.evened()[0], isal_zlib.compressobj(1)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    packed = [*(packer.compress(plane.astype(stored).tobytes()) for plane in volume.voxels.T), packer.flush()]
    header = (
        f"Comment = {BLANK.decode()}\n"
        "ObjectType = Image\nNDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
        f"CompressedData = True\nCompressedDataSize = {sum(map(len, packed))}\n"
        f"TransformMatrix = {_numbers((affine[:3, :3] / spacing).T)}\nOffset = {_numbers(affine[:3, 3])}\n"
        f"ElementSpacing = {_numbers(spacing)}\nDimSize = {_numbers(volume.grid.shape)}\n"
        f"ElementType = {next(name for name, code in TYPES.items() if code == stored.str[1:])}\n"
        "ElementDataFile = LOCAL\n"
    )
    with path.open("wb") as file:
        file.writelines([header.encode(), *packed])


def _numbers(values: np.ndarray | tuple[int, ...], separator: str = " ") -> str:
    return separator.join(map(repr, np.ravel(values).tolist()))


WRITERS = {".nii.gz": _nifti, ".nii": _nifti, ".nrrd": _nrrd, ".mha": _metaimage}
