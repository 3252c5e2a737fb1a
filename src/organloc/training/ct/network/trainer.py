"""From a data set to a stored pair of networks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from organloc.core.errors import InputError
from organloc.ct.network import NetworkMethod
from organloc.ct.network.views import GLOBAL_SPACING
from organloc.models import StoredModel
from organloc.progress import track
from organloc.training.ct.network import steps
from organloc.training.ct.network.architecture import GlobalNetwork, LocalNetwork, OrientationNetwork
from organloc.training.ct.network.checkpoints import resumable_schedule
from organloc.training.ct.network.pool import ScanPool, pools
from organloc.training.ct.relabelling import relabelled
from organloc.training.datasets.case import Dataset
from organloc.training.graphs import exported_graph
from organloc.training.optimising import optimise

RATE, REFIT_RATE = 4e-3, 3e-3
# Shares of the local network's steps in a round.
GLOBAL_SHARE, ORIENTATION_SHARE = 0.8, 0.4


@dataclass(frozen=True)
class Effort:
    """How long each round of training is."""

    steps: int  # of the local network
    batch: int  # counted in crops of 48 voxels a side; the global network takes half as many views

    @classmethod
    def default(cls, steps: int | None = None) -> "Effort":
        return cls(steps or 5_000, 104) if torch.cuda.is_available() else cls(steps or 3_000, 8)


class NetworkTrainer:
    """Holds the two networks, so that training can go on with more data after they are calibrated.

    A run that was stopped goes on from the files in ``checkpoints``.
    """

    def __init__(
        self, dataset: Dataset, effort: Effort, *, seed: int = 0, checkpoints: Path | None = None
    ) -> None:
        torch.manual_seed(seed)
        self.rng = np.random.default_rng(seed)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.effort, self.checkpoints = effort, checkpoints
        self.organs = dataset.organs
        self.typical_sizes = _typical_sizes(dataset)
        self.global_network = GlobalNetwork(len(self.organs)).to(self.device)
        self.local_network = LocalNetwork(len(self.organs)).to(self.device)

    def train(self, dataset: Dataset) -> StoredModel:
        """One round on the labels as given, and one on the masks that the first round mends."""
        self._round("first", dataset, RATE)
        self._round("second", relabelled(dataset, NetworkMethod(self.stored())), RATE)
        return self.stored()

    def refit(self, dataset: Dataset) -> StoredModel:
        self._round("last", relabelled(dataset, NetworkMethod(self.stored())), REFIT_RATE)
        return self.stored()

    def train_orientation(self, dataset: Dataset) -> StoredModel:
        """Train the small network that tells whether a header contradicts the anatomy."""
        network = OrientationNetwork().to(self.device)
        self._fit(
            "orientation network",
            network,
            lambda pool: steps.orientation_loss(network, pool, self.effort.batch, self.rng),
            pools(dataset, self.device, self.rng, blur=GLOBAL_SPACING),
            ORIENTATION_SHARE,
            RATE,
        )
        return StoredModel("ct", "orientation", {}, {"graph": graph_of(network)})

    def stored(self) -> StoredModel:
        local = graph_of(self.local_network, organ=torch.zeros(1, dtype=torch.long))
        metadata = {"organs": list(self.organs), "typical_sizes": self.typical_sizes.round(1).tolist()}
        return StoredModel(
            "ct", "network", metadata, {"global": graph_of(self.global_network), "local": local}
        )

    def _round(self, name: str, dataset: Dataset, rate: float) -> None:
        batch = self.effort.batch
        self._fit(
            f"local network, {name} round",
            self.local_network,
            lambda pool: steps.local_loss(self.local_network, pool, self.typical_sizes, batch, self.rng),
            pools(dataset, self.device, self.rng),
            1,
            rate,
        )
        self._fit(
            f"global network, {name} round",
            self.global_network,
            lambda pool: steps.global_loss(self.global_network, pool, max(batch // 2, 2), self.rng),
            pools(dataset, self.device, self.rng, blur=GLOBAL_SPACING),
            GLOBAL_SHARE,
            rate,
        )

    def _fit(
        self,
        name: str,
        network: nn.Module,
        loss: Callable[[ScanPool], Tensor],
        pool_of_each_step: Iterator[ScanPool],
        share: float,
        rate: float,
    ) -> None:
        count = max(round(share * self.effort.steps), 1)
        schedule = resumable_schedule(name, network, count, self.checkpoints)
        optimise(network, lambda: loss(next(pool_of_each_step)), schedule, rate=rate)


def graph_of(network: nn.Module, **further_inputs: Tensor) -> np.ndarray:
    """An ONNX graph that takes ``hu`` (1, x, y, z) of any even size."""
    inputs = {"hu": torch.zeros(1, 40, 36, 44), **further_inputs}
    return exported_graph(network, inputs, free_axes={"hu": (1, 2, 3)})


def _typical_sizes(dataset: Dataset) -> np.ndarray:
    """The median box size of each organ, from the scans that hold it whole if there are any."""
    references = [case.load().references for case in track(dataset.cases, "Measuring organs")]
    sizes = []
    for organ in dataset.organs:
        known = [(r[organ].box, r[organ].cut) for r in references if organ in r]
        seen = [(box.size, cut) for box, cut in known if box is not None]
        if not seen:
            raise InputError(f"No training scan holds {organ}. Name the others with --organ.")
        sizes.append(np.median([size for size, cut in seen if not cut] or [size for size, _ in seen], axis=0))
    return np.array(sizes)
