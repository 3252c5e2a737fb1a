"""Exporting a trained network as ONNX."""

import copy
import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

SMALLEST_HALVED = 256  # weights; fewer are not worth the rounding


def onnx_graph(network: nn.Module, *, organ: bool = False) -> np.ndarray:
    """The bytes of a graph that takes ``hu`` (1, x, y, z) of any even size, and perhaps ``organ`` (1,)."""
    inputs = {"hu": torch.zeros(1, 40, 36, 44), "organ": torch.zeros(1, dtype=torch.long)}
    names = ["hu", "organ"] if organ else ["hu"]
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # tracing warns of every use of a shape
        torch.onnx.export(
            copy.deepcopy(network).cpu().eval(),
            tuple(inputs[name] for name in names),
            file,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes={"hu": {1: "x", 2: "y", 3: "z"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    _halve_weights(model.graph)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store weights as float16. The runtime widens them again as it loads the graph."""
    for weights in graph.initializer:
        values, name = numpy_helper.to_array(weights), weights.name
        if values.dtype == np.float32 and values.size >= SMALLEST_HALVED:
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
