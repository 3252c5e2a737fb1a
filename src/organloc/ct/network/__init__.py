"""The global-to-local frame with small 3D networks as its regressors."""

from collections.abc import Sequence

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.ct.estimate import Estimate
from organloc.ct.network.views import OUTSIDE, crop_size, crop_voxels, global_view
from organloc.ct.network.walls import Blob, main_blob, sigmoid
from organloc.models import StoredModel
from organloc.models.runtime import open_session
from organloc.threads import thread_map

FAINTEST_TRACE = -5.0  # the global logit under which an organ is not looked for
MOST_LOOKS = 3  # a crop that turns out too small is made again
STRONGEST_EVIDENCE = 8.0  # logits beyond this say no more


class NetworkMethod:
    """One network proposes every organ at 8 mm; a second refines each in a crop of its own."""

    def __init__(self, stored: StoredModel) -> None:
        self._organs = stored.metadata["organs"]
        self._typical_sizes = np.array(stored.metadata["typical_sizes"])
        self._global = open_session(stored.arrays["global"])
        self._local = open_session(stored.arrays["local"])

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        view = global_view(image)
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
        found = logits.cropped(_within(blob.box.grown(2 * logits.spacing), image.box))
        confidence_map = Raster(sigmoid(found.values), found.box)
        evidence = _evidence(proposal, blob, self._typical_sizes[index], image.box)
        return Estimate(blob.box, proposal.box, blob.spread, confidence_map, evidence)

    def _look_closely(self, image: Raster, index: int, guess: Box) -> tuple[Raster, Blob]:
        seen, typical = _within(guess, image.box), self._typical_sizes[index]
        crop = Box.from_walls(seen.centre + OUTWARD * crop_size(seen.size, typical) / 2)
        hu = image.resampled(crop, [crop_voxels(typical)] * 3, fill=OUTSIDE).values
        logits = Raster(self._local.run(None, {"hu": hu[None], "organ": np.array([index])})[0][0], crop)
        return logits, main_blob(logits, image.box)


def _lies_within(name: str, known: Sequence[str]) -> bool:
    """Whether others reach higher and others lower, so that no scan holds a sliver of it and nothing else."""
    bottom, top = structure(name).height
    heights = [structure(other).height for other in known]
    return any(low < bottom for low, _ in heights) and any(high > top for _, high in heights)


def _evidence(proposal: Blob, blob: Blob, typical_size: np.ndarray, scan: Box) -> np.ndarray:
    """Both steps' peaks; and whether the blob is small, which only the edge of the scan excuses."""
    peaks = np.clip([proposal.peak, blob.peak], -STRONGEST_EVIDENCE, STRONGEST_EVIDENCE)
    at_edge = (OUTWARD * (scan.walls - blob.box.walls) < 0).any()
    smallness = np.clip(np.log(typical_size.prod() / (blob.box.size.prod() + 1)) - 1, 0, 4)
    return np.array([*peaks, at_edge, smallness * (not at_edge)])


def _within(box: Box, scan: Box) -> Box:
    return Box.from_walls(np.clip(box.walls, scan.min, scan.max))
