"""The 21 AP and 13 lateral landmarks of Song et al. A landmark's number is its index plus one.

``docs/scout-methods.md`` gives the exact rule for each. Left and right are the patient's.
"""

from organloc.core.scout import View

LUNGS, HEART = ("lung_left", "lung_right"), "heart"
SCOUT_ORGANS = (*LUNGS, HEART)  # those of the paper

NAMES: dict[View, tuple[str, ...]] = {
    "ap": (
        "heart_diaphragm_right",
        "diaphragm_peak_right",
        "lung_corner_right",
        "lung_side_lower_right",
        "lung_side_upper_right",
        "lung_top_right",
        "airway_lung_right",
        "heart_side_right",
        "diaphragm_end_right",
        "diaphragm_end_left",
        "heart_diaphragm_left",
        "heart_side_left",
        "airway_lung_left",
        "heart_top",
        "lung_inner_left",
        "lung_top_left",
        "lung_side_upper_left",
        "lung_side_lower_left",
        "lung_corner_left",
        "rib_cage_right",
        "rib_cage_left",
    ),
    "lateral": (
        "diaphragm_end_posterior",
        "spine_diaphragm",
        "lung_side_posterior",
        "spine_back",
        "lung_top",
        "heart_top",
        "heart_side_posterior",
        "heart_diaphragm",
        "heart_bottom",
        "heart_front",
        "heart_side_anterior",
        "lung_side_anterior",
        "diaphragm_end_anterior",
    ),
}

# The numbers of the landmarks that outline each organ, in order round it. From the side, the lungs overlap.
OUTLINES: dict[View, dict[str, tuple[int, ...]]] = {
    "ap": {
        "lung_left": (11, 12, 13, 15, 16, 17, 18, 19),
        "lung_right": (1, 2, 3, 4, 5, 6, 7, 8),
        "heart": (1, 8, 14, 12, 11, 10, 9),
    },
    "lateral": {
        "lung_left": (1, 3, 5, 12, 13, 8, 2),
        "lung_right": (1, 3, 5, 12, 13, 8, 2),
        "heart": (6, 7, 8, 9, 10, 11),
    },
}
