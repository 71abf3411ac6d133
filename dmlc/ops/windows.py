"""The geometry of sliding windows, for convolution, pooling and folding."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from dmlc.builder import Builder
from dmlc.dims import Shape, Size, ceil_div
from dmlc.errors import Error
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, expect, expect_positive, per_axis
from dmlc.ops.views import squeeze, unsqueeze

# One number, one per axis, or all the starts and then all the ends.
Padding = Literal["same", "valid"] | Shape

# The fields with a value for each spatial axis, and the value that leaves an axis as it is.
_NEUTRAL = {"window_size": 1, "window_sizes": 1, "strides": 1, "dilations": 1}
_NEUTRAL |= {"start_padding": 0, "end_padding": 0, "output_padding": 0}


class Window(NamedTuple):
    """Each member has a value for each spatial axis."""

    size: Shape
    strides: Ints
    dilations: Ints
    start_padding: Shape
    end_padding: Shape

    @staticmethod
    def of_layer(x: Value, kernel: Ints, stride: Ints, dilation: Ints, padding: Padding | int) -> Window:
        """From a layer's fields. "same" gives ceil(size / stride) outputs, and pads more at the end."""
        expect(3 <= x.rank <= 5, f"[batch, channels] and 1 to 3 more axes are needed, not {list(x.shape)}")
        count = x.rank - 2
        given = {"kernel": kernel, "stride": stride, "dilation": dilation}
        expect_positive(**given)
        size, strides, dilations = (per_axis(name, values, count) for name, values in given.items())
        amounts = (0,) if isinstance(padding, str) else padding
        if padding == "same":
            totals = list(map(_same_padding, x.shape[2:], map(span, size, dilations), strides))
            amounts = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
        if not isinstance(amounts, Sequence) or len(amounts) != 2 * count:
            amounts = per_axis("padding", amounts, count) * 2
        return Window(size, strides, dilations, tuple(amounts[:count]), tuple(amounts[count:]))

    @property
    def placement(self) -> dict[str, Any]:
        """All but the size, as operators' fields."""
        return dict(zip(self._fields[1:], self[1:]))

    @property
    def spans(self) -> Shape:
        return tuple(map(span, self.size, self.dilations))

    @property
    def is_padded(self) -> bool:
        return any(amount != 0 for amount in self.start_padding + self.end_padding)

    def validate(self) -> None:
        expect_positive(kernel=self.size, stride=self.strides, dilation=self.dilations)
        expect(all(amount >= 0 for amount in self.start_padding + self.end_padding), "padding cannot be negative")

    def padded(self, sizes: Shape) -> Shape:
        return tuple(map(sum, zip(sizes, self.start_padding, self.end_padding)))

    def positions(self, sizes: Shape) -> Shape:
        """How many times the window fits along each axis."""
        self.validate()
        expect(len(sizes) == len(self.size), f"a window with {len(self.size)} axes cannot slide over {list(sizes)}")
        for padded, reach in zip(self.padded(sizes), self.spans):
            if padded < reach:
                raise Error(f"a window that spans {reach} does not fit a padded size of {padded}")
        return tuple(
            (n - reach) // stride + 1 for n, reach, stride in zip(self.padded(sizes), self.spans, self.strides)
        )

    def covered(self, positions: Shape) -> Shape:
        """The least sizes at which the window has that many positions."""
        axes = zip(positions, self.strides, self.spans, self.start_padding, self.end_padding)
        return tuple((n - 1) * stride + reach - start - end for n, stride, reach, start, end in axes)

    def left_over(self, sizes: Shape) -> Shape:
        """How much of each padded axis lies beyond the last position."""
        return tuple(size - used for size, used in zip(sizes, self.covered(self.positions(sizes))))

    def pad(self, xp: Namespace, x: Array, fill: float = 0) -> Array:
        if not self.is_padded:
            return x
        leading, sizes = x.shape[: -len(self.size)], x.shape[-len(self.size) :]
        padded = xp.full((*leading, *self.padded(sizes)), fill, dtype=x.dtype, device=x.device)
        padded[..., *self._inside(sizes)] = x
        return padded

    def gather(self, xp: Namespace, x: Array, fill: float = 0) -> Iterator[Array]:
        """For each place in the window, in row-major order, the elements that pass under it."""
        padded = self.pad(xp, x, fill)
        return (padded[..., *under] for under in self._taps(self.positions(x.shape[-len(self.size) :])))

    def reduce(self, xp: Namespace, x: Array, function: Literal["sum", "max"], fill: float = 0) -> Array:
        """The sum or the maximum under each position, one axis at a time, in as few steps as that axis allows."""
        positions, x = self.positions(x.shape[-len(self.size) :]), self.pad(xp, x, fill)
        for axis, (size, stride, dilation, count) in enumerate(zip(self.size, self.strides, self.dilations, positions)):
            after = (slice(None),) * (len(self.size) - 1 - axis)
            if count < size:
                windows = [x[..., part, *after] for part in _progressions(count, stride, size, dilation)]
                x = xp.stack([getattr(xp, function)(w, axis=-1 - len(after)) for w in windows], axis=-1 - len(after))
            else:
                taps = (x[..., part, *after] for part in _progressions(size, dilation, count, stride))
                x = functools.reduce(xp.add if function == "sum" else xp.maximum, taps)
        return x

    def scatter(self, xp: Namespace, parts: Iterable[Array], sizes: Shape) -> Array:
        """The transpose of `gather`: adds each part to the elements that it would have come from."""
        first, rest = next(parts := iter(parts)), parts
        leading, positions = first.shape[: -len(sizes)], first.shape[-len(sizes) :]
        total = xp.zeros((*leading, *self.padded(sizes)), dtype=first.dtype, device=first.device)
        for under, part in zip(self._taps(positions), itertools.chain([first], rest)):
            total[..., *under] += part
        return total[..., *self._inside(sizes)]

    def _inside(self, sizes: Shape) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.start_padding, sizes))

    def _taps(self, positions: Shape) -> Iterator[tuple[slice, ...]]:
        return itertools.product(*map(_progressions, self.size, self.dilations, positions, self.strides))


def _progressions(count: Size, spacing: int, length: Size, step: int) -> list[slice]:
    """`count` slices that start `spacing` apart, each of `length` elements that lie `step` apart."""
    return [slice(i * spacing, i * spacing + span(length, step), step) for i in range(count)]


def span(size: Any, dilation: int) -> Any:
    return (size - 1) * dilation + 1


def _same_padding(size: Size, reach: Size, stride: int) -> Size:
    total = (ceil_div(size, stride) - 1) * stride + reach - size
    return total if reach >= stride else max(total, 0)


class Windowed(Op):
    """An operator that slides a window over the axes after the batch and the channels."""

    strides: Ints = (1,)
    dilations: Ints = (1,)
    start_padding: Shape = (0,)
    end_padding: Shape = (0,)

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        return b.apply_all(cls(**fields).on_axes(len(fields.get("output_shape", inputs[0].shape)) - 2), *inputs)

    def on_axes(self, count: int) -> Windowed:
        """With each single value repeated for `count` spatial axes."""
        expect(count > 0, "a batch axis, a channel axis and at least one more are needed")
        return self.replace(**{name: per_axis(name, x, count) for name, x in vars(self).items() if name in _NEUTRAL})

    def window_of(self, size: Shape) -> Window:
        return Window(tuple(size), self.strides, self.dilations, self.start_padding, self.end_padding)

    def decompose(self, b: Builder, node: Node) -> Value | Sequence[Value | None] | None:
        """A 1-D window is a 2-D one that is one row high."""
        if node.output.rank != 3:
            return None
        fields = {name: (_NEUTRAL[name], *values) for name, values in vars(self).items() if name in _NEUTRAL}
        if shape := vars(self).get("output_shape"):
            fields["output_shape"] = (*shape[:2], 1, shape[2])
        inputs = [x and unsqueeze(b, x, axes=(2,)) for x in node.inputs]
        return [squeeze(b, y, axes=(2,)) for y in b.apply_all(self.replace(**fields), *inputs)]
