"""MetaImage files: lines of "Key = value", the last of which says where the voxels are."""

import math
import os
from pathlib import Path

import numpy as np

from organloc.core.errors import InputError
from organloc.core.geometry import VoxelGrid
from organloc.core.limits import MAX_HEADER_BYTES, check_shape
from organloc.core.source import Source
from organloc.core.volume import Volume, choose_frame, refuse_colour
from organloc.reading.nifti_header import no_orientation
from organloc.reading.raw import RawSlabs, data_files, opened

TYPES = {
    **{"MET_CHAR": "i1", "MET_SHORT": "i2", "MET_INT": "i4", "MET_LONG": "i4", "MET_LONG_LONG": "i8"},
    **{"MET_UCHAR": "u1", "MET_USHORT": "u2", "MET_UINT": "u4", "MET_ULONG": "u4", "MET_ULONG_LONG": "u8"},
    **{"MET_FLOAT": "f4", "MET_DOUBLE": "f8"},
}
MOST_LINES = 10_000


def open_metaimage(path: Path, frame: int | None) -> Volume:
    header: dict[str, str] = {}
    with opened(path) as file:
        for _ in range(MOST_LINES):
            key, _, value = os.fsdecode(file.readline(MAX_HEADER_BYTES // MOST_LINES)).partition("=")
            header[key.strip().lstrip("\ufeff")] = value.strip()
            if "ElementDataFile" in header:
                break
        attached_from = file.tell()
        is_list = header.get("ElementDataFile", "").startswith("LIST")
        listed = os.fsdecode(file.read(MAX_HEADER_BYTES)).strip().splitlines() if is_list else []
    try:
        return _volume(path, header, listed, attached_from, frame)
    except InputError:
        raise
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{path} is not a MetaImage file, or its header is damaged: {error!r}.") from None


def _volume(
    path: Path, header: dict[str, str], listed: list[str], attached_from: int, frame: int | None
) -> Volume:
    def numbers(*keys: str) -> list[float]:
        return list(map(float, next((header[key] for key in keys if key in header), "").split()))

    def is_set(*keys: str) -> bool:
        return any(header.get(key, "").lower() in ("true", "1") for key in keys)

    sizes, channels = list(map(int, header["DimSize"].split())), int(header.get("ElementNumberOfChannels", 1))
    order = ">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype, shape = np.dtype(order + TYPES[header["ElementType"].removesuffix("_ARRAY")]), tuple(sizes[:3])
    if len(sizes) < 3:
        raise InputError(f"{path} is a single slice, not a volume.")
    check_shape(shape, path)
    refuse_colour(channels, dtype, path)
    directions = numbers("TransformMatrix", "Rotation", "Orientation")
    if not directions and header.get("AnatomicalOrientation") != "RAI":  # which is how ITK spells LPS
        raise InputError(no_orientation(f"{path} gives no directions for its axes, so it"))
    if header.get("BinaryData", "True").lower() == "false" or (channels > 1 and math.prod(sizes[3:]) > 1):
        raise InputError(f"{path} keeps its voxels as text, or has five axes. Save one volume, in binary.")

    is_attached, frames = header["ElementDataFile"].upper() == "LOCAL", channels * math.prod(sizes[3:])
    files = (path,) if is_attached else data_files(path, header["ElementDataFile"], listed)
    skipped = int(header.get("HeaderSize", 0)) or (attached_from if is_attached else 0)
    if skipped < 0:  # the voxels end the file
        skipped = max(files[0].stat().st_size - math.prod(shape) * frames * dtype.itemsize // len(files), 0)
    slabs = RawSlabs(
        files=files,
        compression="zlib" if is_set("CompressedData") else None,
        skipped=skipped,
        shape=shape,
        stored=dtype,
        frames=frames,
        frame=choose_frame(frames, frame, path),
        interleaved=channels > 1,
    )
    axes = np.reshape(directions, (len(sizes), -1)) if directions else np.eye(3)
    affine = np.eye(4)
    affine[:3, :3] = axes[:3, :3].T * (numbers("ElementSpacing", "ElementSize") or [1, 1, 1])[:3]
    affine[:3, 3] = (numbers("Offset", "Position", "Origin") or [0, 0, 0])[:3]
    source = Source("metaimage", str(path), tuple(dict.fromkeys([path, *files])), {"frame": frame})
    return Volume(slabs, VoxelGrid(shape, affine), (), source)
