"""One network proposes every structure at 8 mm; a second refines them, a zone of the body at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.ct.estimate import Estimate
from organloc.ct.network.spine import vertebrae
from organloc.ct.network.unet import Answers, UNet
from organloc.ct.network.views import GLOBAL_SPACING, VERTEBRAE, body_box, outputs_for, view_of
from organloc.ct.network.walls import (
    FAINTEST_TRACE,
    STRONGEST_EVIDENCE,
    Blob,
    confidence_map,
    evidence,
    main_blob,
)
from organloc.ct.network.zones import Zone, zones_of
from organloc.models import StoredModel
from organloc.threads import thread_map

FURTHEST_WALL = 60.0  # mm from the global step's
PIECE_SHARE = {True: 0.02, False: 0.3}  # of the largest piece, for another to count: if scattered, and if not
DISAGREEMENT_WEIGHT = 0.3  # in a wall's spread, of the distance between the two steps' walls
LARGEST_DISAGREEMENT = 40.0  # mm


class NetworkMethod:
    """A model has one cascade, and one more for the structures of each later tuning."""

    thin_slab = 120.0

    def __init__(self, stored: StoredModel) -> None:
        self.cascades = [Cascade(stored, number) for number in range(len(stored.metadata["cascades"]))]

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        for cascade in self.cascades:
            found |= cascade.estimate(image, [name for name in organs if name in cascade.organs])
        return {name: found[name] for name in organs if name in found}


class Cascade:
    def __init__(self, stored: StoredModel, number: int) -> None:
        described = stored.metadata["cascades"][number]
        self.organs, self.outputs = described["organs"], described["outputs"]
        self.typical_sizes = np.array(described["typical_sizes"])
        self.zones = zones_of(self.outputs, self.typical_sizes)
        self.global_network, self.local_network = (
            UNet(stored.arrays, f"{number}.{step}") for step in ("global", "local")
        )

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        wanted = {self.outputs.index(name) for name in outputs_for(organs)}
        found: dict[str, Estimate] = {}
        for zone in self.zones:
            if not wanted.isdisjoint(zone.outputs):
                found |= self._in_zone(image, zone, wanted)
        return {name: with_sign_of_removal(name, found[name]) for name in organs if name in found}

    def propose(self, answers: Answers, scan: Box, output: int) -> Blob | None:
        logits = answers.logits(output, scan)
        blob = logits and main_blob(logits, scan, least_share=self._least_share(output))
        return blob if blob and blob.peak >= FAINTEST_TRACE else None

    def _in_zone(self, image: Raster, zone: Zone, wanted: set[int]) -> dict[str, Estimate]:
        proposed = map(partial(self.propose, overview(self.global_network, image), image.box), zone.outputs)
        proposals = {output: blob for output, blob in zip(zone.outputs, proposed, strict=True) if blob}
        if wanted.isdisjoint(proposals):
            return {}
        answers = self.local_network.answers(zone.view(image, [blob.box for blob in proposals.values()]))
        # The largest go first, so that the threads finish together.
        order = sorted(wanted.intersection(proposals), key=lambda output: -proposals[output].box.size.prod())
        parts = thread_map(lambda output: self._refine(answers, image.box, output, proposals[output]), order)
        return {name: estimate for part in parts for name, estimate in part.items()}

    def _refine(self, answers: Answers, scan: Box, output: int, proposal: Blob) -> dict[str, Estimate]:
        logits = answers.logits(output, proposal.box.grown(FURTHEST_WALL))
        if logits is None or logits.box.intersection(scan) is None:
            return {}
        if self.outputs[output] == VERTEBRAE:
            return vertebrae(answers, logits, proposal, scan)
        blob = main_blob(logits, scan, least_share=self._least_share(output))
        disagreement = np.minimum(np.abs(blob.box.walls - proposal.box.walls), LARGEST_DISAGREEMENT)
        estimate = Estimate(
            blob.box,
            proposal.box,
            blob.spread + DISAGREEMENT_WEIGHT * disagreement,
            confidence_map(logits, blob, scan),
            evidence(proposal, blob, self.typical_sizes[output], scan),
        )
        return {self.outputs[output]: estimate}

    def _least_share(self, output: int) -> float:
        return PIECE_SHARE[self.outputs[output] == VERTEBRAE or structure(self.outputs[output]).scattered]


def with_sign_of_removal(name: str, estimate: Estimate) -> Estimate:
    """Adds to the evidence. A faint rib is still a rib, but a faint kidney is what took its place."""
    _, peak, at_edge, _ = estimate.evidence
    faintness = structure(name).removable * (STRONGEST_EVIDENCE - peak)
    return replace(
        estimate, evidence=np.append(estimate.evidence, faintness * np.array([1 - at_edge, at_edge]))
    )


@lru_cache(maxsize=2)
def overview(network: UNet, image: Raster) -> Answers:
    """The global step. The check of the body and every zone share it."""
    return network.answers(view_of(image, body_box(image), np.full(3, GLOBAL_SPACING)))
