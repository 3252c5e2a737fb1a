"""Running the scout network."""

from collections.abc import Mapping

import numpy as np

from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.models import StoredModel
from organloc.models.runtime import open_session
from organloc.scout.boxes import EDGE_TOLERANCE, imaged_extent, rectangle
from organloc.scout.consensus import ANYWHERE, LANDMARK_COUNT, VIEW_INDICES, translations
from organloc.scout.estimate import ViewEstimate
from organloc.scout.landmarks import LUNGS, NAMES
from organloc.scout.network.canvas import BAND, BLOCK, ORGANS, PIXEL, Canvas
from organloc.scout.network.decoding import Maps, find_extent, find_landmarks, find_outline, find_spreads
from organloc.scout.network.spine import find_vertebrae
from organloc.threads import thread_map

GRAPHS = ("encoder", "decoder")
FEATURES = ("fine", "middle", "coarse", "bands")  # what the encoder hands to the decoder
BORDER = 4 * PIXEL  # mm of empty canvas round the image, at least
RECESS = VIEW_INDICES["lateral"].start + NAMES["lateral"].index("diaphragm_end_posterior")
RECESS_TIP = 6.0  # mm that a lung usually reaches below that landmark
LARGEST_SHIFT = 15.0  # mm that the landmark may move the lungs' lower end
LANDMARK_ERROR = 5.0  # mm: the spread of a landmark that was found


class NetworkMethod:
    def __init__(self, stored: StoredModel) -> None:
        self._encoder, self._decoder = thread_map(open_session, [stored.arrays[name] for name in GRAPHS])
        self._organs = stored.metadata["organs"]
        self._mean = stored.arrays["shape_mean"].ravel()
        self._covariance = stored.arrays["shape_covariance"] + ANYWHERE**2 * translations() @ translations().T

    def estimate(self, scouts: Mapping[View, Scout]) -> dict[View, ViewEstimate]:
        fields = {view: imaged_extent(scout) for view, scout in scouts.items()}
        maps = self.maps(scouts, fields)
        found = np.full((LANDMARK_COUNT, 2), np.nan)
        for view in scouts:
            found[VIEW_INDICES[view]] = find_landmarks(maps[view], len(NAMES[view]))
        landmarks = self._completed(found)
        estimates = {}
        for view, own in maps.items():
            indices, flips = VIEW_INDICES[view], () if own.flips is None else tuple(own.flips.tolist())
            seen = ViewEstimate(landmarks[indices], np.isfinite(found[indices, 0]), {}, {}, {}, {}, flips)
            self._add_organs(seen, own, fields[view])
            if view == "lateral":
                _widen_nearer_lung(seen.extents, seen.outlines, scouts[view].source_side)
            _steady_lung_floor(seen.extents, found[RECESS, 1], fields[view])
            estimates[view] = seen
        return estimates

    def _add_organs(self, seen: ViewEstimate, maps: Maps, field: np.ndarray) -> None:
        for index, organ in enumerate(ORGANS):
            if organ in self._organs and (outline := find_outline(maps, index)) is not None:
                seen.outlines[organ] = outline
                seen.extents[organ] = find_extent(maps, index, outline, field)
                seen.confidence[organ] = float(maps.presence[index])
                if maps.spine is not None:  # the margins of format 1 take no account of spreads
                    seen.spreads[organ] = find_spreads(maps, index)
        for name, extent, spreads, presence in (
            () if maps.spine is None else find_vertebrae(maps.spine, maps.canvas)
        ):
            if name in self._organs:
                seen.outlines[name], seen.extents[name] = rectangle(extent)[:-1], extent
                seen.spreads[name], seen.confidence[name] = spreads, presence

    def maps(self, scouts: Mapping[View, Scout], fields: Mapping[View, np.ndarray]) -> dict[View, Maps]:
        """The network's outputs. The views are encoded side by side, then decoded side by side."""
        top = max(field[1, 1] for field in fields.values()) + BORDER
        canvases = {view: _canvas(field, top) for view, field in fields.items()}

        def encode(view: View) -> dict[str, np.ndarray]:
            image = canvases[view].image_of(scouts[view])[None, None]
            inputs = {"image": np.nan_to_num(image), "imaged": np.isfinite(image).astype(np.float32)}
            return dict(zip(FEATURES, self._encoder.run(None, inputs | _flag(view)), strict=True))

        def decode(view: View) -> Maps:
            partner = np.zeros_like(features[view]["bands"])
            for other in features.keys() - {view}:
                lead = round((canvases[other].corner[1] - canvases[view].corner[1]) / (BAND * PIXEL))
                bands = features[other]["bands"]
                rows = np.arange(partner.shape[2]) + lead
                shared = (rows >= 0) & (rows < bands.shape[2])
                partner[:, :, shared] = bands[:, :, rows[shared]]
            outputs = self._decoder.run(None, features[view] | {"partner": partner})
            return Maps(canvases[view], *(output[0] for output in outputs))

        features = dict(zip(scouts, thread_map(encode, scouts), strict=True))
        return dict(zip(scouts, thread_map(decode, scouts), strict=True))

    def _completed(self, found: np.ndarray) -> np.ndarray:
        """Fill in NaN landmarks with their most likely places, given the others."""
        known = np.isfinite(found.ravel())
        among = self._covariance[np.ix_(known, known)] + LANDMARK_ERROR**2 * np.eye(known.sum())
        likely = self._mean + self._covariance[:, known] @ np.linalg.solve(
            among, (found.ravel() - self._mean)[known]
        )
        return np.where(np.isfinite(found), found, likely.reshape(-1, 2))


def _widen_nearer_lung(extents: dict[str, np.ndarray], outlines: dict[str, np.ndarray], side: int) -> None:
    """From the side, the lung nearer to the tube casts the wider shadow. The network has to guess which."""
    farther, nearer = LUNGS[::-side]
    if farther in extents and nearer in extents:
        wide, narrow = extents[farther][:, 0].copy(), extents[nearer][:, 0].copy()
        if np.ptp(wide) > np.ptp(narrow) > 0:
            for lung, old, new in ((farther, wide, narrow), (nearer, narrow, wide)):
                extents[lung][:, 0] = new
                outlines[lung][:, 0] = new[0] + (outlines[lung][:, 0] - old[0]) * np.ptp(new) / np.ptp(old)


def _steady_lung_floor(extents: dict[str, np.ndarray], recess: float, field: np.ndarray) -> None:
    """Move the lungs' lower ends halfway to where the lateral view's recess landmark puts them.

    The thin tip of a lung is all but invisible, and the two outputs err differently.
    """
    lungs = [extents[name] for name in LUNGS if name in extents]
    floor = min((extent[0, 1] for extent in lungs), default=field[0, 1])
    if np.isfinite(recess) and floor > field[0, 1] + EDGE_TOLERANCE:
        for extent in lungs:
            shift = np.clip((recess - RECESS_TIP - floor) / 2, -LARGEST_SHIFT, LARGEST_SHIFT)
            extent[0, 1] = min(extent[0, 1] + shift, extent[1, 1])


def _flag(view: View) -> dict[str, np.ndarray]:
    return {"lateral": np.full((1, 1, 1, 1), ACROSS_AXIS[view], np.float32)}


def _canvas(field: np.ndarray, top: float) -> Canvas:
    """Round ``field``, starting a whole number of bands beneath ``top``."""
    size = field[1] - field[0]
    top -= (top - BORDER - field[1, 1] + 1e-6) // (BAND * PIXEL) * BAND * PIXEL
    rows, columns = BLOCK * np.ceil(np.array([top - field[0, 1] + BORDER, size[0]]) / (BLOCK * PIXEL))
    return Canvas((field[:, 0].mean() - columns * PIXEL / 2, top), (int(rows), int(columns)))
