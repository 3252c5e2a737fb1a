"""From a data set to a stored pair of networks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from organloc.ct.network.views import GLOBAL_SPACING
from organloc.errors import InputError
from organloc.files import written_whole
from organloc.models import StoredModel
from organloc.progress import track
from organloc.training.ct.network import fitting
from organloc.training.ct.network.architecture import GlobalNetwork, LocalNetwork, OrientationNetwork
from organloc.training.ct.network.graphs import onnx_graph
from organloc.training.ct.network.pool import ScanPool
from organloc.training.ct.phantoms import phantom
from organloc.training.datasets.case import Dataset

POOL_SCANS = 128  # held at once; a larger data set is drawn from afresh every POOL_STEPS steps
POOL_STEPS = 500
PHANTOM_SHARE = 0.15
CHECKPOINT_STEPS = 250
GLOBAL_SHARE = 0.4  # of the local network's steps
REFIT_RATE = fitting.LEARNING_RATE / 2


@dataclass(frozen=True)
class Effort:
    """How long to train."""

    steps: int  # of the local network
    batch: int  # crops of 48 voxels a side; the global network takes half as many views

    @classmethod
    def default(cls, steps: int | None = None) -> "Effort":
        return cls(steps or 20_000, 64) if torch.cuda.is_available() else cls(steps or 6_000, 8)


class NetworkTrainer:
    """Holds the two networks, so that training can go on with more data after they are calibrated."""

    def __init__(self, dataset: Dataset, *, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.rng = np.random.default_rng(seed)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.organs = dataset.organs
        self.typical_sizes = _typical_sizes(dataset)
        self.global_network = self._placed(GlobalNetwork(len(self.organs)))
        self.local_network = self._placed(LocalNetwork(len(self.organs)))

    def fit(
        self,
        dataset: Dataset,
        effort: Effort,
        *,
        rate: float = fitting.LEARNING_RATE,
        checkpoints: Path | None = None,
    ) -> None:
        """Train both networks. A run that was stopped goes on from the files in ``checkpoints``."""
        self._fit(
            "global",
            self.global_network,
            lambda pool: fitting.global_loss(self.global_network, pool, max(effort.batch // 2, 2), self.rng),
            self.pools(dataset, blur=GLOBAL_SPACING),
            _Run(max(round(effort.steps * GLOBAL_SHARE), 1), rate, checkpoints),
        )
        self._fit(
            "local",
            self.local_network,
            lambda pool: fitting.local_loss(
                self.local_network, pool, self.typical_sizes, effort.batch, self.rng
            ),
            self.pools(dataset),
            _Run(effort.steps, rate, checkpoints),
        )

    def fit_orientation(self, dataset: Dataset, effort: Effort) -> StoredModel:
        """Train the small network that tells whether a header contradicts the anatomy."""
        network = self._placed(OrientationNetwork())
        self._fit(
            "orientation",
            network,
            lambda pool: fitting.orientation_loss(network, pool, max(effort.batch // 2, 2), self.rng),
            self.pools(dataset, blur=GLOBAL_SPACING),
            _Run(max(effort.steps // 8, 1), fitting.LEARNING_RATE, None),
        )
        return StoredModel("ct", "orientation", {}, {"graph": onnx_graph(network)})

    def stored(self) -> StoredModel:
        graphs = {
            "global": onnx_graph(self.global_network),
            "local": onnx_graph(self.local_network, organ=True),
        }
        metadata = {"organs": list(self.organs), "typical_sizes": self.typical_sizes.round(1).tolist()}
        return StoredModel("ct", "network", metadata, graphs)

    def pools(self, dataset: Dataset, *, blur: float = 0) -> Iterator[ScanPool]:
        """The pool for each step."""
        while True:
            chosen = self.rng.permutation(len(dataset.cases))[:POOL_SCANS]
            scans = [dataset.cases[index].load() for index in chosen]
            scans += [phantom(self.organs, self.rng) for _ in range(round(len(scans) * PHANTOM_SHARE))]
            pool = ScanPool(scans, self.organs, self.device, blur=blur)
            del scans
            steps = 0
            while steps < POOL_STEPS or len(dataset.cases) <= POOL_SCANS:
                steps += 1
                yield pool

    def _placed(self, network: nn.Module) -> nn.Module:
        return network.to(self.device)

    def _fit(
        self,
        name: str,
        network: nn.Module,
        loss: Callable[[ScanPool], Tensor],
        pools: Iterator[ScanPool],
        run: "_Run",
    ) -> None:
        fitting.optimise(network, lambda: loss(next(pools)), run.schedule(name, network), rate=run.rate)


@dataclass(frozen=True)
class _Run:
    steps: int
    rate: float
    checkpoints: Path | None

    def schedule(self, name: str, network: nn.Module) -> Iterator[float]:
        path = self.checkpoints and self.checkpoints / f"{name}-{self.steps}.npz"
        first = load_weights(network, path) if path and path.exists() else 0
        for step in track(range(first, self.steps), f"Training the {name} network"):
            yield step / self.steps
            if path and ((step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == self.steps):
                save_weights(network, path, step + 1)


def save_weights(network: nn.Module, path: Path, step: int) -> None:
    weights = {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    with written_whole(path) as partial:
        np.savez(partial, step=step, **weights)


def load_weights(network: nn.Module, path: Path) -> int:
    """Returns the step at which they were saved."""
    with np.load(path) as file:
        network.load_state_dict({name: torch.from_numpy(file[name]) for name in network.state_dict()})
        return int(file["step"])


def _typical_sizes(dataset: Dataset) -> np.ndarray:
    """The median box size of each organ, from the scans that hold it whole if there are any."""
    references = [case.load().references for case in track(dataset.cases, "Measuring organs")]
    sizes = []
    for organ in dataset.organs:
        known = [(r[organ].box, r[organ].cut) for r in references if organ in r]
        seen = [(box.size, cut) for box, cut in known if box is not None]
        if not seen:
            raise InputError(f"No training scan holds {organ}. Leave it out with --organ.")
        sizes.append(np.median([size for size, cut in seen if not cut] or [size for size, _ in seen], axis=0))
    return np.array(sizes)
