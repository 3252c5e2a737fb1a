"""Training the scout network for a set time, on a GPU if there is one."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count, repeat

import numpy as np
import torch
from torch import Tensor

from organloc.core.errors import InputError
from organloc.core.scout import Scout, View
from organloc.core.structures import VERTEBRA_NAMES
from organloc.models import StoredModel
from organloc.progress import track
from organloc.scout.landmarks import SCOUT_ORGANS
from organloc.scout.network.canvas import ORGANS
from organloc.threads import thread_count
from organloc.training.datasets.case import Dataset
from organloc.training.optimising import half_precision, optimise
from organloc.training.scout.network.architecture import ScoutNetwork
from organloc.training.scout.network.batches import Pool, make_batch
from organloc.training.scout.network.losses import consistency_loss, total_loss
from organloc.training.scout.network.samples import Samples, as_samples, supply
from organloc.training.scout.network.storing import restore, stored_network
from organloc.training.scout.pair import LabelledPair
from organloc.training.scout.simulated import prepare_bodies
from organloc.training.scout.simulation.body import Body
from organloc.training.scout.simulation.parts import HEAD

# By kind of device: pairs per step, simulated pairs kept, and the default minutes.
BATCH = {"cuda": 96, "cpu": 3}
POOL = {"cuda": 40_000, "cpu": 3_000}
MINUTES = {"cuda": 10.0, "cpu": 120.0}
LEARNING_RATE, TUNING_RATE = 3e-3, 1e-3
SHAPES = 3000  # pairs that the landmarks' statistics are taken from
ENOUGH_PAIRS = 400  # in the pool, from which a CPU simulates a body only now and then
STEPS_PER_BODY = 8
STEPS_PER_UNLABELLED = 10


def train_network(
    scans: Dataset | Sequence[Body] = (),
    *,
    marked: Sequence[LabelledPair] = (),
    unlabelled: Sequence[Mapping[View, Scout]] = (),
    start: StoredModel | None = None,
    minutes: float | None = None,
    seed: int = 0,
) -> StoredModel:
    """Train on scouts simulated from ``scans`` as it goes, on real ``marked`` pairs, or on half of each.

    Real ``unlabelled`` pairs teach it to answer alike from one view as from two, and in any style. It goes on
    from the weights of ``start``, if given. ``minutes`` on the clock set the number of steps, so two runs
    with one ``seed`` differ a little.
    """
    bodies = prepare_bodies(scans) if isinstance(scans, Dataset) else scans
    if not bodies and not marked:
        raise InputError(
            "There is nothing to train on: no scan with lung and heart masks, and no marked scout."
        )
    torch.manual_seed(seed)
    network = ScoutNetwork()
    if start:
        restore(network, start)
    schedule = _schedule(60 * (MINUTES[_device().type] if minutes is None else minutes))
    rate = TUNING_RATE if start else LEARNING_RATE
    shapes = fit(network, bodies, schedule, marked=marked, unlabelled=unlabelled, rate=rate, seed=seed)
    return stored_network(network, shapes, labelled_organs(bodies))


def fit(
    network: ScoutNetwork,
    bodies: Sequence[Body],
    schedule: Iterable[float],
    *,
    marked: Sequence[LabelledPair] = (),
    unlabelled: Sequence[Mapping[View, Scout]] = (),
    rate: float,
    seed: int = 0,
) -> np.ndarray:
    """Train ``network`` in place. Returns the landmarks (pairs, 34, 2) of some of the pairs that it saw."""
    device, steps = _device(), count()
    on_gpu = device.type == "cuda"
    simulated, real, plain = (
        Pool(size, device) for size in (POOL[device.type], len(marked), len(unlabelled))
    )
    with ExitStack() as stack:
        deliveries: Iterator[list[Samples]] = repeat([])
        if bodies:
            workers = max(1, thread_count() - 2 if on_gpu else thread_count() // 4)
            deliveries = stack.enter_context(
                supply(bodies, workers=workers, ahead=8 if on_gpu else 1, seed=seed)
            )
        if on_gpu:
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True))
        for pair in marked:
            real.add(as_samples([pair], outline_organs=not bodies))
        for scouts in unlabelled:
            plain.add(as_samples([LabelledPair.without_landmarks("", scouts)]))
        network.to(device)

        def next_losses() -> Iterator[Tensor]:
            step = next(steps)
            if on_gpu or len(simulated) < ENOUGH_PAIRS or step % STEPS_PER_BODY == 0:
                for samples in next(deliveries):
                    simulated.add(samples)
            pools = [pool for pool in (simulated, real) if len(pool)]
            drawn = [pool.draw(-(-BATCH[device.type] // len(pools))) for pool in pools]
            batch = make_batch({key: torch.cat([each[key] for each in drawn]) for key in drawn[0]})
            with half_precision(device):
                logits = network(batch.image, batch.imaged, batch.alone)
            yield total_loss(logits, batch)
            if unlabelled and step % STEPS_PER_UNLABELLED == STEPS_PER_UNLABELLED - 1:
                batch = make_batch(plain.draw(1), flipped_share=0)
                with torch.no_grad():
                    teacher = network(batch.plain, batch.imaged, torch.zeros_like(batch.alone))
                yield consistency_loss(
                    network(batch.image, batch.imaged, torch.ones_like(batch.alone)), teacher, batch
                )

        optimise(network, next_losses, schedule, rate=rate)
    return np.concatenate([pool.shapes()[:SHAPES] for pool in (simulated, real) if len(pool)])


def labelled_organs(bodies: Sequence[Body]) -> list[str]:
    """What a network that is trained on ``bodies`` can find."""
    known = {*SCOUT_ORGANS, *(part.name for body in bodies for part in body.whole)}
    known |= {part.name for body in bodies if body.has_head for part in HEAD}
    known |= {
        name
        for body in bodies
        for name, walls in zip(VERTEBRA_NAMES, body.vertebrae, strict=True)
        if np.isfinite(walls).all()
    }
    return [name for name in (*ORGANS, *VERTEBRA_NAMES) if name in known]


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _schedule(seconds: float) -> Iterator[float]:
    """The share of the time that is used up, until all of it is. There is always one step."""
    start = time.monotonic()
    yield 0.0
    for percent in track(range(1, 101), "Training the network"):
        while (done := (time.monotonic() - start) / max(seconds, 1e-9)) < percent / 100:
            yield done
