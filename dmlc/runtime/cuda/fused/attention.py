"""A product, a softmax or the like along its rows, and a second product: the scores never leave the registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dmlc.runtime.cuda.fused.index import Index, address, coordinates
from dmlc.runtime.cuda.fused.products import COLUMNS, ROWS, Matrices, MatrixProduct, dot, sums
from dmlc.runtime.cuda.fused.reductions import Rowwise
from dmlc.runtime.cuda.fused.source import Kernel, both, power_of_two
from dmlc.runtime.cuda.fused.tasks import Group, Task
from dmlc.tensor import DType

# All of a head's keys, and then its values, lie in shared memory at once.
_MOST_KEYS, _MOST_BYTES = 512, 64 * 1024


@dataclass(eq=False)
class Attention(Task):
    scores: Group
    weights: Group
    first: Matrices
    second: Matrices

    def kernels(self, group: Group) -> Iterator[Kernel]:
        for rows, warps in (16, 4), (16, 1), (32, 2), (64, 4), (64, 8):
            if rows * power_of_two(self.first.shape.columns) <= 4096 * warps:
                yield self._kernel(group, rows, warps)

    def _kernel(self, group: Group, rows: int, warps: int) -> Kernel:
        source, first, second, dtype = group.source(), self.first, self.second, self.first.dtype
        grid = first.shape.batch, -(-first.shape.rows // rows)
        batch, tile = source.programs(*grid)
        row = source.lanes("m", tile, rows, first.shape.rows, ROWS)
        sizes = {"depth": first.shape.depth, "key": first.shape.columns, "feature": second.shape.columns}
        padded = {name: max(16, power_of_two(size)) for name, size in sizes.items()}

        def lanes(name: str, axis: str) -> Index:
            return source.lanes(name + ("_down" if axis == ROWS else ""), Index(), padded[name], sizes[name], axis)

        key, feature = lanes("key", COLUMNS), lanes("feature", COLUMNS)
        source.wait()
        queries = first.left(source, batch, row, lanes("depth", COLUMNS))
        keys = first.right(source, batch, lanes("depth", ROWS), key)
        values = second.right(source, batch, lanes("key", ROWS), feature)
        with source.loading_at(source.place_for_loads()):
            at, shape = first.coordinates(batch, row, key), [rows, padded["key"]]
            scores = sums(source, source.let(dot(queries, keys, None, dtype)))
            softmax = self.weights.leader
            assert isinstance(softmax, Rowwise)
            scores = self.scores.finish(source, scores, at, shape)[softmax.inputs[0].buffer]
            at = _softmax_coordinates(self.scores, softmax, at)
            weights = self.weights.finish(source, softmax.apply(key, [scores]), at, shape)[second.left_ref.buffer]
            shares = weights.stored_as(dtype)
            if key.guards:
                shares = source.let(f"tl.where({both(key.guards)}, {shares}, 0)")
            mixed = sums(source, source.let(dot(shares, values, None, dtype)))
            group.finish(source, mixed, second.coordinates(batch, row, feature), [rows, padded["feature"]])
        return source.kernel(f"attention {rows}x{warps}", grid[0] * grid[1], warps)


def as_attention(scores: Group, weights: Group, mixing: Group) -> Group | None:
    """One group for three, each of which is the only reader of the one before, if they fit the pattern."""
    softmax = weights.leader
    products = isinstance(scores.leader, MatrixProduct) and isinstance(mixing.leader, MatrixProduct)
    if not products or not isinstance(softmax, Rowwise) or len(softmax.inputs) != 1:
        return None
    first, second = Matrices(*scores.leader.inputs), Matrices(*mixing.leader.inputs)
    keys, features = first.shape.columns, max(first.shape.depth, second.shape.columns)
    passed = scores.stored | weights.stored
    refs = [ref for group in (scores, weights, mixing) for task in group.tasks for ref in task.inputs]
    if (
        {first.dtype, second.dtype} != {DType.FLOAT16}
        or not all(0 not in ref.strides[-2:] for ref in scores.leader.inputs + mixing.leader.inputs)
        or (scores.stored, weights.stored) != ({softmax.inputs[0].buffer}, {second.left_ref.buffer})
        or first.shape[:3] != (*second.shape[:2], second.shape.depth)
        or (softmax.length, softmax.output.sizes) != (keys, softmax.inputs[0].sizes)
        or keys > _MOST_KEYS
        or 2 * power_of_two(keys) * power_of_two(features) > _MOST_BYTES
        or not _chain_holds(scores, weights, first, second)
    ):
        return None
    inner = {task.output.buffer for group in (scores, weights, mixing) for task in group.tasks}
    outside = tuple(ref for ref in refs if ref.buffer not in inner)
    unstored = replace(scores, stored=set()), replace(weights, stored=set())
    attention = Attention(mixing.leader.name, outside, mixing.leader.output, *unstored, first, second)
    others = [mixing.leader.inputs[1], *(x for task in mixing.followers for x in task.inputs)]
    others += [x for task in weights.followers for x in task.inputs if x.buffer not in weights.stored]
    if passed & {*mixing.setting.loaded_for(attention), *(ref.buffer for ref in others)}:
        return None
    return replace(mixing, leader=attention)


def _chain_holds(scores: Group, weights: Group, first: Matrices, second: Matrices) -> bool:
    """Whether the softmax runs along the first product's rows, and those are the second product's rows."""
    softmax = weights.leader
    assert isinstance(softmax, Rowwise)
    batch, row, key = (Index.of(name, size) if size > 1 else Index() for name, size in zip("bmn", first.shape))
    at = _softmax_coordinates(scores, softmax, first.coordinates(batch, row, key))
    written = _address_of(weights, second.left_ref.buffer, at)
    along_keys = [at[axis] for axis in softmax.axes] == [key]
    return along_keys and written == address(second.left_ref, second.coordinates(batch, row, key))


def _softmax_coordinates(scores: Group, softmax: Rowwise, at: list[Index]) -> list[Index]:
    return coordinates(softmax.inputs[0], _address_of(scores, softmax.inputs[0].buffer, at))


def _address_of(group: Group, buffer: int, at: list[Index]) -> Index:
    return next(address(task.output, here) for task, here in group.places(at) if task.output.buffer == buffer)
