"""Small nodes that between them reach every DirectML operator."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class NodeCase(NamedTuple):
    op: str
    inputs: tuple[np.ndarray | None, ...]
    fields: dict[str, Any]
    output_count: int
    # The operator under test, where `op` is a convenience that expands into it.
    reaches: str


def _node(op: str, *inputs: np.ndarray | None, out: int = 1, reaches: str = "", **fields: Any) -> NodeCase:
    return NodeCase(op, inputs, fields, out, reaches or op)


def _each(ops: str, *inputs: np.ndarray | None, **fields: Any) -> list[NodeCase]:
    return [_node(op, *inputs, **fields) for op in ops.split()]


def _floats(*shape: int, seed: int = 0) -> np.ndarray:
    """From -2 to 2, all different even in float16 and none whole, so that no result hangs on a tie."""
    count = int(np.prod(shape))
    order = np.random.default_rng(seed).permutation(count)
    return ((order + 0.37 + 0.11 * seed) / count * 4 - 2).reshape(shape).astype(np.float32)


def _bytes(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def _u32(values: Any) -> np.ndarray:
    return np.array(values, np.uint32)


def _f32(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


X, Y = _floats(2, 4, 4, 6), _floats(2, 4, 4, 6, seed=1)
POSITIVE, UNIT = np.abs(X) + 1.1, X * 0.45
CHANNELS = [_floats(1, 4, 1, 1, seed=seed) for seed in range(3)]
VARIANCE = np.abs(CHANNELS[0]) + 0.5
WINDOW: dict[str, Any] = {"window_size": 3, "strides": [2, 1], "start_padding": 1, "end_padding": 1}
POOLED = _floats(2, 4, 2, 6, seed=2)


def _elementwise() -> Iterator[NodeCase]:
    yield from _each("identity abs neg sign ceil floor round exp sin cos atan sinh cosh tanh asinh erf", X)
    yield from _each("log sqrt reciprocal acosh", POSITIVE)
    yield from _each("asin acos atanh tan", UNIT)
    yield from _each("identity exp", X, scale_bias=[0.5, -1])
    yield from _each("add sub mul max min mean difference_square atan_yx prelu relu_grad", X, Y)
    yield from _each("div modulus_floor modulus_truncate", X * 3, np.round(POSITIVE))
    yield from _each("equal greater less greater_equal less_equal", np.round(X), np.round(Y))
    yield from _each("add sub mul", (X * 90).astype(np.int32), (Y * 90).astype(np.int32))
    yield _node("add", X, CHANNELS[0], fused_activation="relu")
    yield _node("pow", POSITIVE, Y)
    yield _node("constant_pow", POSITIVE, exponent=1.5)
    yield _node("threshold", X, min=0.25)
    yield _node("clip", X, min=-0.5, max=1)
    yield _node("clip_grad", X, Y, min=-0.5, max=1)
    yield _node("where", X > 0, X, Y)
    yield from _each("and or xor", X > 0, Y > 0)
    yield _node("not", X > 0)
    yield from _each("is_nan is_infinity", _f32([[[[np.nan, np.inf, -np.inf, 1]]]]))
    bits = _bytes(1, 1, 4, 6).astype(np.uint32)
    yield from _each("bit_and bit_or bit_xor bit_shift_left bit_shift_right", bits * 999, bits % 9)
    yield from _each("bit_not bit_count", bits * 999)
    yield from (_node("cast", np.round(X * 9), dtype=dtype) for dtype in ("int32", "int64", "int8"))


def _activations() -> Iterator[NodeCase]:
    yield from _each("activation_identity relu leaky_relu thresholded_relu shrink elu selu celu sigmoid", X)
    yield from _each("hard_sigmoid softsign softplus gelu swish hard_swish", X * 2)
    yield from _each("affine scaled_tanh parametric_softplus", X, alpha=1.5, beta=0.5)
    yield from _each("softmax log_softmax hardmax", _floats(1, 1, 5, 7))
    yield from _each("softmax log_softmax hardmax", X, axis=1)


def _movement() -> Iterator[NodeCase]:
    for strides in ([1, 1, 2, 1], [1, -1, 1, -2]):
        window = {"offsets": [0, 1, 0, 1], "sizes": [2, 3, 4, 5], "strides": strides}
        fields: dict[str, Any] = {f"input_window_{name}": value for name, value in window.items()}
        yield _node("slice_window", X, **fields)
    yield _node("slice_grad", _floats(2, 3, 4, 3), output_shape=X.shape, **fields)
    yield _node("split", X, axis=3, sizes=[2, 4], out=2)
    yield _node("join", X, Y[:, :1], axis=1)
    yield _node("tile", X, repeats=[1, 2, 1, 3])
    for mode in ("constant", "edge", "reflection", "symmetric", "wrap"):
        yield _node("pad", X, start=[1, 2], end=[2, 0], mode=mode, value=7 * (mode == "constant"), reaches="padding")
    for order in ("depth_column_row", "column_row_depth"):
        yield from _each("depth_to_space space_to_depth", _floats(1, 8, 4, 6), block_size=2, order=order)
    places, tuples = np.argsort(Y, axis=1)[:, :2].astype(np.uint32), _u32([[1, 2], [0, 3]])
    yield _node("gather", X, _u32([3, 0, 3]), axis=2)
    yield _node("gather_elements", X, places, axis=1)
    yield _node("scatter", X, places, Y[:, :2], axis=1)
    yield _node("gather_nd", X, tuples)
    yield _node("gather_nd", X, _u32([[[1], [2]], [[0], [3]]]), batch_dims=1)
    yield _node("scatter_nd", X, tuples, Y[0, :2])
    yield _node("one_hot", _u32([[[0, 4, 2]]]), _f32([-1, 5]), depth=5)
    yield _node("reverse_subsequences", X, _u32([[2], [6], [0], [5]]), axis=3)
    yield _node("unfold", X, window_sizes=[2, 3])
    yield _node("fold", _floats(2, 12, 12), window_sizes=[2, 3], output_shape=[2, 2, 4, 6])


def _reductions() -> Iterator[NodeCase]:
    for function in ["sum", "average", "max", "min", "multiply", "l1", "l2", "sum_square", "log_sum", "log_sum_exp"]:
        yield _node("reduce", POSITIVE, function=function, axes=[0, 2])
    yield from _each("argmax argmin", X, axes=[1], output_dtype="uint32")
    for direction in ("decreasing", "increasing"):
        yield _node("top_k", X, k=2, axis_direction=direction, out=2)
        yield from _each("cumulative_summation cumulative_product", X, axis=2, axis_direction=direction)
    yield _node("nonzero_coordinates", np.round(X * 0.4), out=2)


def _generators() -> Iterator[NodeCase]:
    yield _node("fill_value_constant", output_shape=[1, 2, 3, 4], value=2.5)
    yield _node("fill_value_constant", output_shape=[1, 1, 1, 3], output_dtype="int64", value=-(2**40) - 1)
    yield _node("fill_value_sequence", output_shape=[1, 2, 3, 4], value_start=-3, value_delta=0.5)
    yield _node("diagonal_matrix", output_shape=[1, 2, 3, 4], value=2)
    yield _node("diagonal_matrix", X, diagonal_fill_begin=-1, diagonal_fill_end=2)
    yield _node("random_generator", _u32([1, 2, 3, 4, 5, 6]), output_shape=[1, 1, 3, 8], out=2)
    yield _node("adam_optimizer", X, Y, POSITIVE, UNIT, _f32([3]), learning_rate=0.1, out=3)


def _images() -> Iterator[NodeCase]:
    filters = _floats(4, 4, 3, 3, seed=2) / 4
    yield _node("convolution", X, filters, CHANNELS[0], start_padding=1, end_padding=1, fused_activation="relu")
    yield _node("convolution", X, filters[:, :2], strides=2, dilations=[1, 2], group_count=2, mode="convolution")
    yield _node("convolution", X, filters, direction="backward", strides=2, start_padding=1, output_padding=1)
    yield from _each("average_pooling lp_pooling max_pooling", X, **WINDOW)
    yield from _each("average_pooling lp_pooling max_pooling", X, window_size=2, dilations=2)
    yield _node("average_pooling", X, include_padding=True, **WINDOW)
    yield _node("max_pooling", X, window_size=2, index_dtype="uint32", out=2)
    yield _node("average_pooling_grad", POOLED, output_shape=X.shape, **WINDOW)
    yield _node("max_pooling_grad", X, POOLED, **WINDOW)
    yield _node("max_unpooling", _floats(1, 1, 2, 2), _u32([[[[0, 6], [9, 15]]]]), output_shape=[1, 1, 4, 4])
    centred: dict[str, Any] = {
        "scales": [1, 1, 2, 2],
        "input_pixel_offsets": [0.5] * 4,
        "output_pixel_offsets": [-0.5] * 4,
    }
    for mode in ("nearest", "linear"):
        yield _node("upsample", X, factor=2, mode=mode, reaches="resample")
        yield _node("resize", X, size=[7, 5], mode=mode, reaches="resample")
    yield _node("resample_grad", X, output_shape=[2, 4, 2, 3], interpolation_mode="linear", **centred)
    regions, batches = _f32([[0.6, 0.4, 4.7, 3.1], [1, 1, 5, 2.5]]), _u32([1, 0])
    yield _node("roi_pooling", X, _f32([[1, 0, 0, 4, 3], [0, 1, 1, 5, 2]]), pooled_size=[2, 2])
    yield _node("roi_align", X, regions, batches, output_size=[2, 3])
    yield _node("roi_align_grad", X, _floats(2, 4, 2, 3), regions, batches, output_shape=X.shape)


def _normalizations() -> Iterator[NodeCase]:
    mean, scale, bias = CHANNELS
    yield _node("batch_normalization", X, mean, VARIANCE, scale, bias)
    yield _node("batch_normalization_training", X, scale, bias, out=3)
    yield from _each("batch_normalization_grad batch_normalization_training_grad", X, Y, mean, VARIANCE, scale, out=3)
    yield _node("mean_variance_normalization", X, scale, bias, axes=[2, 3])
    yield _node("mean_variance_normalization", X, axes=[3], use_mean=False)
    yield _node("local_response_normalization", X, local_size=3, alpha=0.5)
    yield _node("local_response_normalization_grad", X, Y, local_size=3, alpha=0.5)
    yield _node("lp_normalization", X, axis=1)
    yield _node("value_scale_2d", X[:, :3], scale=2, bias=[1, 2, 3])


def _sequences() -> Iterator[NodeCase]:
    yield _node("gemm", X, Y, _floats(2, 4, 4, 4), trans_b="transpose", alpha=0.5, beta=2)
    steps = _floats(5, 2, 3)
    for layer, op in ("rnn", "recurrent_network"), ("gru", "gated_recurrent_unit"), ("lstm", "long_short_term_memory"):
        yield _node(layer, steps, hidden=4, bidirectional=True, out=2, reaches=op)
    yield _node("multihead_attention", *(_floats(2, 3, 8, seed=n) for n in range(3)), scale=0.5, query_head_count=2)


def _quantized() -> Iterator[NodeCase]:
    a, b, image, filters = _bytes(1, 2, 5, 9), _bytes(1, 2, 9, 4, seed=1), _bytes(1, 4, 6, 6), _bytes(2, 4, 3, 3)
    scale, coarse, zero = _f32(0.021), _f32(0.37), np.array(120, np.uint8)
    yield _node("quantize_linear", X, scale, zero)
    yield _node("dequantize_linear", a, scale, zero)
    yield _node("quantize", X, np.abs(X[..., :2]) + 0.02, _bytes(2, 4, 4, 2))
    yield _node("dequantize", image, np.abs(_floats(1, 4, 6, 2)), _bytes(1, 4, 6, 2))
    yield _node("dynamic_quantize_linear", X, out=3)
    yield _node("matrix_multiply_integer", a, zero, b, zero)
    yield _node("matrix_multiply_integer_to_float", a, scale, zero, b, scale, zero)
    yield _node("quantized_linear_matrix_multiply", a, scale, zero, b, scale, zero, coarse, zero)
    yield _node("convolution_integer", image, zero, filters, zero)
    yield _node("quantized_linear_convolution", image, scale, zero, filters, scale, zero, None, coarse, zero)
    yield _node("quantized_linear_add", a, scale, zero, a[..., ::-1], scale, zero, scale * 2, zero)
    yield _node("quantized_linear_average_pooling", image, scale, zero, scale, zero, window_size=3)


_FAMILIES = _elementwise, _activations, _movement, _reductions, _generators, _images, _normalizations, _sequences
NODE_CASES = [case for family in (*_FAMILIES, _quantized) for case in family()]
