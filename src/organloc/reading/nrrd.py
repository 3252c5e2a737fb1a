"""NRRD files, with their voxels attached or in files beside them."""

import math
import os
from itertools import takewhile
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from organloc.core.errors import InputError
from organloc.core.geometry import VoxelGrid
from organloc.core.limits import MAX_HEADER_BYTES, check_shape
from organloc.core.source import Source
from organloc.core.volume import Volume, choose_frame, refuse_colour
from organloc.reading.nifti_header import no_orientation
from organloc.reading.raw import Compression, RawSlabs, data_files, opened

ENCODINGS: dict[str, Compression] = {
    "raw": None,
    "gzip": "gzip",
    "gz": "gzip",
    "bzip2": "bzip2",
    "bz2": "bzip2",
}
# The signs that turn each space into LPS. ITK writes its own, which is LPS, with no name if it has four axes.
SPACES = {"ras": (-1, -1, 1), "las": (1, -1, 1), "lps": (1, 1, 1), "": (1, 1, 1)}
MILLIMETRES = {"": 1, "mm": 1, "millimeter": 1, "cm": 10, "centimeter": 10, "m": 1000, "meter": 1e3}
MILLIMETRES |= dict.fromkeys(("um", "micron", "micrometer"), 0.001)


def open_nrrd(path: Path, frame: int | None) -> Volume:
    with opened(path) as file:
        lines = list(takewhile(bytes.strip, iter(lambda: file.readline(MAX_HEADER_BYTES), b"")))
        attached_from = file.tell()
    try:
        return _volume(path, [os.fsdecode(line).strip() for line in lines], attached_from, frame)
    except InputError:
        raise
    except (nrrd.NRRDError, KeyError, ValueError, TypeError, IndexError, StopIteration) as error:
        raise InputError(f"{path} is not a NRRD file, or its header is damaged: {error!r}.") from None


def _volume(path: Path, lines: list[str], attached_from: int, frame: int | None) -> Volume:
    last = next(
        (n for n, line in enumerate(lines, 1) if line.replace(" ", "").startswith("datafile:LIST")),
        len(lines),
    )
    header = {key.replace(" ", ""): value for key, value in nrrd.read_header(lines[:last]).items()}
    sizes, dtype = header["sizes"].tolist(), nrrd.reader._determine_datatype(header)
    if len(sizes) < 3:
        raise InputError(f"{path} is a single slice, not a volume.")
    if "spacedirections" not in header:
        raise InputError(no_orientation(f"{path} gives no directions for its axes, so it"))
    directions = np.nan_to_num(np.array(header["spacedirections"], float))[:, :3]
    spatial = np.flatnonzero(directions.any(axis=1))[:3]
    first, frames = spatial[0], math.prod(sizes) // math.prod(sizes[axis] for axis in spatial)
    shape = tuple(sizes[first : first + 3])
    if np.ptp(spatial) != 2 or len(spatial) < 3 or (first and math.prod(sizes[first + 3 :]) > 1):
        raise InputError(f"{path} has sizes {sizes}, of which no three in a row are those of a volume.")
    check_shape(shape, path)
    refuse_colour(frames if first else 1, dtype, path)
    if header["encoding"] not in ENCODINGS or header.get("lineskip"):
        raise InputError(f"{path} keeps its voxels as or among text. Save it with the encoding raw or gzip.")

    is_detached, start = "datafile" in header, header.get("byteskip", 0)
    files = data_files(path, header["datafile"], lines[last:]) if is_detached else (path,)
    if start < 0:  # the voxels end the file
        attached_from, start = 0, files[0].stat().st_size - math.prod(sizes) * dtype.itemsize // len(files)
    slabs = RawSlabs(
        files=files,
        compression=ENCODINGS[header["encoding"]],
        skipped=0 if is_detached else attached_from,
        start=max(start, 0),
        shape=shape,
        stored=dtype,
        frames=frames,
        frame=choose_frame(frames, frame, path),
        interleaved=bool(first),
    )
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [*directions[spatial], np.nan_to_num(header.get("spaceorigin", [0, 0, 0]))[:3]]
    )
    affine[:3] *= _to_lps_millimetres(header, path)[:, None]
    source = Source("nrrd", str(path), tuple(dict.fromkeys([path, *files])), {"frame": frame})
    return Volume(slabs, VoxelGrid(shape, affine), (), source)


def _to_lps_millimetres(header: dict[str, Any], path: Path) -> np.ndarray:
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    if initials.removesuffix("t") not in SPACES:
        raise InputError(no_orientation(f"{path} lies in the space {space!r}, not the patient's, so it"))
    units = [
        unit.lower().replace("metre", "meter").removesuffix("s")
        for unit in header.get("spaceunits", [""])[:3]
    ]
    if not MILLIMETRES.keys() >= set(units):
        raise InputError(f"{path} has space units {header['spaceunits']}. organloc knows mm, cm, m and um.")
    return np.multiply(SPACES[initials.removesuffix("t")], [MILLIMETRES[unit] for unit in units])
