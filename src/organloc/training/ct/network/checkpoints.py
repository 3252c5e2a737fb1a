"""Saving a network as it trains, and going on from where a stopped run was."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from organloc.core.files import written_whole
from organloc.progress import track

CHECKPOINT_STEPS = 100


def resumable_schedule(name: str, network: nn.Module, steps: int, folder: Path | None) -> Iterator[float]:
    """Yield the share that is done before each step that is still to take."""
    path = folder and folder / f"{name}.npz"
    first = load_weights(network, path) if path and path.exists() else 0
    for step in track(range(first, steps), f"Training the {name}"):
        yield step / steps
        if path and ((step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps):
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
