"""An audited scan's size, centring and dose. Each is None where the scan or its header cannot tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from organloc.core.results import Result
from organloc.ct.frames import moved_grid, moved_raster
from organloc.ct.size import Size, conversion_factor, size_of
from organloc.dicom.acquisition import Acquisition
from organloc.dicom.series import series_of
from organloc.reading.intensities import AIR


@dataclass(frozen=True)
class Dose:
    size: Size | None = None
    off_centre: tuple[float, ...] | None = None  # x and y in mm, from the centre of rotation to the body's
    ctdi_vol: float | None = None  # mGy, the mean of the slices
    ssde: float | None = None  # mGy, the mean of the slices
    excess_dlp: float | None = None  # mGy cm, of what was imaged beyond the target

    def to_dict(self) -> dict[str, Any]:
        size = self.size
        return {
            "size": {
                "water_equivalent_diameter": size and round(size.water_equivalent_diameter, 1),
                "truncated": bool(size and size.truncated),
                "slices": size
                and {"z": size.z.round(1).tolist(), "diameter": size.diameters.round(1).tolist()},
            },
            "off_centre": self.off_centre and [round(mm, 1) + 0.0 for mm in self.off_centre],
            **{
                key: (value := getattr(self, key)) and round(value, 2)
                for key in ("ctdi_vol", "ssde", "excess_dlp")
            },
        }


def dose_of(result: Result, frame: np.ndarray, scanned: Sequence[float], needed: Sequence[float]) -> Dose:
    """``frame`` puts the patient's length along z.

    ``needed`` is the part of ``scanned`` in the target, if any.
    """
    size = size_of(moved_raster(result.working_image, frame, fill=AIR))
    if (series := series_of(result.source)) is None:
        return Dose(size)
    acquisition = Acquisition(series)
    axis, ctdi = acquisition.centre_of_rotation, acquisition.slice_ctdi
    off_centre = tuple((size.centre - axis).tolist()) if size and axis and frame[2, 2] else None
    if ctdi is None or not series.images[0].is_axial:
        return Dose(size, off_centre)

    grid = moved_grid(result.grid, frame)
    z = grid.index_to_world([(*np.divide(grid.shape[:2], 2), k) for k in range(grid.shape[2])])[:, 2]
    z, ctdi = np.sort(z), ctdi[np.argsort(z)]
    ssde = excess_dlp = None
    if size and acquisition.phantom:
        ssde = float(
            np.mean(np.interp(size.z, z, ctdi) * conversion_factor(size.diameters, acquisition.phantom))
        )
    if needed:
        faces = np.r_[-np.inf, (z[1:] + z[:-1]) / 2, np.inf]
        excess_dlp = float(ctdi @ np.diff(faces.clip(*scanned) - faces.clip(*needed)) / 10)
    return Dose(size, off_centre, float(ctdi.mean()), ssde, excess_dlp)
