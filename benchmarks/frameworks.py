"""A model as a function of PyTorch or JAX arrays, made of each framework's own layers.

The peers get the model as a careful user would write it for inference: batch norm folded into the filters,
layer norm, GELU and attention as single calls, and pictures channels-last.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.compiler import Compilation
from dmlc.graph import Graph, Node, Value
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.views import beneath_views


def graph_for_peers(compiled: Compilation) -> Graph:
    return next(stage.graph for stage in compiled.stages[0] if stage.name == "fold_affine")


class Network:
    """Calls the method named after each operator, or else the operator's own definition in the array API."""

    xp: Any

    def __init__(self, graph: Graph, floats: type) -> None:
        self.graph, self.floats = graph, floats
        self.constants = {value: self.array(self._rounded(value.data)) for value in graph.constants}

    def _rounded(self, data: Any) -> np.ndarray:
        limit = np.finfo(self.floats).max
        return np.asarray(np.clip(data, -limit, limit), self.floats) if data.dtype.kind == "f" else data

    def array(self, values: np.ndarray) -> Any:
        raise NotImplementedError

    def inputs(self, arrays: dict[str, np.ndarray]) -> list[Any]:
        return [self.array(self._rounded(arrays[port.name])) for port in self.graph.inputs]

    def __call__(self, *inputs: Any) -> Any:
        values = self.constants | dict(zip(self.graph.inputs.values(), inputs))
        for node in self.graph.nodes:
            if attention := _attention(node):
                scale, *parts = attention
                values[node.output] = self.attention(scale, *(values[part] for part in parts))
            else:
                values[node.output] = self.apply(node, [value and values[value] for value in node.inputs])
        return values[next(iter(self.graph.outputs.values()))]

    def apply(self, node: Node, inputs: list[Any]) -> Any:
        op = node.op
        if op.name == "gemm" and node.inputs[2]:
            is_bias = node.output.rank == 2 and prod(beneath_views(node.inputs[2]).shape) == node.output.shape[1]
            inputs[2] = inputs[2][0] if is_bias else inputs[2]
        if hasattr(self, op.name):
            return getattr(self, op.name)(op, *inputs)
        return op.run(self.xp, inputs)[0]

    def attention(self, scale: float, queries: Any, keys: Any, values: Any, mask: Any) -> Any:
        raise NotImplementedError

    def cast(self, op: Any, x: Any) -> Any:
        return self.xp.astype(x, getattr(self.xp, np.dtype(self.floats).name))


def _attention(node: Node) -> tuple[float, Value, Value, Value, Value] | None:
    """The scale, queries, transposed keys, values and mask, if `node` ends softmax(q k + mask) v."""
    chain = [node]
    for name in ("gemm", "softmax", "add", "gemm"):
        if not chain[-1] or chain[-1].op.name != name:
            return None
        chain.append(chain[-1].operands[0].producer)
    masked, scores = chain[2:4]
    return scores.op.alpha, *scores.operands, node.operands[1], masked.operands[1]


class TorchNetwork(Network):
    def __init__(self, graph: Graph, floats: type, device: str) -> None:
        import array_api_compat.torch
        import torch

        self.torch, self.nn, self.xp, self.device = torch, torch.nn.functional, array_api_compat.torch, device
        super().__init__(graph, floats)

    def array(self, values: np.ndarray) -> Any:
        tensor = self.torch.tensor(values, device=self.device)
        return tensor.to(memory_format=self.torch.channels_last) if tensor.ndim == 4 else tensor

    def convolution(self, op: Any, x: Any, weights: Any, bias: Any) -> Any:
        assert op.start_padding == op.end_padding
        geometry = op.strides, op.start_padding, op.dilations, op.direction == "backward", op.output_padding
        return self.torch.convolution(x, weights, None if bias is None else bias.flatten(), *geometry, op.group_count)

    def gemm(self, op: Any, a: Any, b: Any, c: Any) -> Any:
        if c is None or a.ndim > 2:
            return op.compute(self.xp, a, b, c)
        return self.torch.addmm(c, a, b.T if op.trans_b == "transpose" else b, alpha=op.alpha, beta=op.beta)

    def attention(self, scale: float, queries: Any, keys: Any, values: Any, mask: Any) -> Any:
        return self.nn.scaled_dot_product_attention(queries, keys.mT, values, mask, scale=scale)

    def mean_variance_normalization(self, op: Any, x: Any, scale: Any, bias: Any) -> Any:
        if x.ndim == 4:
            # Not instance_norm, which gives up channels-last.
            variance, mean = self.torch.var_mean(x.float(), op.axes, correction=0, keepdim=True)
            return ((x - mean) * self.torch.rsqrt(variance + op.epsilon) * scale + bias).to(x.dtype)
        return self.nn.layer_norm(x, x.shape[-1:], scale.flatten(), bias.flatten(), op.epsilon)

    def max_pooling(self, op: Any, x: Any) -> Any:
        overhangs = op.end_padding != op.start_padding
        return self.nn.max_pool2d(x, op.window_size, op.strides, op.start_padding, ceil_mode=overhangs)

    def resample(self, op: Any, x: Any) -> Any:
        return self.nn.interpolate(x, scale_factor=op.scales[2:])

    def padding(self, op: Any, x: Any) -> Any:
        (*_, top, left), (*_, bottom, right) = op.start_padding, op.end_padding
        return self.nn.pad(x, (left, right, top, bottom), "reflect")

    def gather(self, op: Any, table: Any, indices: Any) -> Any:
        return self.nn.embedding(indices.flatten(), table)

    def softmax(self, op: Any, x: Any) -> Any:
        return x.flatten(op.axes[0]).softmax(-1).reshape(x.shape)

    def relu(self, op: Any, x: Any) -> Any:
        return x.relu()

    def gelu(self, op: Any, x: Any) -> Any:
        return self.nn.gelu(x)


class JaxNetwork(Network):
    """In a convolutional network, every array of rank 4 is [batch, height, width, channels]."""

    def __init__(self, graph: Graph, floats: type) -> None:
        import jax

        self.jax, self.xp = jax, jax.numpy
        self.channels_last = any(node.op.name == "convolution" for node in graph.nodes)
        super().__init__(graph, floats)

    def _stored(self, x: Any) -> Any:
        return x.transpose(0, 2, 3, 1) if self.channels_last and x.ndim == 4 else x

    def logical(self, x: Any) -> Any:
        return x.transpose(0, 3, 1, 2) if x is not None and self.channels_last and x.ndim == 4 else x

    def _axes(self, x: Any, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple((0, 3, 1, 2)[axis] if self.channels_last and x.ndim == 4 else axis for axis in axes)

    def array(self, values: np.ndarray) -> Any:
        return self.xp.asarray(self._stored(values))

    def apply(self, node: Node, inputs: list[Any]) -> Any:
        if hasattr(self, node.op.name) or isinstance(node.op, Pointwise):
            return super().apply(node, inputs)
        return self._stored(super().apply(node, list(map(self.logical, inputs))))

    def convolution(self, op: Any, x: Any, weights: Any, bias: Any) -> Any:
        padding, convolve = list(zip(op.start_padding, op.end_padding)), self.jax.lax.conv_general_dilated
        if op.direction == "forward":
            y = convolve(x, weights, op.strides, padding, None, op.dilations, ("NHWC", "OHWI", "NHWC"), op.group_count)
        else:
            sides = zip(weights.shape[1:3], padding, op.output_padding)
            padding = [(k - 1 - start, k - 1 - end + extra) for k, (start, end), extra in sides]
            y = convolve(x, weights[:, ::-1, ::-1], (1, 1), padding, op.strides, None, ("NHWC", "IHWO", "NHWC"))
        return y if bias is None else y + bias

    def attention(self, scale: float, queries: Any, keys: Any, values: Any, mask: Any) -> Any:
        parts = (x.swapaxes(1, 2) for x in (queries, keys.mT, values))
        implementation = "cudnn" if self.jax.default_backend() == "gpu" else None
        mixed = self.jax.nn.dot_product_attention(*parts, mask, scale=scale, implementation=implementation)
        return mixed.swapaxes(1, 2)

    def mean_variance_normalization(self, op: Any, x: Any, scale: Any, bias: Any) -> Any:
        normal = self.jax.nn.standardize(x.astype("float32"), self._axes(x, op.axes), epsilon=op.epsilon)
        return (normal * scale + bias).astype(x.dtype)

    def max_pooling(self, op: Any, x: Any) -> Any:
        padding = [(0, 0), *zip(op.start_padding, op.end_padding), (0, 0)]
        lax = self.jax.lax
        return lax.reduce_window(x, -np.inf, lax.max, (1, *op.window_size, 1), (1, *op.strides, 1), padding)

    def resample(self, op: Any, x: Any) -> Any:
        return x.repeat(int(op.scales[2]), 1).repeat(int(op.scales[3]), 2)

    def padding(self, op: Any, x: Any) -> Any:
        return self.xp.pad(x, [(0, 0), *list(zip(op.start_padding, op.end_padding))[2:], (0, 0)], "reflect")

    def slice_window(self, op: Any, x: Any) -> Any:
        n, c, h, w = (slice(start, start + size) for start, size in zip(op.input_window_offsets, op.input_window_sizes))
        return x[n, h, w, c]

    def join(self, op: Any, *parts: Any) -> Any:
        return self.xp.concat(parts, axis=self._axes(parts[0], [op.axis])[0])

    def gather(self, op: Any, table: Any, indices: Any) -> Any:
        return table[indices.ravel()]

    def softmax(self, op: Any, x: Any) -> Any:
        return self.jax.nn.softmax(x, self._axes(x, op.axes))

    def relu(self, op: Any, x: Any) -> Any:
        return self.jax.nn.relu(x)

    def gelu(self, op: Any, x: Any) -> Any:
        return self.jax.nn.gelu(x, approximate=False)
