"""Whether a scan is enhanced, and in which phase, from the HU of blood and of the kidneys."""

from typing import NamedTuple

import numpy as np

from organloc.core.results import Result
from organloc.core.structures import STRUCTURES
from organloc.ct.measuring import core_hu

# In HU. Between each pair, the scan cannot tell.
PLAIN_BLOOD, ENHANCED_BLOOD = 68, 90
PLAIN_KIDNEY, ENHANCED_KIDNEY = 52, 70
BRIGHT_CHAMBER = 160  # of the heart's brightest tenth, before the agent has reached the aorta
ARTERIAL_AORTA, ARTERIAL_LEAD, ARTERIAL_AORTA_ALONE = 180, 80, 260  # and its lead over the portal vein
PORTAL_BLOOD, PORTAL_LEAD = 125, 45
LATE_BLOOD = 115
FEWEST_SAMPLES = 12
MARKERS = tuple(name for name, entry in STRUCTURES.items() if entry.marks)


class Contrast(NamedTuple):
    """Each is empty where the scan cannot tell."""

    contrast: str = ""  # "none" or "enhanced"
    phase: str = ""  # "arterial", "portal" or "late"


def contrast_of(result: Result) -> Contrast:
    """``result`` should have those of ``MARKERS`` that its model knows."""
    samples: dict[str, list[np.ndarray]] = {}
    for name in MARKERS:
        if name in result.organs and (found := result[name].confidence_map):
            samples.setdefault(STRUCTURES[name].marks, []).append(core_hu(found, result.working_image))

    def hu(marker: str, quantile: float = 0.5) -> float:
        values = np.concatenate(samples.get(marker, [[]]))
        return float(np.quantile(values, quantile)) if len(values) >= FEWEST_SAMPLES else np.nan

    # The vein is thin, and most of its voxels hold some fat.
    return by_rule(hu("artery"), hu("heart"), hu("heart", 0.9), hu("vein", 0.75), hu("kidney"))


def by_rule(aorta: float, heart: float, chamber: float, vein: float, kidney: float) -> Contrast:
    """From HU, of which any may be NaN."""
    blood = np.fmax(aorta, heart)
    if not (blood > ENHANCED_BLOOD or kidney > ENHANCED_KIDNEY or chamber > BRIGHT_CHAMBER):
        is_plain = not (blood >= PLAIN_BLOOD or kidney >= PLAIN_KIDNEY or np.isnan([blood, kidney]).all())
        return Contrast("none" if is_plain else "")
    if aorta > ARTERIAL_AORTA_ALONE if np.isnan(vein) else aorta > max(ARTERIAL_AORTA, vein + ARTERIAL_LEAD):
        return Contrast("enhanced", "arterial")
    if aorta > PORTAL_BLOOD and vein > PORTAL_BLOOD and aorta < vein + PORTAL_LEAD:
        return Contrast("enhanced", "portal")
    is_late = aorta < LATE_BLOOD and kidney > ENHANCED_KIDNEY and not vein >= PORTAL_BLOOD
    return Contrast("enhanced", "late" if is_late else "")
