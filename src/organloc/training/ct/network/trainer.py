"""From a data set to a stored cascade of two networks."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from organloc.core.errors import InputError
from organloc.core.structures import VERTEBRA_NAMES, structure
from organloc.ct.network.views import MISPLACED, POSE_VOXELS, VERTEBRAE, outputs_for
from organloc.models import StoredModel
from organloc.training.ct.network.architecture import PoseNetwork, UNet
from organloc.training.ct.network.checkpoints import resumable_schedule
from organloc.training.ct.network.placement import Placer, View, batches
from organloc.training.ct.network.pool import TrainingScan, pools
from organloc.training.ct.network.quantising import quantised, restore
from organloc.training.ct.network.rendering import render
from organloc.training.ct.network.steps import pose_losses, unet_losses
from organloc.training.datasets.case import Dataset
from organloc.training.graphs import exported_graph
from organloc.training.optimising import WARM_UP_STEPS, optimise

RATE, TUNING_RATE = 3e-3, 1e-3
DEFAULT_STEPS, TUNING_STEPS = 6000, 1500
BATCH = {"cpu": 2, "cuda": 16}  # views a step
POSES_PER_VIEW = 10
CONTEXT = {"local": len(VERTEBRA_NAMES), "global": 2 + MISPLACED + 1}  # levels; height, its doubt, and kinds
SPINE_EMPHASIS = (4.5, 1.0)
TYPICAL_VIEWS = 48  # that the 8-bit ranges are taken from


class NetworkTrainer:
    """Holds the two networks. A run that was stopped goes on from the files in ``checkpoints``."""

    def __init__(
        self,
        dataset: Dataset,
        *,
        start: StoredModel | None = None,
        seed: int = 0,
        checkpoints: Path | None = None,
    ) -> None:
        torch.manual_seed(seed)
        self.rng, self.checkpoints = np.random.default_rng(seed), checkpoints
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.organs, self.outputs = dataset.organs, outputs_for(dataset.organs)
        self.attention, self.weights = np.array(
            [SPINE_EMPHASIS if name == VERTEBRAE else structure(name).emphasis for name in self.outputs]
        ).T
        self.networks = {step: UNet(len(self.outputs), context) for step, context in CONTEXT.items()}
        known = start.metadata["cascades"][0]["outputs"] if start else self.outputs
        self._has_new_outputs = not set(self.outputs) <= set(known)
        for step, network in self.networks.items():
            if start:
                taken = [known.index(name) if name in known else None for name in self.outputs]
                restore(network, start.arrays[f"0.{step}.graph"], taken)
            network.to(self.device)
        self.use(dataset)

    def use(self, dataset: Dataset) -> None:
        self._placers = self._placer_of_each_step(dataset)
        self.typical_sizes = _typical_sizes(next(self._placers).scans, self.outputs)

    def train(self, steps: int, rate: float, name: str = "network") -> StoredModel:
        for step in self.networks:
            self.fit(step, steps, rate, name)
        return self.stored()

    def fit(self, step: str, steps: int, rate: float, name: str = "network") -> None:
        """Train the "local" or the "global" network."""
        network, is_global = self.networks[step], step == "global"
        weights = self.weights**0.5 if is_global else self.weights
        views = batches(lambda: self._view(step), BATCH[self.device.type])

        def losses() -> Iterator[Tensor]:
            sizes = self.typical_sizes
            return unet_losses(
                network, next(views), self.outputs, weights, sizes, self.rng, is_global=is_global
            )

        self._optimise(f"{step} {name}", network, losses, steps, rate)

    def fit_pose(self, steps: int, rate: float) -> StoredModel:
        """Train the small network that tells how a body lies and how large it is."""
        network, count = PoseNetwork().to(self.device), POSES_PER_VIEW * BATCH[self.device.type]
        self._optimise(
            "pose network",
            network,
            lambda: pose_losses(network, next(self._placers), count, self.rng),
            steps,
            rate,
        )
        graph = exported_graph(network, {"hu": torch.zeros(1, *[POSE_VOXELS] * 3)}, free_axes={"hu": [0]})
        return StoredModel("ct", "pose", {}, {"graph": graph})

    def stored(self) -> StoredModel:
        arrays: dict[str, np.ndarray] = {}
        for step, network in self.networks.items():
            samples = (render(self._view(step), self.outputs, self.rng) for _ in range(TYPICAL_VIEWS))
            views = (network.biases.new_tensor(sample.hu) for sample in samples)
            arrays |= {f"0.{step}.{name}": array for name, array in quantised(network, views).items()}
        sizes = self.typical_sizes.round(1).tolist()
        cascade = {"organs": list(self.organs), "outputs": list(self.outputs), "typical_sizes": sizes}
        return StoredModel("ct", "network", {"organs": list(self.organs), "cascades": [cascade]}, arrays)

    def _view(self, step: str) -> View:
        placer = next(self._placers)
        return placer.global_view(self.rng) if step == "global" else placer.local_view(self.rng)

    def _placer_of_each_step(self, dataset: Dataset) -> Iterator[Placer]:
        placer = lru_cache(maxsize=1)(lambda scans: Placer(list(scans), self.outputs, self.attention))
        return map(placer, pools(dataset, self.rng))

    def _optimise(
        self, name: str, network: nn.Module, losses: Callable[[], Iterable[Tensor]], steps: int, rate: float
    ) -> None:
        torch.set_flush_denormal(True)  # they slow a CPU severalfold
        try:
            schedule = resumable_schedule(name, network, steps, self.checkpoints)
            heads = (
                [network.heads, network.biases] if isinstance(network, UNet) and self._has_new_outputs else []
            )
            warm_up = min(WARM_UP_STEPS, steps // 10 + 1)
            optimise(network, losses, schedule, rate=rate, warm_up=warm_up, untrained=heads)
        finally:
            torch.set_flush_denormal(False)


def _typical_sizes(scans: list[TrainingScan], outputs: tuple[str, ...]) -> np.ndarray:
    """The median box size of each output, from the scans that hold it whole if there are any."""
    sizes = []
    for number, name in enumerate(outputs):
        seen = [scan for scan in scans if scan.present[number]]
        if not seen:
            raise InputError(f"No training scan holds {name}. Name the others with --organ.")
        whole = [scan for scan in seen if scan.whole[number]] or seen
        sizes.append(np.median([scan.walls[number, 1] - scan.walls[number, 0] for scan in whole], axis=0))
    return np.array(sizes)
