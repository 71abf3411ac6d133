"""Hints for the names that PyTorch and ONNX use, where the nearest spelling would mislead."""

import re
from collections.abc import Collection

from dmlc.errors import did_you_mean

_OPERATORS = {
    "join": "cat concat concatenate",
    "swish": "silu",
    "linear": "dense fc",
    "matmul": "bmm mm einsum",
    "transpose": "permute",
    "reshape": "view unflatten",
    "broadcast": "expand",
    "tile": "repeat",
    "split": "chunk",
    "slice": "narrow crop",
    "clip": "clamp hardtanh",
    "resize": "interpolate",
    "conv_transpose": "deconv transposedconv",
    "self_attention": "mha",
    "attention": "scaleddotproductattention sdpa",
    "global_avg_pool": "globalaveragepool",
    "cumulative_summation": "cumsum",
    "cumulative_product": "cumprod",
    "lp_normalization": "normalize",
    "weight": "parameter",
    "gather": "indexselect",
    "mul": "multiply",
    "div": "divide",
    "sub": "subtract",
    "{op: clip, min: 0, max: 6}": "relu6",
    "{op: reduce, function: sum, axes: [...]}": "sum reducesum",
    "{op: reduce, function: average, axes: [...]}": "reducemean",
    "{op: reduce, function: max, axes: [...]}": "amax reducemax adaptivemaxpool globalmaxpool",
    "global_avg_pool, or avg_pool for a larger output": "adaptiveavgpool",
    "{op: pad, mode: constant, ...}": "zeropad constantpad",
    "{op: pad, mode: reflection, ...}": "reflectionpad",
    "{op: pad, mode: edge, ...}": "replicationpad",
    "{op: space_to_depth, order: column_row_depth, block_size: ...}": "pixelunshuffle",
    "{op: constant_pow, exponent: 2}": "square",
    "{op: constant_pow, exponent: -0.5}": "rsqrt",
    "identity, or leave it out: it changes nothing in inference": "dropout contiguous",
    "a block, whose nodes run in order": "sequential",
}
# A field or a word, and what may stand for it, in order of preference.
_WORDS = {
    "dim": "axis axes",
    "dims": "axes",
    "perm": "axes",
    "start_dim": "start",
    "end_dim": "end",
    "keepdim": "keep_dims",
    "eps": "epsilon",
    "out_channels": "channels",
    "filters": "channels",
    "out_features": "features",
    "units": "features",
    "embedding_dim": "features",
    "num_embeddings": "count",
    "hidden_size": "hidden",
    "scale_factor": "factor",
    "upscale_factor": "factor",
    "negative_slope": "alpha",
    "count_include_pad": "include_padding",
    "is_causal": "causal",
    "chunks": "count",
    "affine": "scale",
    "elementwise_affine": "scale",
    "weight": "filter scale",
    "bilinear": "linear",
    "trilinear": "linear",
    "zeros": "constant",
    "replicate": "edge",
    "circular": "wrap",
    "mean": "average",
    "prod": "multiply",
}
_INFERRED = "in_channels in_features input_size num_features num_channels normalized_shape embed_dim"
_NEEDLESS = dict.fromkeys(_INFERRED.split(), "leave it out: it follows from the input's shape")
_NEEDLESS |= dict.fromkeys(["inplace", "dropout", "momentum"], "leave it out: it changes nothing in inference")
_NEEDLESS["padding_mode"] = "put a `pad` node with that mode before this one"


def operator_hint(name: str, known: Collection[str]) -> str:
    word = re.sub(r"^(torch\.)?(nn\.|f\.)?|_|[123]d$", "", name.lower())
    if advice := next((advice for advice, guesses in _OPERATORS.items() if word in guesses.split()), None):
        return f"use {advice}"
    same = [choice for choice in known if choice.replace("_", "") == word]
    return did_you_mean(same[0] if same else name.lower(), known)


def word_hint(word: str, known: Collection[str]) -> str:
    """For the name of a field, or for one of the words that a field takes."""
    same = [choice for choice in _WORDS.get(word, "").split() if choice in known]
    return _NEEDLESS.get(word) or did_you_mean(same[0] if same else word, known)
