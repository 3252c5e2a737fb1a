"""Finding an organ in a user's label map, so that a crop can hold all of it."""

from collections.abc import Collection, Sequence

import numpy as np

from organloc.core.geometry import Box

LARGEST_LABEL = 2**16 - 1
SAME_ORGAN_IOU = 0.25
PART_SHARE = 0.75  # of a label's box that lies in the crop, for it to be a part of the organ, as a tumour is

Block = tuple[slice, ...]


def label_blocks(labels: np.ndarray) -> dict[int, Block] | None:
    """The block of each value but 0; None unless they are all whole numbers, as labels are."""
    from scipy import ndimage

    order = np.argsort(labels.strides)[::-1]
    stack = labels.transpose(order)
    filled = np.flatnonzero([plane.any() for plane in stack])
    if not len(filled):
        return {}
    part = stack[filled[0] : filled[-1] + 1]
    if not 0 <= part.min() <= part.max() <= LARGEST_LABEL:
        return None
    whole = part if part.dtype.kind in "iu" else part.astype(np.uint16)
    if whole is not part and not np.array_equal(whole, part):
        return None
    blocks = {}
    for value, found in enumerate(ndimage.find_objects(whole), 1):
        if found:
            shifted = (slice(found[0].start + filled[0], found[0].stop + filled[0]), *found[1:])
            blocks[value] = tuple(shifted[axis] for axis in np.argsort(order))
    return blocks


def likeliest_value(blocks: dict[int, Block], organ: Block) -> int | None:
    """The value whose block is most like the one that the organ was found in."""
    overlaps = {value: _box(block).iou(_box(organ)) for value, block in blocks.items()}
    return (
        max(overlaps, key=overlaps.__getitem__)
        if max(overlaps.values(), default=0) > SAME_ORGAN_IOU
        else None
    )


def holding(
    crop: Block, blocks: dict[int, Block], values: Collection[int | None], *, parts: bool = False
) -> Block:
    """``crop``, grown to hold ``values``; with ``parts``, also any others that lie mostly in it."""

    def is_part(block: Block) -> bool:
        shared = _box(block).intersection(_box(crop))
        return bool(parts and shared and shared.size.prod() > PART_SHARE * _box(block).size.prod())

    held = [block for value, block in blocks.items() if value in values or is_part(block)]
    union = Box.union(map(_box, [crop, *held]))
    return tuple(slice(int(start), int(stop)) for start, stop in union.walls.T)


def _box(block: Sequence[slice]) -> Box:
    return Box.from_walls([[part.start for part in block], [part.stop for part in block]])
