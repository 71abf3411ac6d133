"""Reshape, transpose and broadcast. They are no DirectML operators: lowering turns them into strides."""

from collections.abc import Sequence
from typing import Any

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, Size, equal, hint, hints, product
from dmlc.errors import Error
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Data, Ints, Parameter, expect, scalar
from dmlc.tensor import DType, TensorType, normalize_axes, normalize_axis, packed_strides, same_addresses


class View(Op):
    """Reads its input's bytes in another way."""

    def restride(self, x: TensorType, strides: Shape) -> Shape | None:
        """The output's strides given the input's, or None if the input must be packed first."""
        raise NotImplementedError


def even_runs(shape: Shape, strides: Shape) -> list[tuple[Size, Size]]:
    """The size and stride of each run of axes that steps evenly through memory."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size != 1:
            runs.append((size, stride))
    return runs


class Reshape(View):
    name = "reshape"
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if not equal(product(x.shape), product(self.shape)) or any(size < 0 for size in self.shape):
            raise Error(f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return xp.reshape(x, self.shape)

    def restride(self, x: TensorType, strides: Shape) -> Shape | None:
        if same_addresses(x.shape, strides, packed_strides(x.shape)):
            return packed_strides(self.shape)
        # Each new axis must lie within one run.
        runs = even_runs(x.shape, strides)
        new_strides: list[Size] = []
        covered: Size = 1
        for size in reversed(self.shape):
            if size != 1 and runs and covered == runs[-1][0]:
                runs.pop()
                covered = 1
            if not runs:
                return None
            new_strides.append(runs[-1][1] * covered)
            covered *= size
        return tuple(reversed(new_strides)) if [run[0] for run in runs] == [covered] else None

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [reshape(b, grads[0], shape=node.operands[0].shape)]


class Transpose(View):
    name = "transpose"
    axes: Ints

    def infer(self, x: TensorType) -> TensorType:
        expect(len(self.axes) == x.rank, f"axes {list(self.axes)} must name all {x.rank} axes")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.axes))

    def compute(self, xp: Namespace, x: Array) -> Array:
        return xp.permute_dims(x, self.axes)

    def restride(self, x: TensorType, strides: Shape) -> Shape | None:
        return tuple(strides[axis] for axis in self.axes)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [transpose(b, grads[0], axes=tuple(map(self.axes.index, range(len(self.axes)))))]


class Broadcast(View):
    """Its input has the output's rank."""

    name = "broadcast"
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = all(old == 1 or equal(old, new) or equal(old, 1) for old, new in zip(x.shape, self.shape))
        if x.rank != len(self.shape) or not fits or any(size < 0 for size in self.shape):
            raise Error(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return xp.broadcast_to(x, self.shape)

    def stretched_axes(self, x: TensorType) -> Ints:
        pairs = enumerate(zip(x.shape, self.shape))
        return tuple(axis for axis, (old, new) in pairs if old != new and (old == 1 or hint(old) != hint(new)))

    def restride(self, x: TensorType, strides: Shape) -> Shape | None:
        stretched = self.stretched_axes(x)
        return tuple(0 if axis in stretched else stride for axis, stride in enumerate(strides))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        x = node.operands[0]
        total = b.op("reduce", grads[0], function="sum", axes=self.stretched_axes(x.type))
        return [reshape(b, total, shape=x.shape)]


@layer
def reshape(b: Builder, x: Value, *, shape: Shape) -> Value:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    shape = tuple(shape)
    if -1 in shape:
        known = product(size for size in shape if size != -1)
        expect(shape.count(-1) == 1 and known, f"cannot work out the -1 in {list(shape)}")
        shape = tuple(product(x.shape) // known if size == -1 else size for size in shape)
    if shape != x.shape and x.producer and isinstance(x.producer.op, Reshape):
        x = x.producer.operands[0]
    return x if shape == x.shape else b.apply(Reshape(shape=shape), x)


@layer
def transpose(b: Builder, x: Value, *, axes: Ints | None = None) -> Value:
    """Reorders the axes: output axis i is input axis `axes[i]`. By default, reverses them."""
    axes = normalize_axes(range(x.rank)[::-1] if axes is None else axes, x.rank)
    if len(axes) == x.rank and x.producer and isinstance(inner := x.producer.op, Transpose):
        x, axes = x.producer.operands[0], tuple(inner.axes[axis] for axis in axes)
    return x if axes == tuple(range(x.rank)) else b.apply(Transpose(axes=axes), x)


@layer
def broadcast(b: Builder, x: Value, *, shape: Shape) -> Value:
    """Repeats along axes of size 1, and along new leading axes, to fill `shape`."""
    x = with_rank(b, x, len(shape))
    return x if tuple(shape) == x.shape else b.apply(Broadcast(shape=shape), x)


@layer
def flatten(b: Builder, x: Value, *, start: int = 1, end: int = -1) -> Value:
    """Merges the axes from `start` to `end` into one."""
    start, end = normalize_axis(start, x.rank), normalize_axis(end, x.rank) + 1
    expect(start < end, "start must not come after end")
    return reshape(b, x, shape=(*x.shape[:start], product(x.shape[start:end]), *x.shape[end:]))


@layer
def squeeze(b: Builder, x: Value, *, axes: Ints | None = None) -> Value:
    """Drops the given axes of size 1; by default, all of them."""
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = ones if axes is None else normalize_axes(axes, x.rank)
    return reshape(b, x, shape=tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@layer
def unsqueeze(b: Builder, x: Value, *, axes: Ints) -> Value:
    """Inserts axes of size 1, at these positions of the output."""
    rank = x.rank + len(axes)
    added, sizes = normalize_axes(axes, rank), iter(x.shape)
    return reshape(b, x, shape=tuple(1 if axis in added else next(sizes) for axis in range(rank)))


@layer
def constant(b: Builder, *, value: Data, dtype: DType = DType.FLOAT32) -> Value:
    """Numbers written in the spec."""
    return b.constant(value, dtype, b.scope)


@layer
def weight(b: Builder, *, shape: Shape, name: Parameter = True, dtype: DType = DType.FLOAT32) -> Value:
    """A tensor from the weights file. Its name defaults to the node's."""
    return b.parameter(b.scope if name is True else name, "weight", dtype, shape, Initial(spread=0.05))


def filled(b: Builder, number: Any, tensor: TensorType) -> Value:
    """One stored number, broadcast."""
    return broadcast(b, b.constant(scalar(number, tensor.dtype), tensor.dtype), shape=tensor.shape)


def with_rank(b: Builder, x: Value, rank: int) -> Value:
    """Adds leading axes of size 1."""
    return reshape(b, x, shape=(1,) * (rank - x.rank) + x.shape)


def per_channel(b: Builder, values: Value, rank: int) -> Value:
    """A vector laid along axis 1 of a tensor of that rank."""
    return reshape(b, values, shape=(1, -1) + (1,) * (rank - 2))


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape to which all of them broadcast, by NumPy's rules."""
    rank = max(map(len, shapes))
    common = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        stretching = [size for size in sizes if size != 1]
        if len(set(hints(stretching)) - {1}) > 1:
            # The guard that this records lets a frontend solve for a free dimension that fits.
            equal(*sorted(stretching, key=hint)[-2:])
            raise Error(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        common.append(max(stretching, key=lambda size: hint(size) != 1, default=1))
    return tuple(common)


def beneath_views(value: Value) -> Value:
    while value.producer and isinstance(value.producer.op, View):
        value = value.producer.operands[0]
    return value
