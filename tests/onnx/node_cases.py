"""ONNX's own single-node cases, and how each fares on a device."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import dmlc
from dmlc.errors import Unsupported

_NAMES = "FLOAT FLOAT16 DOUBLE BOOL INT4 INT8 INT16 INT32 INT64 UINT4 UINT8 UINT16 UINT32 UINT64"
DIRECTML_TYPES = {getattr(TensorProto, name) for name in _NAMES.split()}
RANDOM = ("test_bernoulli", "test_training_dropout")
# Where the true value is 0 these expect 1.9e-7, the rounding of a float32 FFT, to within 1e-7.
# They are held to the same tolerance around the float64 transform instead.
NOISY = ("test_dft_inverse", "test_dft_inverse_opset19")

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# The inputs that set a shape or name an axis. They become constants, and all others stay live.
SHAPE_INPUTS = {f"Reduce{name}": [1] for name in _REDUCTIONS.split()} | {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unpack": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


class Outcome(NamedTuple):
    case: str
    operator: str
    # "right", "refused" or "wrong".
    verdict: str
    detail: str = ""


@cache
def node_cases():
    """Those over DirectML's dtypes, less the random ones and those that only spell out a function's body."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    return [
        case
        for case in cases
        if "_expanded" not in case.name
        and not case.name.startswith(RANDOM)
        and all(
            x.type.tensor_type.elem_type in DIRECTML_TYPES for x in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def outcome(case, device="cpu", compile=dmlc.compile, **settings):
    """`device` is a name or an open device, and `compile` gets the model's bytes. Only refusals may fail."""
    node = case.model.graph.node[-1]
    given, expected = ([_as_array(x) for x in side] for side in case.data_sets[0])
    inputs = dict(zip((x.name for x in case.model.graph.input), given))
    if case.name in NOISY:
        spectrum = np.fft.ifft(given[0].astype(float) @ [1, 1j], axis=1)
        expected = [np.stack([spectrum.real, spectrum.imag], axis=-1).astype(np.float32)]
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for index in SHAPE_INPUTS.get(node.op_type, ()):
        if index < len(node.input) and (name := node.input[index]) in inputs:
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    try:
        program = compile(model.SerializeToString(), **settings)
        results = dmlc.Session(program, device=device).run(inputs)
        for port, wanted in zip(case.model.graph.output, expected, strict=True):
            np.testing.assert_allclose(results[port.name], wanted, case.rtol, case.atol, strict=True)
    except Exception as error:
        is_refusal = all(isinstance(part, Unsupported) for part in getattr(error, "errors", [error]))
        return Outcome(
            case.name, node.op_type, "refused" if is_refusal else "wrong", f"{type(error).__name__}: {error}"
        )
    return Outcome(case.name, node.op_type, "right")


def _as_array(x):
    """dmlc holds a 4-bit value in a byte."""
    array = numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)
    return array.astype(array.dtype.name.replace("4", "8")) if array.dtype.name in ("int4", "uint4") else array
