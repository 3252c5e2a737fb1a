"""Splitting the one class of all vertebrae into single ones, by each voxel's vote for its body's centre."""

from dataclasses import replace

import numpy as np

from organloc.core.geometry import Box
from organloc.core.numbers import sigmoid
from organloc.core.raster import Raster
from organloc.core.structures import VERTEBRA_NAMES
from organloc.ct.estimate import Estimate
from organloc.ct.network.chain import centres_along
from organloc.ct.network.levels import PITCHES, named
from organloc.ct.network.unet import Answers
from organloc.ct.network.views import VOTE_UNIT
from organloc.ct.network.walls import Blob, confidence_map, evidence, main_blob

VOTING_LOGIT = -2.0
FEWEST_VOTERS = 20
NEAR_VOTE = 3.0  # in VOTE_UNIT: the long processes know the centre less well than the body does
FURTHEST_VOTE = 20.0  # mm
CORE = 5.0  # mm from a peak within which votes place the centre
OTHERS = -6.0  # the logit of a neighbour's voxels in a vertebra's own map


def vertebrae(answers: Answers, logits: Raster, proposal: Blob, scan: Box) -> dict[str, Estimate]:
    """``logits`` and ``proposal`` are those of all vertebrae together."""
    voxels = np.argwhere(logits.values > VOTING_LOGIT)
    if len(voxels) < FEWEST_VOTERS:
        return {}
    points = logits.box.min + (voxels + 0.5) * logits.spacing
    offsets, level_logits = answers.votes_at(points), answers.context_at(points)
    votes = points + offsets * VOTE_UNIT * logits.spacing
    weights = sigmoid(logits.values[tuple(voxels.T)]) / (1 + (offsets**2).sum(axis=1) / NEAR_VOTE**2)
    peaks = centres_along(votes[:, 2], weights**2, level_logits, scan)
    owners = np.abs(votes[:, 2, None] - peaks).argmin(axis=1)
    counts, owners = np.unique(owners, return_inverse=True)  # one may have got no voxel
    peaks = peaks[counts]
    members = (owners == np.arange(len(peaks))[:, None]) * weights.astype(np.float32)
    cores = members * np.exp(-(((votes[:, 2] - peaks[:, None]) / CORE) ** 2)) + 1e-9 * members
    centres = cores @ votes / cores.sum(axis=1, keepdims=True)
    centres[:, 2] = (centres[:, 2] + peaks) / 2
    pooled = members @ level_logits / members.sum(axis=1, keepdims=True)

    # Votes far past the end of the row are for something else.
    reach = [max(FURTHEST_VOTE, np.abs(votes[owners == n, 2] - z).min()) for n, z in enumerate(peaks)]
    found = {}
    for number, (level, naming) in enumerate(named(counts, peaks, pooled, members.sum(axis=1), scan)):
        own = _own_logits(
            logits, voxels[(owners == number) & (np.abs(votes[:, 2] - peaks[number]) <= reach[number])]
        )
        if level is not None and own.box.intersection(scan):
            blob = main_blob(own, scan, least_share=0.05)
            signs = evidence(proposal, blob, np.full(3, PITCHES[level]), scan)
            estimate = Estimate(blob.box, blob.box, blob.spread, confidence_map(own, blob, scan), signs)
            found[VERTEBRA_NAMES[level]] = replace(estimate, centre=centres[number], naming=naming)
    return found


def _own_logits(logits: Raster, voxels: np.ndarray) -> Raster:
    part = logits.cropped(
        Box.around(logits.box.min + (voxels + 0.5) * logits.spacing).grown(3 * logits.spacing)
    )
    own = tuple((voxels - np.rint((part.box.walls[0] - logits.box.min) / logits.spacing).astype(int)).T)
    values = np.where(part.values > VOTING_LOGIT, np.float32(OTHERS), part.values)
    values[own] = part.values[own]
    return Raster(values, part.box)
