"""Training the scout network for a set time, on a GPU if there is one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from organloc.core.errors import InputError
from organloc.models import StoredModel
from organloc.progress import track
from organloc.scout.landmarks import SCOUT_ORGANS
from organloc.scout.network.canvas import ORGANS
from organloc.threads import thread_count
from organloc.training.datasets.case import Dataset
from organloc.training.optimising import optimise
from organloc.training.scout.network.architecture import ScoutNetwork
from organloc.training.scout.network.batches import Pool, make_batch
from organloc.training.scout.network.losses import total_loss
from organloc.training.scout.network.samples import Samples, as_samples, supply
from organloc.training.scout.network.storing import stored_network
from organloc.training.scout.pair import LabelledPair
from organloc.training.scout.simulated import prepare_bodies
from organloc.training.scout.simulation.body import Body

# By kind of device: pairs per step, simulated pairs kept, and the default minutes.
BATCH = {"cuda": 96, "cpu": 4}
POOL = {"cuda": 40_000, "cpu": 3_000}
MINUTES = {"cuda": 10.0, "cpu": 120.0}
LEARNING_RATE = 3e-3
SHAPES = 3000  # pairs that the landmarks' statistics are taken from


def train_network(
    scans: Dataset | Sequence[Body] = (),
    *,
    marked: Sequence[LabelledPair] = (),
    minutes: float | None = None,
    seed: int = 0,
) -> StoredModel:
    """Train on scouts simulated from ``scans`` as it goes, on real ``marked`` pairs, or on half of each.

    The clock sets the number of steps, so two runs with one seed differ a little.
    """
    bodies = prepare_bodies(scans) if isinstance(scans, Dataset) else scans
    if not bodies and not marked:
        raise InputError(
            "There is nothing to train on: no scan with lung and heart masks, and no marked scout."
        )
    torch.manual_seed(seed)
    network = ScoutNetwork()
    shapes = fit(network, bodies, marked=marked, minutes=minutes, seed=seed)
    organs = [organ for organ in ORGANS if organ in SCOUT_ORGANS or _is_labelled(organ, bodies)]
    return stored_network(network, shapes, organs)


def fit(
    network: ScoutNetwork,
    bodies: Sequence[Body],
    *,
    marked: Sequence[LabelledPair] = (),
    minutes: float | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Train ``network`` in place. Returns the landmarks (pairs, 34, 2) of some of the pairs that it saw."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = device.type == "cuda"
    simulated, real = Pool(POOL[device.type], device), Pool(len(marked), device)
    with ExitStack() as stack:
        deliveries: Iterator[list[Samples]] = repeat([])
        if bodies:
            workers = max(1, thread_count() - 2 if on_gpu else thread_count() // 4)
            deliveries = stack.enter_context(supply(bodies, workers=workers, seed=seed))
        if on_gpu:
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True))
        for pair in marked:
            real.add(as_samples([pair], outline_organs=not bodies))
        network.to(device)

        def next_loss() -> list[Tensor]:
            for samples in next(deliveries):
                simulated.add(samples)
            pools = [pool for pool in (simulated, real) if len(pool)]
            drawn = [pool.draw(BATCH[device.type] // len(pools)) for pool in pools]
            batch = make_batch({key: torch.cat([each[key] for each in drawn]) for key in drawn[0]})
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                logits = network(batch.image, batch.imaged, batch.alone)
            return [total_loss(logits, batch)]

        seconds = 60 * (MINUTES[device.type] if minutes is None else minutes)
        optimise(network, next_loss, _schedule(seconds), rate=LEARNING_RATE)
    return np.concatenate([pool.shapes()[:SHAPES] for pool in (simulated, real) if len(pool)])


def _schedule(seconds: float) -> Iterator[float]:
    """The share of the time that is used up, until all of it is. There is always one step."""
    start = time.monotonic()
    yield 0.0
    for percent in track(range(1, 101), "Training the network"):
        while (done := (time.monotonic() - start) / max(seconds, 1e-9)) < percent / 100:
            yield done


def _is_labelled(organ: str, bodies: Sequence[Body]) -> bool:
    return any(part.name == organ for body in bodies for part in body.whole)
