"""The largest inputs that are read. Anything past them is refused from its header alone."""

import math
from collections.abc import Sequence

from organloc.core.errors import InputError

MAX_VOXELS = 1024 * 1024 * 4096
MAX_SLICE_PIXELS = 4096 * 4096
MAX_FILES = 200_000  # in one folder tree or zip that is read as a scan
MAX_UNPACKED_BYTES = 16 * 2**30  # of one zip
MAX_HEADER_BYTES = 64 * 2**20  # of one DICOM file, before its pixels
MOST_VOXELS_HELD = 512 * 512 * 400  # a scan that is needed more than once stays in memory, up to this size


def check_shape(shape: Sequence[int], name: object) -> None:
    """Refuse the image ``name`` if a header gives it an impossible or too large (i, j, k) ``shape``."""
    claimed = " × ".join(map(str, shape))
    if min(shape) < 1:
        raise InputError(f"{name} is damaged: its header gives it {claimed} voxels.")
    if math.prod(shape) > MAX_VOXELS or math.prod(shape[:2]) > MAX_SLICE_PIXELS:
        raise InputError(
            f"{name} claims {claimed} voxels. The limit is as many as 1024 × 1024 × 4096, and "
            "4096 × 4096 in a slice. If the header is right, crop or downsample the scan first."
        )
