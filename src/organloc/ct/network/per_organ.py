"""Running a network model of format 1, which has a crop for each organ."""

from collections.abc import Sequence

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.ct.estimate import Estimate
from organloc.ct.network.views import GLOBAL_SPACING, OUTSIDE, body_box
from organloc.ct.network.walls import FAINTEST_TRACE, Blob, clipped, confidence_map, evidence, main_blob
from organloc.models import StoredModel
from organloc.models.runtime import open_session
from organloc.threads import thread_map

MOST_LOOKS = 3  # a crop that turns out too small is made again
CROP_MARGIN, CROP_GROWTH = 12.0, 0.08  # on each side: millimetres, and a share of the box's size
SMALLEST_CROP = 0.6  # of the organ's typical size
LARGE_ORGAN, CROP_VOXELS = 140.0, (40, 56)  # a mean size in mm; the voxels along a crop under it, and over it


class PerOrganMethod:
    """One network proposes every organ at 8 mm; a second refines each in a crop of its own."""

    thin_slab = 60.0

    def __init__(self, stored: StoredModel) -> None:
        self._organs = stored.metadata["organs"]
        self._typical_sizes = np.array(stored.metadata["typical_sizes"])
        self._global = open_session(stored.arrays["global"])
        self._local = open_session(stored.arrays["local"])

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        body = body_box(image)
        shape = 2 * np.ceil(body.size / GLOBAL_SPACING / 2 + 0.5)
        view = image.resampled(body.grown((shape * GLOBAL_SPACING - body.size) / 2), shape, fill=OUTSIDE)
        logits = self._global.run(None, {"hu": view.values[None]})[0][0]
        peaks = logits.max(axis=(1, 2, 3))
        if peaks.max() < 0:  # nothing is in plain sight, and close up, a thigh can pass for a kidney
            organs = [name for name in organs if not _lies_within(name, self._organs)]

        def look_for(index: int) -> Estimate | None:
            if peaks[index] < FAINTEST_TRACE:
                return None
            proposal = main_blob(Raster(logits[index], view.box), image.box)
            return self._refine(image, index, proposal) if proposal.peak >= FAINTEST_TRACE else None

        # The largest crops go first, so that the threads finish together.
        indices = sorted(
            map(self._organs.index, organs), key=lambda index: -self._typical_sizes[index].prod()
        )
        estimates = zip(indices, thread_map(look_for, indices), strict=True)
        return {self._organs[index]: estimate for index, estimate in estimates if estimate is not None}

    def _refine(self, image: Raster, index: int, proposal: Blob) -> Estimate:
        guess = proposal.box
        for _ in range(MOST_LOOKS):
            logits, blob = self._look_closely(image, index, guess)
            if blob.peak < 0 or not blob.fills_view:
                break
            guess = blob.box
        signs = evidence(proposal, blob, self._typical_sizes[index], image.box)
        return Estimate(blob.box, proposal.box, blob.spread, confidence_map(logits, blob, image.box), signs)

    def _look_closely(self, image: Raster, index: int, guess: Box) -> tuple[Raster, Blob]:
        seen, typical = clipped(guess, image.box), self._typical_sizes[index]
        size = np.maximum(seen.size, SMALLEST_CROP * typical) * (1 + 2 * CROP_GROWTH) + 2 * CROP_MARGIN
        crop = Box.from_walls(seen.centre + OUTWARD * size / 2)
        hu = image.resampled(
            crop, [CROP_VOXELS[int(typical.prod() > LARGE_ORGAN**3)]] * 3, fill=OUTSIDE
        ).values
        logits = Raster(self._local.run(None, {"hu": hu[None], "organ": np.array([index])})[0][0], crop)
        return logits, main_blob(logits, image.box)


def _lies_within(name: str, known: Sequence[str]) -> bool:
    """Whether others reach higher and others lower, so that no scan holds a sliver of it and nothing else."""
    bottom, top = structure(name).height
    heights = [structure(other).height for other in known]
    return any(low < bottom for low, _ in heights) and any(high > top for _, high in heights)
