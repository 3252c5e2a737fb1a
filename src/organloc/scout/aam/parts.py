"""Everything that the paper's method learns, and its form in a model file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from organloc.core.scout import View
from organloc.scout.aam.fitting import Aam, Step, Textures
from organloc.scout.aam.texture import TextureModel
from organloc.scout.detectors.cascade import Cascade
from organloc.scout.detectors.search import Detector


@dataclass(frozen=True, eq=False)
class Parts:
    detectors: dict[View, list[Detector]]
    mean: np.ndarray  # (34, 2), of the landmarks
    covariance: np.ndarray  # (68, 68)
    textures: Textures
    aams: dict[str, Aam]
    # By the model whose shape parameters they take, then by view: how far organs reach past their landmarks.
    overhangs: dict[str, dict[View, np.ndarray]]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Flat, with names such as ``detectors/ap/0/coarse/splits``."""
        return dict(_flattened(self, ""))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Parts:
        tree: dict[str, Any] = {}
        for name, array in arrays.items():
            *branches, leaf = name.split("/")
            node = tree
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = array
        return _built(tree)


# What model files call the fields of each class, in their order.
STORED_KEYS: dict[type, tuple[str, ...]] = {
    Parts: ("detectors", "mean", "covariance", "textures", "aams", "overhangs"),
    Detector: ("coarse", "fine"),
    Cascade: ("features", "splits", "votes", "floors"),
    TextureModel: ("warp", "mean", "modes"),
    Aam: ("mean", "modes", "steps"),
    Step: ("level", "pulls", "update"),
}


def _flattened(node: Any, name: str) -> list[tuple[str, np.ndarray]]:
    if type(node) in STORED_KEYS:
        node = dict(zip(STORED_KEYS[type(node)], vars(node).values(), strict=True))
    if isinstance(node, dict | list):
        branches = node.items() if isinstance(node, dict) else enumerate(node)
        return [leaf for key, branch in branches for leaf in _flattened(branch, f"{name}/{key}")]
    return [(name[1:], np.asarray(node))]


def _built(node: Any) -> Any:
    if not isinstance(node, dict):
        return str(node) if node.dtype.kind == "U" else node
    if "0" in node:
        return [_built(node[str(index)]) for index in range(len(node))]
    for kind, keys in STORED_KEYS.items():
        # Textures are by level of detail, whose names are those of a detector's two cascades.
        if node.keys() == set(keys) and (kind is not Detector or "splits" in node[keys[0]]):
            return kind(*(_built(node[key]) for key in keys))
    return {key: _built(branch) for key, branch in node.items()}
