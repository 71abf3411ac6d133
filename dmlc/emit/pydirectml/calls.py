"""Each DirectML operator that the bindings can express, as a call of theirs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from dmlc.dims import Expr, Shape, render
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.errors import Unsupported

# Their arguments are the struct's tensors and then its attributes, in snake case unless renamed here.
_FUNCTIONS = {
    "ACTIVATION_IDENTITY": "activation_identity",
    "ACTIVATION_LINEAR": "activation_linear",
    "ACTIVATION_RELU": "activation_relu",
    "ACTIVATION_SIGMOID": "activation_sigmoid",
    "ACTIVATION_SOFTMAX": "activation_soft_max",
    "ACTIVATION_TANH": "activation_tanh",
    "AVERAGE_POOLING": "average_pooling",
    "BATCH_NORMALIZATION": "batch_normalization",
    "CONVOLUTION": "convolution",
    "ELEMENT_WISE_ADD": "add",
    "ELEMENT_WISE_ADD1": "add",
    "ELEMENT_WISE_DIVIDE": "divide",
    "ELEMENT_WISE_MULTIPLY": "multiply",
    "ELEMENT_WISE_SUBTRACT": "subtract",
    "GEMM": "gemm",
    "GRU": "gru",
    "JOIN": "join",
    "LOCAL_RESPONSE_NORMALIZATION": "local_response_normalization",
    "MAX_POOLING2": "max_pooling",
    "MEAN_VARIANCE_NORMALIZATION1": "mean_variance_normalization",
    "PADDING": "padding",
    "SLICE1": "slice",
    "UPSAMPLE_2D": "up_sample_2d",
    "VALUE_SCALE_2D": "value_scale_2d",
}
_RENAMED = {"WindowSize": "window_sizes"}
# The bindings have no function for these, but can fuse them into an addition of zero.
_FUSED_NAMES = """ELU HARD_SIGMOID LEAKY_RELU PARAMETRIC_SOFTPLUS SCALED_ELU SCALED_TANH SHRINK SOFTPLUS SOFTSIGN
    THRESHOLDED_RELU"""
_FUSED_ONLY = {f"ACTIVATION_{name}" for name in _FUSED_NAMES.split()}
_FUSABLE = _FUSED_ONLY | {f"ACTIVATION_{name}" for name in ("IDENTITY", "LINEAR", "RELU", "SIGMOID", "TANH")}
_MISSING_MEMBERS = {("DML_PADDING_MODE", "symmetric"), ("DML_PADDING_MODE", "wrap")}
_LEAST_RANK = 4
_LINEAR = ("ELEMENT_WISE_IDENTITY", "ELEMENT_WISE_NEGATE")
_SHUFFLES = ("DEPTH_TO_SPACE1", "SPACE_TO_DEPTH1")

OPERATORS = frozenset({*_FUNCTIONS, *_FUSED_ONLY, *_LINEAR, *_SHUFFLES})

# Gives the expression of an input slot, seen with these sizes and strides.
Reader = Callable[[int, Shape, Shape], str]


class CallPrinter:
    def __init__(self, dim: Callable[[str], str]) -> None:
        self._dim = dim

    def sizes(self, sizes: Sequence[Any]) -> str:
        return f"[{', '.join(map(self._number, sizes))}]"

    def call(self, desc: OperatorDesc, read: Reader) -> tuple[str, list[tuple[str, Shape] | None]]:
        """The call, and for each output slot the attribute of its result that holds it and that one's sizes."""
        if desc.type not in OPERATORS:
            raise Unsupported(f"pydirectml has no {desc.type}")
        x, y = desc.inputs[0], next(filter(None, desc.outputs))
        assert x
        if desc.type in _SHUFFLES:
            sizes, strides = _shuffled(desc, x)
            return f"dml.activation_identity({read(0, sizes, strides)})", [("", sizes)]

        # DirectMLX works out a product's sizes from four axes.
        lead = _LEAST_RANK - len(y.sizes) if desc.type == "GEMM" else 0
        if desc.type in ("CONVOLUTION", "MAX_POOLING2", "AVERAGE_POOLING") and len(x.sizes) < _LEAST_RANK:
            raise Unsupported(f"pydirectml's {_FUNCTIONS[desc.type]} needs two or three spatial axes")
        inputs = [
            read(slot, (1,) * lead + t.sizes, (t.strides[0] * t.sizes[0],) * lead + t.strides) if t else "None"
            for slot, t in enumerate(desc.inputs)
        ]
        results: list[tuple[str, Shape] | None] = [("", (1,) * lead + y.sizes)]
        if desc.type in _LINEAR:
            scale, bias = desc.attributes.get("ScaleBias", (-1, 0)) or (1, 0)
            if (scale, bias) == (1, 0):
                return f"dml.activation_identity({inputs[0]})", results
            return f"dml.activation_linear({inputs[0]}, {self._number(scale)}, {self._number(bias)})", results
        if desc.type in _FUSED_ONLY:
            return f"dml.add({inputs[0]}, self._zeros({self.sizes(y.sizes)}), {self._activation(desc)})", results

        arguments = [f"[{', '.join(inputs)}]"] if desc.type == "JOIN" else inputs
        for field in desc.struct.attributes:
            if (value := desc.attributes[field.name]) is not None:
                name = _RENAMED.get(field.name) or schema.snake_case(field.name)
                arguments.append(f"{name}={self._attribute(field, value)}")
        if desc.type == "CONVOLUTION":
            arguments.append(f"output_sizes={self.sizes(y.sizes)}")
        elif desc.type == "MAX_POOLING2":
            results = [(".values", y.sizes), None]
        elif desc.type == "GRU":
            results = [(part, t.sizes) if t else None for part, t in zip((".sequence", ".single"), desc.outputs)]
            wanted = "Both" if all(results) else "Sequence" if results[0] else "Single"
            arguments.append(f"output_options=dml.OutputOptions.{wanted}")
        return f"dml.{_FUNCTIONS[desc.type]}({', '.join(arguments)})", results

    def _attribute(self, field: schema.Field, value: Any) -> str:
        if field.c_type == "DML_OPERATOR_DESC*":
            return f"[{', '.join(map(self._activation, value))}]" if field.count_field else self._activation(value)
        if field.c_type == "DML_SIZE_2D":
            return f"dml.Size2D(*{self.sizes(value)})"
        if (field.c_type, value) in _MISSING_MEMBERS:
            raise Unsupported(f"pydirectml has no {field.name} {value!r}")
        if field.c_type in schema.ENUMS:
            return f"dml.{field.c_type.removeprefix('DML_').title().replace('_', '')}.{value.upper()}"
        if field.c_type == "BOOL":
            return str(bool(value))
        return self.sizes(value) if field.count_field else self._number(value)

    def _activation(self, desc: OperatorDesc) -> str:
        if desc.type not in _FUSABLE:
            raise Unsupported(f"pydirectml cannot fuse {desc.type}")
        parameters = [self._number(desc.attributes[field.name]) for field in desc.struct.attributes]
        return f"dml.FusedActivation({', '.join([f'dml.OperatorType.{desc.type}', *parameters])})"

    def _number(self, value: Any) -> str:
        if isinstance(value, Expr):
            return render(value, self._dim)
        return str(value) if math.isfinite(value) else f'float("{value}")'


def _shuffled(desc: OperatorDesc, x: TensorDesc) -> tuple[Shape, Shape]:
    """The sizes and strides of a view of `x` in six axes, whose copy is a depth-to-space or a space-to-depth."""
    k, blocks_first = desc.attributes["BlockSize"], desc.attributes["Order"] == "depth_column_row"
    batch, (channels, c), (height, h), (width, w) = zip(x.sizes, x.strides)
    if desc.type == "DEPTH_TO_SPACE1":
        channels //= k * k
        step, channel_step = (channels * c, c) if blocks_first else (c, k * k * c)
        axes = [batch, (channels, channel_step), (height, h), (k, k * step), (width, w), (k, step)]
    else:
        depth = [(k, h), (k, w), (channels, c)] if blocks_first else [(channels, c), (k, h), (k, w)]
        axes = [batch, *depth, (height // k, k * h), (width // k, k * w)]
    sizes, strides = zip(*axes)
    return sizes, strides
