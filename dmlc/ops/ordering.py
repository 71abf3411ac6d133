"""Operators for which the order along an axis matters: ranking, running totals and reversal."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Size
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import AlongAxis, Ints, expect, expect_integers, resized
from dmlc.ops.indexing import counting
from dmlc.ops.pointwise import is_float
from dmlc.ops.views import broadcast, filled, reshape, squeeze
from dmlc.tensor import DType, TensorType, normalize_axes, normalize_axis

Direction = Literal["increasing", "decreasing"]


class _Extreme(Op):
    axes: Ints
    axis_direction: Direction = "increasing"
    output_dtype: DType = DType.INT64

    def infer(self, x: TensorType) -> TensorType:
        expect(all(x.shape[axis] != 0 for axis in self.axes), f"an empty axis has no {self.name}")
        return TensorType(self.output_dtype, tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))

    def compute(self, xp: Namespace, x: Array) -> Array:
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        shape = (*(x.shape[axis] for axis in kept), prod(x.shape[axis] for axis in self.axes))
        rows = xp.reshape(xp.permute_dims(x, (*kept, *sorted(self.axes))), shape)
        find = getattr(xp, self.name)
        if self.axis_direction == "increasing":
            found = find(rows, axis=-1)
        else:
            found = rows.shape[-1] - 1 - find(xp.flip(rows, axis=-1), axis=-1)
        return xp.reshape(found, tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))


class ArgMax(_Extreme):
    name = "argmax"
    dml = ("ARGMAX",)


class ArgMin(_Extreme):
    name = "argmin"
    dml = ("ARGMIN",)


def _offer(op: type[_Extreme], extreme: str) -> None:
    def find(
        b: Builder,
        x: Value,
        *,
        axes: Ints | None = None,
        keep_dims: bool = True,
        axis_direction: Direction = "increasing",
        output_dtype: DType = DType.INT64,
    ) -> Value:
        x = x if x.rank else reshape(b, x, shape=(1,))
        axes = tuple(sorted(normalize_axes(range(x.rank) if axes is None else axes, x.rank)))
        expect(axes, "axes cannot be empty")
        y = b.apply(op(axes=axes, axis_direction=axis_direction, output_dtype=output_dtype), x)
        return y if keep_dims else squeeze(b, y, axes=axes)

    find.__name__ = op.name
    find.__doc__ = f"The index of the {extreme} element within `axes`, flattened. `decreasing` takes the last of a tie."
    layer(find)


_offer(ArgMax, "largest")
_offer(ArgMin, "smallest")


class TopK(AlongAxis):
    """The `k` largest elements along `axis` (smallest if `increasing`) in order, and their uint32 indices."""

    name = "top_k"
    dml = ("TOP_K", "TOP_K1")
    k: Size
    axis_direction: Direction = "decreasing"

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        expect(0 <= self.k <= x.shape[self.axis], f"cannot take {self.k} of {x.shape[self.axis]} elements")
        shape = resized(x.shape, self.axis, self.k)
        return TensorType(x.dtype, shape), TensorType(DType.UINT32, shape)

    def compute(self, xp: Namespace, x: Array) -> tuple[Array, Array]:
        # ~x reverses the order of integers, where -x would overflow.
        keys = x if self.axis_direction == "increasing" else -x if is_float(xp, x) else ~x
        indices = xp.moveaxis(_least(xp, xp.moveaxis(keys, self.axis, -1), int(self.k)), -1, self.axis)
        return xp.take_along_axis(x, indices, axis=self.axis), indices

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        zeros = filled(b, 0, node.operands[0].type)
        return [grads[0] and b.op("scatter", zeros, node.outputs[1], grads[0], axis=self.axis)]


def _least(xp: Namespace, keys: Array, k: int) -> Array:
    """The first k of a stable argsort over the last axis."""
    if isinstance(keys, np.ndarray) and k:
        # Selecting is linear, and serves unless a tie or a NaN straddles the cut.
        chosen = keys <= np.partition(keys, k - 1)[..., k - 1 : k]
        if (np.count_nonzero(chosen, axis=-1) == k).all():
            indices = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
            return np.take_along_axis(indices, np.take_along_axis(keys, indices, -1).argsort(stable=True), -1)
    return xp.argsort(keys, axis=-1, stable=True)[..., :k]


class _Cumulative(AlongAxis):
    axis_direction: Direction = "increasing"

    def infer(self, x: TensorType) -> TensorType:
        return x

    def _scan(self, xp: Namespace, function: Any, x: Array, exclusive: bool) -> Array:
        backward = self.axis_direction == "decreasing"
        y = function(xp.flip(x, axis=self.axis) if backward else x, axis=self.axis, include_initial=exclusive)
        y = y[*(slice(None),) * self.axis, : x.shape[self.axis]]
        return xp.flip(y, axis=self.axis) if backward else y


class CumulativeSummation(_Cumulative):
    """Running totals along `axis`. An exclusive one leaves out the element itself."""

    name = "cumulative_summation"
    dml = ("CUMULATIVE_SUMMATION",)
    has_exclusive_sum: bool = False

    def compute(self, xp: Namespace, x: Array) -> Array:
        return self._scan(xp, xp.cumulative_sum, x, self.has_exclusive_sum)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        opposite = "decreasing" if self.axis_direction == "increasing" else "increasing"
        return [b.apply(self.replace(axis_direction=opposite), grads[0])]


class CumulativeProduct(_Cumulative):
    """Running products along `axis`. An exclusive one leaves out the element itself."""

    name = "cumulative_product"
    dml = ("CUMULATIVE_PRODUCT",)
    has_exclusive_product: bool = False

    def compute(self, xp: Namespace, x: Array) -> Array:
        return self._scan(xp, xp.cumulative_prod, x, self.has_exclusive_product)


class ReverseSubsequences(AlongAxis):
    """Reverses the first elements along `axis`. The lengths broadcast to the input's shape, with 1 on that axis."""

    name = "reverse_subsequences"
    dml = ("REVERSE_SUBSEQUENCES",)

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        x, lengths = inputs
        axis = normalize_axis(fields.get("axis", -1), x.rank)
        expect_integers("lengths", lengths.type)
        lengths = broadcast(b, b.op("cast", lengths, dtype=DType.UINT32), shape=resized(x.shape, axis, 1))
        return b.apply(cls(axis=axis), x, lengths)

    def infer(self, x: TensorType, lengths: TensorType) -> TensorType:
        return x

    def compute(self, xp: Namespace, x: Array, lengths: Array) -> Array:
        size = x.shape[self.axis]
        places, lengths = counting(xp, x, self.axis, size), xp.clip(xp.astype(lengths, xp.int64), 0, size)
        return xp.take_along_axis(x, xp.where(places < lengths, lengths - 1 - places, places), axis=self.axis)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.apply(self, grads[0], node.operands[1]), None]
