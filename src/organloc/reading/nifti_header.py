"""The fields of a NIfTI-1 or NIfTI-2 header that place and scale its voxels.

Importing nibabel takes longer than reading a scan. The tests hold this module to its answers.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import LPS_TO_RAS, Box

LONGEST_HEADER = 540
# By the header's own size: each field's offset and struct layout.
LAYOUTS = {
    348: {
        "dim": (40, "8h"),
        "datatype": (70, "h"),
        "pixdim": (76, "8f"),
        "vox_offset": (108, "f"),
        "scaling": (112, "2f"),
        "units": (123, "B"),
        "codes": (252, "2h"),
        "quaternion": (256, "6f"),
        "sform": (280, "12f"),
        "magic": (344, "3s"),
    },
    540: {
        "magic": (4, "3s"),
        "datatype": (12, "h"),
        "dim": (16, "8q"),
        "pixdim": (104, "8d"),
        "vox_offset": (168, "q"),
        "scaling": (176, "2d"),
        "codes": (344, "2i"),
        "quaternion": (352, "6d"),
        "sform": (400, "12d"),
        "units": (500, "i"),
    },
}
TYPES = {
    2: "u1",
    4: "i2",
    8: "i4",
    16: "f4",
    64: "f8",
    256: "i1",
    512: "u2",
    768: "u4",
    1024: "i8",
    1280: "u8",
}
COLOUR_TYPES = (128, 2304)
MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron; any other unit code is taken for millimetres
FORMS_AGREE = 1.0  # mm, at the volume's corners


@dataclass(frozen=True)
class NiftiHeader:
    name: str
    fields: dict[str, tuple]
    order: str
    size: int

    @classmethod
    def parse(cls, data: bytes, name: str) -> NiftiHeader:
        for order in "<>":
            (size,) = struct.unpack_from(order + "i", data.ljust(4))
            if size in LAYOUTS and len(data) >= size:
                layout = LAYOUTS[size].items()
                fields = {key: struct.unpack_from(order + kind, data, at) for key, (at, kind) in layout}
                if fields["magic"][0] not in (b"n+1", b"ni1", b"n+2", b"ni2"):
                    raise InputError(no_orientation(f"{name} is an Analyze file, which"))
                return cls(name, fields, order, size)
        if data.startswith(b"version https://git-lfs"):
            raise InputError(f"{name} is a Git LFS pointer, not the scan. Fetch it with `git lfs pull`.")
        raise InputError(f"{name} is not a NIfTI file, or is damaged or cut short: it has no valid header.")

    @property
    def shape(self) -> tuple[int, ...]:
        """At least three sizes."""
        count, *sizes = self.fields["dim"]
        return (*sizes[: max(count, 0)], 1, 1, 1)[: max(count, 3)]

    @property
    def dtype(self) -> np.dtype:
        (code,) = self.fields["datatype"]
        if code not in TYPES:
            what = "colour (RGB) voxels" if code in COLOUR_TYPES else f"voxels of NIfTI type {code}"
            raise InputError(f"{self.name} has {what}, not Hounsfield units.")
        return np.dtype(self.order + TYPES[code])

    @property
    def is_pair(self) -> bool:
        """Whether the voxels are in an .img file beside the header's."""
        return self.fields["magic"][0].startswith(b"ni")

    @property
    def offset(self) -> int:
        offset = int(np.nan_to_num(self.fields["vox_offset"][0]))
        return max(offset, 0 if self.is_pair else self.size + 4)

    @property
    def scaling(self) -> tuple[float, float]:
        slope, intercept = np.nan_to_num(self.fields["scaling"], posinf=0, neginf=0).tolist()
        return (slope, intercept) if slope else (1.0, 0.0)

    @property
    def to_lps(self) -> np.ndarray:
        """From the header's RAS, in its units, to LPS millimetres."""
        return LPS_TO_RAS @ np.diag([*[MILLIMETRES.get(self.fields["units"][0] & 7, 1.0)] * 3, 1])

    def placement(self) -> tuple[np.ndarray, tuple[Finding, ...]]:
        """The affine to LPS millimetres: from the sform if there is one, else from the qform."""
        has_qform, has_sform = (code > 0 for code in self.fields["codes"])
        sform = np.vstack([np.reshape(self.fields["sform"], (3, 4)), [0, 0, 0, 1]])
        has_sform = has_sform and (sform[:3, :3].any() or not has_qform)
        if not has_sform and not has_qform:
            raise InputError(no_orientation(f"{self.name} sets neither a qform nor an sform, so it"))
        sform, qform = self.to_lps @ sform, self.to_lps @ self._qform()
        if has_sform and has_qform:
            corners = Box((0, 0, 0), self.shape[:3]).corners
            apart = np.linalg.norm(corners @ (sform - qform)[:3, :3].T + (sform - qform)[:3, 3], axis=1).max()
            if apart > FORMS_AGREE:
                message = f"The qform and the sform disagree by up to {apart:.0f} mm. Used the sform."
                return sform, (Finding("qform_sform_disagree", message),)
        return sform if has_sform else qform, ()

    def _qform(self) -> np.ndarray:
        b, c, d = vector = np.array(self.fields["quaternion"][:3])
        rest = 1 - vector @ vector
        a = np.sqrt(rest) if rest > 4e-7 else 0.0  # float32 rounding must not tilt a half turn
        cross = np.array([[0, -d, c], [d, 0, -b], [-c, b, 0]])
        rotation = np.eye(3) + 2 * (a * cross + cross @ cross) / (a * a + vector @ vector)
        handedness, *spacing = self.fields["pixdim"][:4]
        affine = np.eye(4)
        affine[:3, :3] = rotation * np.abs(spacing) * (1, 1, -1 if handedness < 0 else 1)
        affine[:3, 3] = self.fields["quaternion"][3:]
        return affine


def no_orientation(subject: str) -> str:
    return (
        f"{subject} has no orientation: left, front and top cannot be told. Convert it again from DICOM, "
        "or give the affine yourself with organloc.Volume.from_array."
    )
