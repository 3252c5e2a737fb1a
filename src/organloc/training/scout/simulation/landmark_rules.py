"""Each landmark, from the projected thickness of the body's parts, as ``docs/scout-methods.md`` lists.

In the AP view the patient's right is the LOW side; in the lateral view the front is.
"""

from collections.abc import Collection, Mapping

import numpy as np

from organloc.core.scout import View
from organloc.scout.landmarks import NAMES
from organloc.training.scout.simulation.parts import Part
from organloc.training.scout.simulation.silhouette import HIGH, LOW, UNKNOWN, Silhouette, soft_extreme

Shadows = Mapping[Part, Silhouette]
Points = dict[str, np.ndarray]

UP, DOWN = (0, 1), (0, -1)
VISIBLE = 8.0  # mm of a part along a ray that make its silhouette
CORNER_THICKNESS = 15.0
HILUM_THICKNESS = 35.0
DOME_SMOOTHING = 1.5  # pixels
CARINA_WIDTH = 34.0  # the airway is wider than this from where it forks
CARINA_DEPTH = 30.0  # under the lungs' top, at least
BELOW_CARINA, BELOW_CORNER = 12.0, 30.0
FLAT = 6.0  # the softness of an extreme on a nearly flat edge


def derive_landmarks(view: View, shadows: Shadows, *, lung_cuts: Collection[str] = ()) -> np.ndarray:
    """(21 or 13, 2) positions. Those that depend on a part that is missing or cut off are NaN."""
    rules = _RULES[view]
    points: Points = {}
    if "superior" not in lung_cuts:
        points |= rules[0](shadows)
    if "inferior" not in lung_cuts:
        points |= rules[1](shadows)
    if not lung_cuts:
        points |= rules[2](shadows, points)
    landmarks = np.array([points.get(name, UNKNOWN) for name in NAMES[view]])
    landmarks[np.isnan(landmarks).any(axis=1)] = np.nan
    return landmarks


_AP_SIDES = (("right", LOW, Part.lung_right), ("left", HIGH, Part.lung_left))


def _ap_tops(shadows: Shadows) -> Points:
    return {f"lung_top_{name}": shadows[lung].extreme(UP, softness=FLAT) for name, _, lung in _AP_SIDES}


def _ap_bases(shadows: Shadows) -> Points:
    points = {}
    for name, side, lung in _AP_SIDES:
        corner = shadows[lung].at_level(CORNER_THICKNESS).extreme((side, -1))
        z = corner[1] - BELOW_CORNER
        ribs = shadows[Part.ribs].at_level(3).between(z - 20, z + 20).extreme((side, 0))
        points[f"lung_corner_{name}"] = corner
        points[f"rib_cage_{name}"] = np.array([ribs[0], z]) if abs(ribs[0] - corner[0]) < 30 else UNKNOWN
    return points


def _ap_between(shadows: Shadows, known: Points) -> Points:
    heart = shadows[Part.heart]
    top, bottom = heart.extreme(UP, softness=FLAT), heart.extreme(DOWN)
    points = {"heart_top": top}
    lung_top = np.fmax(known["lung_top_left"][1], known["lung_top_right"][1])
    hilum = _carina_height(shadows[Part.airway], lung_top) - BELOW_CARINA
    for name, side, part in _AP_SIDES:
        lung = shadows[part]
        corner, apex = known[f"lung_corner_{name}"], known[f"lung_top_{name}"]
        points[f"lung_side_lower_{name}"] = lung.along_edge(side, corner, apex, 1 / 3)
        points[f"lung_side_upper_{name}"] = lung.along_edge(side, corner, apex, 2 / 3)
        points[f"airway_lung_{name}"] = lung.at_level(HILUM_THICKNESS).edge_at(-side, hilum)
        border = heart.extreme((side, 0))[0]
        dome = (lung + heart).between(-np.inf, (corner[1] + apex[1]) / 2).steepest(DOME_SMOOTHING)
        beside = dome[np.abs(dome[:, 0] - border) < 12]
        height = np.median(beside[:, 1]) if len(beside) else np.nan
        junction = heart.edge_at(side, np.clip(height, bottom[1] + 10, (top[1] + bottom[1]) / 2))
        points[f"heart_diaphragm_{name}"] = junction
        points[f"heart_side_{name}"] = heart.along_edge(side, junction, top, 1 / 2)
        if side == LOW:
            clear = (dome[:, 0] > corner[0] + 20) & (dome[:, 0] < max(border - 10, corner[0] + 40))
            points["diaphragm_peak_right"] = soft_extreme(dome[clear], UP, 2 * FLAT)
    right, left = points["heart_diaphragm_right"][0], points["heart_diaphragm_left"][0]
    for name, share in (("right", 1 / 4), ("left", 3 / 4)):
        points[f"diaphragm_end_{name}"] = _on_line(heart.floor(0), right + share * (left - right))
    apex, corner = known["lung_top_left"], known["lung_corner_left"]
    upper = shadows[Part.lung_left].at_level(HILUM_THICKNESS).between((2 * apex[1] + corner[1]) / 3, apex[1])
    points["lung_inner_left"] = soft_extreme(upper.edges[LOW], (LOW, 0), 2 * FLAT)
    return points


def _carina_height(airway: Silhouette, lung_top: float) -> float:
    edges = airway.at_level(3).edges
    forked = edges[HIGH][:, 0] - edges[LOW][:, 0] > CARINA_WIDTH
    forked &= edges[LOW][:, 1] < lung_top - CARINA_DEPTH  # the throat is as wide
    trachea_above = forked.any() and edges[LOW][-1, 1] - edges[LOW][forked, 1].max() > 25
    return edges[LOW][forked, 1].max() if trachea_above else np.nan


def _on_line(line: np.ndarray, across: float) -> np.ndarray:
    return np.array([across, np.interp(across, *line.T)]) if len(line) else UNKNOWN


def _both_lungs(shadows: Shadows) -> Silhouette:
    return shadows[Part.lung_left] + shadows[Part.lung_right]


def _lateral_tops(shadows: Shadows) -> Points:
    return {"lung_top": _both_lungs(shadows).extreme(UP, softness=FLAT)}


def _lateral_bases(shadows: Shadows) -> Points:
    return {"diaphragm_end_posterior": _both_lungs(shadows).extreme((1, -2))}


def _lateral_between(shadows: Shadows, known: Points) -> Points:
    lungs, heart, spine = _both_lungs(shadows), shadows[Part.heart], shadows[Part.spine]
    apex, recess = known["lung_top"], known["diaphragm_end_posterior"]
    front = lungs.at_level(2 * CORNER_THICKNESS).extreme((-1, -1), softness=FLAT)
    back = lungs.along_edge(HIGH, recess, apex, 2 / 3)
    top, bottom = heart.extreme(UP, softness=FLAT), heart.extreme(DOWN, softness=FLAT)
    diaphragm = lungs.floor(lungs.thickness.max(axis=0) / 2)
    crossing = recess
    for _ in range(3):  # the spine is nearly upright, so this settles at once
        crossing = _on_line(diaphragm, spine.edge_at(LOW, crossing[1])[0])
    return {
        "spine_diaphragm": crossing,
        "lung_side_posterior": back,
        "spine_back": spine.edge_at(HIGH, back[1]),
        "heart_top": top,
        "heart_side_posterior": heart.extreme((1, 0), softness=FLAT),
        "heart_diaphragm": heart.extreme((1, -1), softness=FLAT),
        "heart_bottom": bottom,
        "heart_front": heart.extreme((-1, 0), softness=FLAT),
        "heart_side_anterior": heart.along_edge(LOW, bottom, top, 2 / 3),
        "lung_side_anterior": lungs.along_edge(LOW, front, apex, 2 / 3),
        "diaphragm_end_anterior": front,
    }


_RULES = {
    "ap": (_ap_tops, _ap_bases, _ap_between),
    "lateral": (_lateral_tops, _lateral_bases, _lateral_between),
}
