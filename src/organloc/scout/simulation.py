"""``simulate_scouts``: the AP and the lateral scout that a scanner would take of a CT volume."""

import numpy as np
from scipy import ndimage

from organloc.core.errors import Finding
from organloc.core.raster import Raster
from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.reading import VolumeSource, open_volume
from organloc.reading.dicom_scouts import USUAL_SOURCE_DISTANCE, ScoutSet
from organloc.reading.intensities import AIR
from organloc.reading.working_image import working_image
from organloc.scout.projection import Fan

PIXEL, VOXEL = 1.0, 1.5  # mm, of the scouts and of the volume that is projected
NARROWEST_DETECTOR = 500.0  # mm at the centre of rotation; it is widened to hold a wider volume
SOURCE_SIDES: dict[View, int] = {"ap": -1, "lateral": 1}  # above a supine patient, and at their left
CLIPPED_ABOVE = -500  # HU: a volume with nothing darker was clipped to a soft-tissue window
EDGE_WIDTH, EDGE_GAIN = 4.0, 1.0  # mm, and strength, of the edge enhancement that scanners apply


def simulate_scouts(
    source: VolumeSource, *, series: str | int | None = None, frame: int | None = None
) -> ScoutSet:
    """Project a CT volume about its own middle. Values are about mm of water.

    ``source``, ``series`` and ``frame`` are as for ``read_volume``.
    """
    volume = open_volume(source, series=series, frame=frame)
    image = working_image(volume, spacing=VOXEL)
    density, findings = Raster(image.hu.values - np.int16(AIR), image.hu.box), image.findings
    if (darkest := int(image.hu.values.min())) > CLIPPED_ABOVE:
        density.values[image.hu.values == darkest] = 0
        message = (
            f"The scan is clipped at {darkest} HU. That value was taken for air, and bone may look faint."
        )
        findings += (Finding("hu_clipped", message),)
    return ScoutSet({view: _scout(density, view) for view in ACROSS_AXIS}, findings, volume.source)


def _scout(density: Raster, view: View) -> Scout:
    box, axis = density.box, ACROSS_AXIS[view]
    centre = float(box.centre[axis])
    count = round(max(NARROWEST_DETECTOR, box.size[axis]) / PIXEL)
    across = centre + (np.arange(count) - (count - 1) / 2) * PIXEL
    fan = Fan(view, (box.centre[0], box.centre[1]), USUAL_SOURCE_DISTANCE, SOURCE_SIDES[view], across)
    water = fan.project(density) / -AIR
    rows = max(round(box.size[2] / PIXEL), 2)
    water = ndimage.zoom(water, (rows / len(water), 1), order=3, mode="nearest", grid_mode=True)
    water += EDGE_GAIN * (water - ndimage.gaussian_filter(water, EDGE_WIDTH / PIXEL, mode="nearest"))
    step = float(box.size[2] / rows)
    origin = float(across[0]), box.max[2] - step / 2
    return Scout(view, water, origin, (PIXEL, step), centre, fan.source_distance, fan.source_side)
