"""Everything that the paper's method learns, and its form in a model file."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from organloc.reading.scout import View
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
        return dict(_flattened(asdict(self), ""))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Parts:
        tree: dict[str, Any] = {}
        for name, array in arrays.items():
            *branches, leaf = name.split("/")
            node = tree
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = array
        return cls(
            {
                view: [Detector(Cascade(**each["coarse"]), Cascade(**each["fine"])) for each in _listed(node)]
                for view, node in tree["detectors"].items()
            },
            tree["mean"],
            tree["covariance"],
            {
                level: {view: TextureModel(**node) for view, node in by_view.items()}
                for level, by_view in tree["textures"].items()
            },
            {
                name: Aam(
                    node["mean"],
                    node["modes"],
                    [
                        Step(str(each["level"]), each["pulls"], each["update"])
                        for each in _listed(node["steps"])
                    ],
                )
                for name, node in tree["aams"].items()
            },
            tree["overhangs"],
        )


def _flattened(node: Any, name: str) -> list[tuple[str, np.ndarray]]:
    if isinstance(node, dict | list):
        branches = node.items() if isinstance(node, dict) else enumerate(node)
        return [leaf for key, branch in branches for leaf in _flattened(branch, f"{name}/{key}")]
    return [(name[1:], np.asarray(node))]


def _listed(node: dict[str, Any]) -> list[Any]:
    return [node[str(index)] for index in range(len(node))]
