"""What ONNX Runtime's optimiser and quantiser write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.onnx.support import assert_matches, imported, model, reference, run
from tests.support import random

BYTES = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
INPUTS = {
    "x": random(2, 5, 8),
    "image": random(1, 8, 5, 5),
    "rows": random(3, 8),
    "wide": random(3, 40),
    "ids": (BYTES[:10] % 8).astype(np.int32).reshape(2, 5),
    "mask": np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32),
    "q": BYTES[:24].reshape(3, 8),
}
WEIGHTS = {
    "v": random(8, seed=1),
    "u": random(8, seed=2),
    "m": random(8, 8, seed=3),
    "qkv": random(8, 24, seed=4) / 3,
    "b24": random(24, seed=5),
    "filters": random(8, 8, 1, 1, seed=6),
    "lengths": np.array([5, 2], np.int32),
    "scores": random(2, 2, 5, 5, seed=7),
    "qm": BYTES[:64].reshape(8, 8),
    "s": np.float32(0.02),
    "z": np.uint8(120),
    "nibbles": BYTES[:192].reshape(8, 3, 8),
    "scales": random(24, seed=8),
    "zeros": BYTES[:16],
}
NODES = [
    "y = FastGelu(x, v)",
    "y = BiasGelu(x, v)",
    "y = Gelu(x)",
    "y = QuickGelu(x)",
    'y = FusedConv<activation = "Clip", activation_params = [0.0, 6.0]>(image, filters, v, image)',
    'y = FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(image, filters)',
    'y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.1, transB = 1>(rows, m, v)',
    "y = FusedMatMul<alpha = 0.5, transB = 1>(x, x)",
    "y = FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(x, x)",
    'y, "", "", total = SkipLayerNormalization(x, x, v, u, v)',
    'y, "", "", total = SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, x, v)',
    "y, lengths_found = EmbedLayerNormalization(ids, mask, m, m, m, v, u, mask)",
    "y = Attention<num_heads = 2>(x, qkv, b24, mask)",
    'y = Attention<num_heads = 2, scale = 0.2>(x, qkv, b24, lengths, "", scores)',
    "y = Attention<num_heads = 4, unidirectional = 1>(x, qkv, b24)",
    "y = MultiHeadAttention<num_heads = 2>(x, x, x, b24, mask)",
    "y = MatMulIntegerToFloat(q, qm, s, s, z, z, v)",
    "y = DynamicQuantizeMatMul(x, qm, s, z, v)",
    "y = MatMulNBits<K = 40, N = 8, bits = 4, block_size = 16>(wide, nibbles, scales)",
    "y = MatMulNBits<K = 40, N = 8, bits = 4, block_size = 16>(wide, nibbles, scales, zeros)",
]


@pytest.mark.parametrize("text", NODES)
def test_fused_operators(text):
    graph = model(f"() => () {{ {text.replace(' = ', ' = com.microsoft.', 1)} }}", **WEIGHTS)
    (node,) = graph.graph.node
    inputs = {name: x for name, x in INPUTS.items() if name in node.input}
    for name, x in inputs.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, x.shape))
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    assert_matches(graph, inputs)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.remaining = ({"x": random(1, 3, 8, 8, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.remaining, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_quantised_models(form, per_channel, tmp_path):
    nodes = """a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1) b = LeakyRelu(a) c = Conv<group = 4>(b, w2) d = Sigmoid(c)
               e = Mul(b, d) f = Add(e, a) g = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(f)
               h = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f) i = Concat<axis = 1>(g, h)
               j = GlobalAveragePool(i) k = Flatten(j) l = Gemm<transB = 1>(k, w3, b1)
               m = MatMul(l, w4) y = Softmax(m)"""
    shapes = {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (4, 1, 1, 1), "w3": (4, 8), "w4": (4, 6)}
    weights = {name: random(*shape) / 3 for name, shape in shapes.items()}
    path, graph = (
        tmp_path / "quantised.onnx",
        model(f"(float[1, 3, 8, 8] x) => (float[1, 6] y) {{ {nodes} }}", **weights),
    )
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(graph, path, per_channel=per_channel, **unsigned)
    else:
        options = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(graph, path, Samples(), per_channel=per_channel, **options)
    inputs = {"x": random(1, 3, 8, 8, seed=9)}
    (expected,) = reference(path, inputs, exact_integers=form == "QOperator")
    for given in (path, imported(path, tmp_path)):
        # One step of the output's quantisation.
        np.testing.assert_allclose(run(given, inputs)[0], expected, rtol=0, atol=1.01 / 255)
