"""A trained scout network as a model file: two ONNX graphs, and the landmarks' statistics."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from organloc.models import StoredModel
from organloc.scout.network.canvas import BLOCK
from organloc.scout.network.method import FEATURES, GRAPHS
from organloc.training.graphs import convolutions, exported_graph
from organloc.training.layers import Conv
from organloc.training.scout.aam.shapes import fit_moments
from organloc.training.scout.network.architecture import DeployedDecoder, ScoutNetwork


def stored_network(network: ScoutNetwork, shapes: np.ndarray, organs: Sequence[str]) -> StoredModel:
    """``shapes`` (pairs, 34, 2) are the landmarks of training pairs, with NaN for those unknown."""
    network = copy.deepcopy(network).cpu().eval()
    image = torch.ones(1, 1, 3 * BLOCK, 2 * BLOCK)
    inputs = {"image": image, "imaged": image.clone(), "lateral": torch.zeros(1, 1, 1, 1)}
    with torch.no_grad():
        features = dict(zip(FEATURES, network.encoder(**inputs), strict=True))
    features["partner"] = features["bands"].clone()
    encoder = exported_graph(network.encoder, inputs, free_axes={"image": (2, 3), "imaged": (2, 3)})
    decoder = exported_graph(
        DeployedDecoder(network.decoder), features, free_axes=dict.fromkeys(features, (2, 3))
    )

    known = np.isfinite(shapes[:, :, 0]).sum(axis=1)
    shapes = shapes[known >= known.max() / 2].astype(float)
    shapes[:, np.isnan(shapes).all(axis=(0, 2))] = 0  # a landmark that is never marked cannot be learned
    mean, covariance, _ = fit_moments(shapes)
    arrays = {"encoder": encoder, "decoder": decoder, "shape_mean": mean, "shape_covariance": covariance}
    return StoredModel("scout", "network", {"organs": list(organs)}, arrays)


def restore(network: ScoutNetwork, stored: StoredModel) -> None:
    """Give ``network`` the weights of a model that ``stored_network`` made."""
    in_order: list[nn.Module] = []
    hooks = [
        layer.register_forward_hook(lambda layer, *_: in_order.append(layer))
        for layer in network.modules()
        if isinstance(layer, Conv | nn.Conv2d)
    ]
    image = torch.ones(2, 1, BLOCK, BLOCK)
    with torch.no_grad():
        network(image, image, torch.zeros(2, dtype=torch.bool))
        weights = [each for graph in GRAPHS for each in convolutions(stored.arrays[graph])]
        for layer, (kernel, bias) in zip(in_order, weights, strict=True):
            if isinstance(layer, Conv):
                layer.assign(kernel, bias)
            else:
                layer.load_state_dict({"weight": kernel, "bias": bias})
    for hook in hooks:
        hook.remove()
