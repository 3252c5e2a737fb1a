"""The parts that a simulated body is labelled with."""

from enum import IntEnum

VOXEL = 3.0  # mm, of every simulated body


class Part(IntEnum):
    """Members from ``lung_left`` on are organs, named as the data sets name them."""

    outside = 0
    tissue = 1
    ribs = 2
    spine = 3
    airway = 4
    lung_left = 5
    lung_right = 6
    heart = 7
    liver = 8
    kidney_left = 9
    kidney_right = 10
    urinary_bladder = 11
    hip_left = 12
    hip_right = 13
    sacrum = 14
    skull = 15
    brain = 16


LUNGS = (Part.lung_left, Part.lung_right)
CHEST_ORGANS = (*LUNGS, Part.heart)
HIPS = (Part.hip_left, Part.hip_right)
HEAD = (Part.skull, Part.brain)
ORGAN_PARTS = tuple(Part)[Part.lung_left :]
