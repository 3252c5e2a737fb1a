"""A trained U-Net as an 8-bit ONNX graph with the channels last, and back. It runs twice as fast as floats.

A tensor's value is ``(stored - zero) * scale * profile[channel]``. The profiles are folded into the kernels.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from organloc.ct.network.views import CELL_LOGIT_STEP, CELL_LOGIT_ZERO, OUTSIDE
from organloc.training.ct.network.architecture import SOFT_WINDOW, WINDOW_UNITS, UNet
from organloc.training.layers import Conv

LARGEST_WEIGHT = 63  # with more, sums of two products overflow on processors that have only AVX2
CLIPPED_SHARE = 2e-5  # of a channel's values
NARROWEST_CHANNEL = 0.05  # of the median one
OUTPUT_BLOCK = 8  # the runtime is quick only with a multiple of this many outputs
RUNTIME_DOMAIN = "com.microsoft"


@dataclass(frozen=True)
class Coded:
    """A tensor of the graph."""

    name: str
    profile: np.ndarray
    scale: float = 1.0
    zero: int = 0


class Ranges(dict[str, np.ndarray]):
    """The lowest and highest value (2, channels) of each of a network's tensors over some views."""

    def __init__(self, network: UNet, views: Iterable[Tensor]) -> None:
        seen: dict[str, list[Tensor]] = {}

        def watch(name: str, values: Tensor) -> None:
            rows = values[0].flatten(1)
            count = int(CLIPPED_SHARE * rows.shape[1]) + 1
            ends = (rows.topk(count, largest=largest).values[:, -1] for largest in (False, True))
            seen.setdefault(name, []).append(torch.stack(list(ends)))

        with torch.no_grad():
            for view in views:
                network(view[None], watch)
        for name, ends in seen.items():
            lows, highs = torch.stack(ends).cpu().numpy().swapaxes(0, 1)
            self[name] = np.array([np.quantile(lows, 0.03, axis=0), np.quantile(highs, 0.97, axis=0)])

    def profile(self, *names: str) -> np.ndarray:
        """Tensors that are added up must share one."""
        widths = np.max([np.abs(self[name]).max(axis=0) for name in names], axis=0)
        return np.maximum(widths, max(NARROWEST_CHANNEL * np.median(widths), 1e-4))

    def coded(self, name: str, profile: np.ndarray | None = None) -> Coded:
        profile = self.profile(name) if profile is None else profile
        low, high = min((self[name][0] / profile).min(), 0), max((self[name][1] / profile).max(), 1e-3)
        return Coded(name, profile, float(high - low) / 255, round(-255 * low / (high - low)))


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any, name: str = "") -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Inputs are names of tensors, or constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain = RUNTIME_DOMAIN if operator.startswith("QLinear") else None
        output = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def convolved(
        self,
        given: Coded,
        kernel: np.ndarray,
        bias: np.ndarray,
        into: Coded,
        layout: "Layout",
        stride: int = 1,
    ) -> Coded:
        """``kernel`` is (outputs, inputs, x, y, z). Clipping to ``into`` is the ReLU."""
        folded = kernel * (given.profile / into.profile[:, None])[..., None, None, None]
        steps = np.maximum(np.abs(folded).max(axis=(1, 2, 3, 4)), np.abs(bias / into.profile) / 1e4 + 1e-9)
        steps = (steps / LARGEST_WEIGHT).astype(np.float32)
        weights = np.rint(folded / steps[:, None, None, None, None]).astype(np.int8)
        # With these, training can go on from the graph.
        stored = self.constant(weights, f"{into.name}.weights")
        self.constant((steps * into.profile)[:, None].astype(np.float32), f"{into.name}.rows")
        self.constant(1 / given.profile.astype(np.float32), f"{into.name}.columns")
        self.constant(bias, f"{into.name}.bias")

        source, laid_out, pads = layout(self, given, weights)
        copies = len(laid_out) // len(weights)
        result = self.node(
            "QLinearConv",
            *_operand(replace(given, name=source)),
            stored if laid_out is weights else laid_out,
            np.tile(steps, copies),
            np.zeros(len(laid_out), np.int8),
            *_operand(into)[1:],
            np.tile(np.rint(bias / into.profile / steps / given.scale).astype(np.int32), copies),
            channels_last=1,
            pads=2 * pads,
            strides=[1 if layout is _in_cells else stride] * 3,
        )
        self.node("Reshape", result, [0, 0, 0, -1, len(weights)], name=into.name)
        return into

    def added(self, first: Coded, second: Coded, into: Coded) -> Coded:
        self.node("QLinearAdd", *_operand(first), *_operand(second), *_operand(into)[1:], name=into.name)
        return into

    def serialised(self, outputs: Mapping[str, int]) -> np.ndarray:
        inputs = [helper.make_tensor_value_info("hu", TensorProto.FLOAT, [1, "x", "y", "z"])]
        results = [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()]
        model = helper.make_model(
            helper.make_graph(self.nodes, "unet", inputs, results, self.constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME_DOMAIN, 1)],
            ir_version=8,
        )
        return np.frombuffer(model.SerializeToString(), np.uint8)


# Ways to lay out one convolution: each gives its input, its kernel and its padding. The runtime's 8-bit code
# is quick only with many channels, so the two finest layers take neighbouring voxels as further channels.
Layout = Callable[[Graph, Coded, np.ndarray], tuple[str, np.ndarray, list[int]]]


def _plain(graph: Graph, given: Coded, kernel: np.ndarray) -> tuple[str, np.ndarray, list[int]]:
    return given.name, kernel, [kernel.shape[2] // 2] * 3


def _in_cells(graph: Graph, given: Coded, kernel: np.ndarray) -> tuple[str, np.ndarray, list[int]]:
    """A kernel of 4 voxels at a stride of 2 is one of 2 cells."""
    padded = graph.node("Pad", given.name, [0, 1, 1, 1, 0] * 2)
    cells = graph.node("Div", graph.node("Shape", padded, start=1, end=4), [2, 2, 2])
    x, y, z = (graph.node("Gather", cells, [axis]) for axis in range(3))
    split = graph.node("Reshape", padded, graph.node("Concat", [1], x, [2], y, [2], z, [4], axis=0))
    rows = [graph.node("Slice", split, at, np.add(at, 1), [2, 4]) for at in np.ndindex(2, 2)]
    joined = graph.node("Squeeze", graph.node("Concat", *rows, axis=6), [2, 4])
    by_cell = kernel.reshape(len(kernel), 2, 2, 2, 2, 2, 2, 2).transpose(0, 3, 5, 7, 1, 2, 4, 6)
    return joined, by_cell.reshape(len(kernel), -1, 2, 2, 2), [0, 0, 0]


def _in_pairs(graph: Graph, given: Coded, kernel: np.ndarray) -> tuple[str, np.ndarray, list[int]]:
    """Two outputs along z at once, from two pairs of inputs."""
    outputs, inputs = kernel.shape[:2]
    padded = graph.node("Pad", given.name, [0, 0, 0, 1, 0] * 2, np.uint8(given.zero))
    both = np.array([np.pad(kernel, [(0, 0)] * 4 + [shift]) for shift in ((0, 1), (1, 0))])
    by_pair = both.reshape(2 * outputs, inputs, 3, 3, 2, 2).transpose(0, 5, 1, 2, 3, 4)
    return (
        graph.node("Reshape", padded, [0, 0, 0, -1, 2 * inputs]),
        by_pair.reshape(2 * outputs, -1, 3, 3, 2),
        [1, 1, 0],
    )


def quantised(network: UNet, views: Iterable[Tensor]) -> dict[str, np.ndarray]:
    """The arrays that ``ct.network.unet.UNet`` runs. ``views`` (x, y, z) of HU are typical inputs."""
    graph, ranges = Graph(), Ranges(network, views)

    def layer(name: str, given: Coded, profile: np.ndarray | None = None) -> Coded:
        conv = network.get_submodule(name)
        assert isinstance(conv, Conv)
        layout = {"stem": _in_cells, "decode.0": _in_pairs}.get(name, _plain)
        return graph.convolved(
            given, _array(conv.kernel), _array(conv.bias), ranges.coded(name, profile), layout, conv.stride
        )

    skips = [layer("stem", _windowed(graph), ranges.profile("stem", "merged.0"))]
    for level in range(len(network.down)):
        is_last = level + 1 == len(network.down)
        profile = ranges.profile(f"skip.{level}", "deepest" if is_last else f"merged.{level + 1}")
        down = layer(f"down.{level}", skips[-1], profile)
        skips.append(
            graph.added(down, layer(f"encode.{level}", down, profile), ranges.coded(f"skip.{level}", profile))
        )
    deepest = skips.pop()
    levels = [graph.added(deepest, layer("bottom", deepest, profile), ranges.coded("deepest", profile))]
    for level, skip in reversed(list(enumerate(skips))):
        raised = _raised(
            graph,
            _array(network.up[level].kernel),
            levels[0],
            skip,
            ranges.coded(f"up.{level}", skip.profile),
        )
        merged = graph.added(skip, raised, ranges.coded(f"merged.{level}", skip.profile))
        levels.insert(0, layer(f"decode.{level}", merged))

    features, reflected = layer("mix", _joined(graph, levels[0], merged)), layer("reflect", levels[1])
    heads, biases, units = _array(network.heads), _array(network.biases), features.profile * features.scale
    rows = np.arange(len(heads) + -len(heads) % OUTPUT_BLOCK) % len(heads)
    cells = Coded("cells", np.ones(len(rows)), CELL_LOGIT_STEP, CELL_LOGIT_ZERO)
    graph.convolved(features, heads.mean(axis=2)[rows, :, None, None, None], biases[rows], cells, _plain)
    weights = (_array(network.context.weight)[..., 0, 0, 0] * reflected.profile).T.astype(np.float32)
    product = graph.node("MatMul", graph.node("DequantizeLinear", *_operand(reflected)), weights)
    graph.node("Add", product, _array(network.context.bias), name="context")
    for name, value in network.named_parameters():
        if not name.endswith(("matrix", "log_gain", ".bias")) or name.startswith("context"):
            graph.constant(_array(value), name)
    return {
        "graph": graph.serialised(
            {"mix": TensorProto.UINT8, "cells": TensorProto.UINT8, "context": TensorProto.FLOAT}
        ),
        "heads": (heads * units[:, None]).astype(np.float32),
        "biases": biases,
        "votes": (_array(network.votes) * units[:, None]).astype(np.float32),
    }


@torch.no_grad()
def restore(network: UNet, graph: np.ndarray, outputs: Iterable[int | None]) -> None:
    """Give ``network`` the weights in ``graph``.

    ``outputs`` are the stored ones to take, with None for new.
    """
    initializers = onnx.load_from_string(graph.tobytes()).graph.initializer
    stored = {each.name: torch.tensor(numpy_helper.to_array(each)) for each in initializers}
    for name, conv in network.named_modules():
        if isinstance(conv, Conv):
            factors = (stored[f"{name}.rows"] * stored[f"{name}.columns"])[..., None, None, None]
            conv.assign(stored[f"{name}.weights"] * factors, stored[f"{name}.bias"])
    for name in ("votes", "context.weight", "context.bias"):
        network.get_parameter(name).copy_(stored[name])
    for new, old in enumerate(outputs):
        if old is not None:
            network.heads[new], network.biases[new] = stored["heads"][old], stored["biases"][old]


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _operand(tensor: Coded) -> tuple[str, np.float32, np.uint8]:
    return tensor.name, np.float32(tensor.scale), np.uint8(tensor.zero)


def _windowed(graph: Graph) -> Coded:
    """``architecture.windowed``, in 8 bits."""
    low, high = SOFT_WINDOW
    channels = []
    for floor, ceiling in ((low, high), (OUTSIDE, low)):
        above = graph.node("Unsqueeze", graph.node("Sub", "hu", np.float32(floor)), [4])
        channels.append(graph.node("QuantizeLinear", above, np.float32((ceiling - floor) / 255), np.uint8(0)))
    profile = np.array([high - low, low - OUTSIDE]) / WINDOW_UNITS
    return Coded(graph.node("Concat", *channels, axis=4), profile, 1 / 255)


def _raised(graph: Graph, kernel: np.ndarray, given: Coded, skip: Coded, like: Coded) -> Coded:
    """``architecture.Up``, cut to the size of ``skip``."""
    children = Coded(like.name, np.tile(like.profile, 8), like.scale, like.zero)
    graph.convolved(given, kernel, np.zeros(len(kernel), np.float32), children, _plain)
    channels = len(like.profile)
    cells = graph.node("Reshape", children.name, [0, 0, 0, 0, 2, 2, 2 * channels])
    voxels = graph.node("Transpose", cells, perm=[0, 1, 4, 2, 5, 3, 6])
    doubled = graph.node("Mul", graph.node("Shape", given.name, end=4), [1, 2, 2, 2])
    whole = graph.node("Reshape", voxels, graph.node("Concat", doubled, [channels], axis=0))
    cut = graph.node("Slice", whole, [0] * 5, graph.node("Shape", skip.name))
    return Coded(cut, like.profile, like.scale, like.zero)


def _joined(graph: Graph, decoded: Coded, merged: Coded) -> Coded:
    """Side by side, in the coding of ``merged``, whose values above its zero ``decoded`` then fills."""
    shrunk = Coded(decoded.name, decoded.profile, merged.scale * max(255 - merged.zero, 1) / 255)
    name = graph.node("QLinearConcat", *_operand(merged)[1:], *_operand(shrunk), *_operand(merged), axis=4)
    profile = np.concatenate([decoded.profile * decoded.scale / shrunk.scale, merged.profile])
    return Coded(name, profile, merged.scale, merged.zero)
