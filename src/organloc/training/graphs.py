"""Exporting a trained network as ONNX."""

import copy
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from organloc.training.layers import Conv

SMALLEST_HALVED = 256  # weights; fewer are not worth the rounding


def exported_graph(
    network: nn.Module, inputs: Mapping[str, Tensor], *, free_axes: Mapping[str, Iterable[int]]
) -> np.ndarray:
    """The bytes of a graph that takes the like of ``inputs``, of any size along their ``free_axes``."""
    network, file = copy.deepcopy(network).cpu(), io.BytesIO()
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Conv):
            network.set_submodule(name, layer.frozen())
    with warnings.catch_warnings(action="ignore"):  # tracing warns of every use of a shape
        torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            dynamic_axes={name: {axis: f"{name}{axis}" for axis in axes} for name, axes in free_axes.items()},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    _halve_weights(model.graph)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def convolutions(graph: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    """The kernel and the bias of each convolution of an exported graph, in the order in which they run."""
    model = onnx.load_from_string(graph.tobytes())
    values = {
        each.name.removesuffix(".half"): numpy_helper.to_array(each) for each in model.graph.initializer
    }
    for node in model.graph.node:
        if node.op_type == "Identity" and node.input[0] in values:  # equal weights are stored once
            values[node.output[0]] = values[node.input[0]]
        if node.op_type == "Conv":
            kernel, bias = (torch.tensor(values[name], dtype=torch.float32) for name in node.input[1:])
            yield kernel, bias


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store weights as float16. The runtime widens them again as it loads the graph."""
    for weights in graph.initializer:
        values, name = numpy_helper.to_array(weights), weights.name
        if values.dtype == np.float32 and values.size >= SMALLEST_HALVED:
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
