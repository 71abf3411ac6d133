"""Slicing and splitting."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Self

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, Size, ceil_div, equal, same_shape
from dmlc.dml.desc import OperatorDesc
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, expect, expect_per_axis, expect_positive, per_axis, resized
from dmlc.ops.views import filled
from dmlc.tensor import TensorType, normalize_axes, normalize_axis

# No axis is this long, so a bound beyond it means "to the end" at every size.
_FAR = 2**31 - 1


class _Window(Op):
    input_window_offsets: Shape
    input_window_sizes: Shape
    input_window_strides: Ints

    def _windows(self) -> list[tuple[Size, Size, int]]:
        return list(zip(self.input_window_offsets, self.input_window_sizes, self.input_window_strides))

    def _taken_from(self, shape: Shape) -> Shape:
        expect_per_axis(len(shape), **{name: vars(self)[name] for name in _Window.defaults})
        for (offset, size, stride), limit in zip(self._windows(), shape):
            expect(stride, "a slice's stride cannot be 0")
            inside = offset >= 0 and size >= 0 and offset + size <= limit
            expect(inside, f"a window of {size} at {offset} does not fit a size of {limit}")
        return tuple(ceil_div(size, abs(stride)) for _, size, stride in self._windows())

    def _ascending(self) -> tuple[slice, ...]:
        """The elements taken, in memory order: PyTorch has no negative steps."""
        return tuple(
            slice(offset + ((size - 1) % -stride if stride < 0 else 0), offset + size, abs(stride))
            for offset, size, stride in self._windows()
        )

    def _flipped(self, xp: Namespace, x: Array) -> Array:
        backward = tuple(axis for axis, stride in enumerate(self.input_window_strides) if stride < 0)
        return xp.flip(x, axis=backward) if backward else x


class Slice(_Window):
    """Steps through a window of the input. A negative stride starts at the window's end."""

    name = "slice_window"
    dml = ("SLICE", "SLICE1")

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self._taken_from(x.shape))

    def compute(self, xp: Namespace, x: Array) -> Array:
        return self._flipped(xp, x[self._ascending()])

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        if version == "SLICE1":
            return self.struct_attributes(version)
        old = {"Offsets": self.input_window_offsets, "Sizes": node.output.shape, "Strides": self.input_window_strides}
        return old if all(stride > 0 for stride in self.input_window_strides) else None

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        if desc.type == "SLICE1":
            return super().from_desc(desc)
        offsets, sizes, strides = (desc.attributes[name] for name in ("Offsets", "Sizes", "Strides"))
        extents = tuple((size - 1) * stride + 1 for size, stride in zip(sizes, strides))
        return cls(input_window_offsets=offsets, input_window_sizes=extents, input_window_strides=strides)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.apply(SliceGrad(**vars(self), output_shape=node.operands[0].shape), grads[0])]


class SliceGrad(_Window):
    """Zeros of `output_shape`, with the input where `slice_window` would have taken it from."""

    name = "slice_grad"
    dml = ("SLICE_GRAD",)
    output_shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        taken = self._taken_from(self.output_shape)
        expect(same_shape(x.shape, taken), f"the window holds {list(taken)}, not {list(x.shape)}")
        return TensorType(x.dtype, self.output_shape)

    def compute(self, xp: Namespace, x: Array) -> Array:
        y = xp.zeros(self.output_shape, dtype=x.dtype, device=x.device)
        y[self._ascending()] = self._flipped(xp, x)
        return y


class Split(Op):
    name = "split"
    dml = ("SPLIT",)
    axis: int
    sizes: Shape

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return tuple(TensorType(x.dtype, resized(x.shape, self.axis, size)) for size in self.sizes)

    def compute(self, xp: Namespace, x: Array) -> tuple[Array, ...]:
        before = (slice(None),) * self.axis
        return tuple(x[*before, end - size : end] for size, end in zip(self.sizes, accumulate(self.sizes)))

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return {"Axis": self.axis}

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        return super().from_desc(desc, sizes=tuple(y.sizes[desc.attributes["Axis"]] for y in desc.outputs if y))

    def decompose(self, b: Builder, node: Node) -> Sequence[Value]:
        return _pieces(b, node.operands[0], self.axis, self.sizes)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        parts = [grad or filled(b, 0, y.type) for grad, y in zip(grads, node.outputs)]
        return [b.op("join", *parts, axis=self.axis)]


@layer
def slice_(
    b: Builder,
    x: Value,
    *,
    starts: Shape = (0,),
    ends: Shape | None = None,
    axes: Ints | None = None,
    steps: Ints = (1,),
) -> Value:
    """Python's `x[start:end:step]` along each of `axes`, by default the first ones. Without `ends`, to the end."""
    axes = normalize_axes(range(max(len(starts), len(ends or ()), len(steps))) if axes is None else axes, x.rank)
    given = {"starts": starts, "ends": ends, "steps": steps}
    windows: list[tuple[Size, Size, int]] = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(axes, *(per_axis(name, values, len(axes)) for name, values in given.items())):
        windows[axis] = _window(x.shape[axis], start, (_FAR if step > 0 else -_FAR) if end is None else end, step)
    return _take(b, x, windows)


def _window(size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size, int]:
    expect(step, "a slice's step cannot be 0")

    def boundary(index: Size) -> Size:
        if isinstance(index, int) and abs(index) >= _FAR:
            return size if index > 0 else 0
        # Going backward, the window ends just after the element that the index names.
        position = index + (step < 0)
        return max(position + size, 0) if index < 0 else min(position, size)

    low, high = (boundary(start), boundary(end)) if step > 0 else (boundary(end), boundary(start))
    return low, max(high - low, 0), max(-_FAR, min(step, _FAR))


@layer
def split(
    b: Builder, x: Value, *, axis: int = 1, sizes: Shape | None = None, count: int | None = None
) -> Sequence[Value]:
    """Cuts along `axis` into parts of the given `sizes`, or into `count` equal parts."""
    axis = normalize_axis(axis, x.rank)
    total = x.shape[axis]
    expect((sizes is None) != (count is None), "give either sizes or count")
    if count is not None:
        expect_positive(count=count)
        expect(count <= total and equal(total % count, 0), f"a size of {total} does not divide into {count} parts")
        sizes = (total // count,) * count
    sizes = tuple(sizes or ())
    fits = sizes and all(size >= 0 for size in sizes) and equal(sum(sizes), total)
    expect(fits, f"cannot split a size of {total} into {list(sizes)}")
    if len(sizes) == 1 or 0 in sizes:
        return _pieces(b, x, axis, sizes)
    return b.apply_all(Split(axis=axis, sizes=sizes), x)


def narrow(b: Builder, x: Value, axis: int, start: Size, size: Size, step: int = 1) -> Value:
    """`size` elements along `axis`, from `start` on. A step of -1 reverses them."""
    return _take(b, x, [(start, size, step) if i == axis else (0, n, 1) for i, n in enumerate(x.shape)])


def _pieces(b: Builder, x: Value, axis: int, sizes: Shape) -> list[Value]:
    return [narrow(b, x, axis, end - size, size) for size, end in zip(sizes, accumulate(sizes))]


def _take(b: Builder, x: Value, windows: Sequence[tuple[Size, Size, int]]) -> Value:
    if all(window == (0, size, 1) for window, size in zip(windows, x.shape)):
        return x
    offsets, sizes, strides = zip(*windows)
    op = Slice(input_window_offsets=offsets, input_window_sizes=sizes, input_window_strides=strides)
    return filled(b, 0, op.infer(x.type)) if 0 in sizes else b.apply(op, x)
