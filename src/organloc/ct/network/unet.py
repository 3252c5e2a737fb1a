"""Running one 8-bit U-Net, and reading its answers only where they are needed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.network.views import CELL_LOGIT_STEP, CELL_LOGIT_ZERO, CONTEXT_STRIDE
from organloc.models.runtime import open_session
from organloc.threads import thread_count

CELL_MARGIN = 2  # cells round those that hold a trace, over which a map fades
TRACE_DEPTH = 4.0  # logits under a structure's peak, or under 0, down to which a cell holds a trace of it
NO_TRACE = -11.0  # a cell's mean logit


class UNet:
    """``arrays`` holds its graph, and the linear maps from a cell's features to its eight voxels."""

    def __init__(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        self._graph, self.heads, self.biases, self.votes = (
            arrays[f"{prefix}.{name}"] for name in ("graph", "heads", "biases", "votes")
        )
        self._sessions: dict[tuple[int, int], Any] = {}
        self._session()

    def _session(self) -> Any:
        key = (os.getpid(), thread_count())
        if key not in self._sessions:
            self._sessions[key] = open_session(self._graph, threads=key[1])
        return self._sessions[key]

    def answers(self, view: Raster) -> "Answers":
        features, cells, context = (each[0] for each in self._session().run(None, {"hu": view.values[None]}))
        return Answers(
            self, view, Raster(features[..., 0], view.box), features, cells[..., : len(self.heads)], context
        )


@dataclass(frozen=True, eq=False)
class Answers:
    """What a network says of one view. A cell is 2 × 2 × 2 voxels."""

    network: UNet
    view: Raster
    grid: Raster  # of the cells
    features: np.ndarray  # uint8 (x, y, z, channels) of the cells
    cells: np.ndarray  # uint8 (x, y, z, outputs): their mean logits
    context: np.ndarray  # (x, y, z, channels), for every CONTEXT_STRIDE voxels

    def logits(self, output: int, within: Box) -> Raster | None:
        """The voxels round all traces of ``output`` that lie ``within`` a box; None if there are none."""
        block = self.grid.slices_of(within)
        cells = np.ascontiguousarray(self.cells[block][..., output])
        peak = (int(cells.max()) - CELL_LOGIT_ZERO) * CELL_LOGIT_STEP
        if peak < NO_TRACE:
            return None
        traces = cells >= int(CELL_LOGIT_ZERO + (min(peak, 0) - TRACE_DEPTH) / CELL_LOGIT_STEP)
        across = np.asarray(traces.any(axis=0))
        planes = (traces.reshape(len(traces), -1).any(axis=1), across.any(axis=1), across.any(axis=0))
        ends = np.array(
            [np.flatnonzero(filled)[[0, -1]] + part.start for filled, part in zip(planes, block, strict=True)]
        )
        faces = np.clip(
            ends + np.array([-CELL_MARGIN, CELL_MARGIN + 1]), 0, np.array(self.grid.shape)[:, None]
        )
        features = self.features[tuple(slice(*axis) for axis in faces)]
        x, y, z, channels = features.shape
        logits = features.reshape(-1, channels).astype(np.float32) @ self.network.heads[output]
        voxels = np.empty((x, 2, y, 2, z), np.complex64)  # a cell's two voxels along z move as one
        voxels[:] = logits.view(np.complex64).reshape(x, y, z, 2, 2).transpose(0, 3, 1, 4, 2)
        values = voxels.view(np.float32).reshape(2 * x, 2 * y, 2 * z)
        values += self.network.biases[output]
        return Raster(values, Box.from_walls(self.grid.box.min + faces.T * self.grid.spacing))

    def votes_at(self, points: np.ndarray) -> np.ndarray:
        """The offsets (n, 3), in ``VOTE_UNIT`` voxels, to the centre of the vertebral body of each point."""
        cells, voxels = np.divmod(self._voxels(points), 2)
        votes = self.features[tuple(cells.T)].astype(np.float32) @ self.network.votes
        return votes.reshape(len(points), -1, 3)[np.arange(len(points)), voxels @ (4, 2, 1)]

    def context_at(self, points: np.ndarray) -> np.ndarray:
        nearest = (self._voxels(points) + CONTEXT_STRIDE // 2 - 1) // CONTEXT_STRIDE
        return self.context[tuple(np.minimum(nearest, np.subtract(self.context.shape[:3], 1)).T)]

    def _voxels(self, points: np.ndarray) -> np.ndarray:
        return (2 * (points - self.grid.box.min) / self.grid.spacing).astype(int)
