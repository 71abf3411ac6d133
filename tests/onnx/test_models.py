"""Shipped models, against ONNX Runtime and the outputs that Microsoft recorded from Windows ML."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

import dmlc
from tests.onnx.support import assert_close, assert_matches, imported, reference, run
from tests.support import from_hub, random, shared


def winml(name):
    return shared(f"data/winml/{name}")


def bgr(name, dtype=np.float32):
    return np.asarray(Image.open(winml(name)).convert("RGB")).transpose(2, 0, 1)[None, ::-1].astype(dtype)


def minilm(name):
    return from_hub("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def tokens(length):
    mask = np.ones((2, length), np.int64)
    mask[1, length // 2 :] = 0
    ids = np.random.default_rng(length).integers(1000, 30000, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_squeezenet_in_fp16(vendor):
    inputs = {"data_0": bgr("fish.png", np.float16)}
    (found,) = run(winml("SqueezeNet_fp16.onnx"), inputs, vendor=vendor)
    recorded = np.loadtxt(winml("Squeezenet_fp16_fish_input_GPU.csv"), delimiter=",", skiprows=1, usecols=1)
    assert_close([found], reference(winml("SqueezeNet_fp16.onnx"), inputs), 2e-3)
    np.testing.assert_allclose(found.ravel(), recorded, atol=2e-3)


def test_mnist(tmp_path):
    gray = np.tensordot([0.0722, 0.7152, 0.2126], bgr("mnist_28.png")[0], 1)
    inputs = {"Input3": np.trunc(gray.astype(np.float32))[None, None]}
    assert_matches(winml("mnist.onnx"), inputs)
    assert_close(run(imported(winml("mnist.onnx"), tmp_path), inputs), reference(winml("mnist.onnx"), inputs))


def test_candy_with_its_legacy_operators():
    inputs = {"inputImage": bgr("fish_720.png")}
    (found,) = run(winml("fns-candy.onnx"), inputs, vendor="amd")
    assert_close([found], reference(winml("fns-candy.onnx"), inputs), 1e-3)
    # Windows ML's own criterion.
    assert (abs(found.clip(0, 255) - bgr("bm_fish_720.jpg")) > 20).mean() < 0.06


@pytest.mark.parametrize("name", ["free_dimensional_imageDes", "free_dimensional_image_input"])
def test_unnamed_dimensions_take_any_size(name):
    program = dmlc.compile(winml(f"{name}.onnx"))
    a, b = random(1, 3, 5, 9), random(1, 3, 5, 9, seed=1)
    np.testing.assert_array_equal(run(program, {"input_39:0": a, "input_40:0": b})[0], a + b)


@pytest.mark.parametrize(
    ("kind", "channels", "limits"),
    [("Bgr8_SRGB_0_1", "bgr", (0, 1)), ("Bgr8_SRGB_1_1", "bgr", (-1, 1)), ("Rgb8_SRGB_0_255", "rgb", (0, 255))],
)
def test_image_metadata_marks_the_ports(kind, channels, limits):
    program = dmlc.compile(winml(f"Add_ImageNet1920WithImageMetadata{kind}.onnx"))
    assert {(port.image.channels, port.image.range) for port in program.inputs + program.outputs} == {
        (channels, limits)
    }


def test_an_unknown_operator_can_be_supplied_and_a_known_one_replaced():
    x = random(5)
    with pytest.raises(dmlc.Error, match="NoisyRelu: this operator is unknown"):
        dmlc.compile(winml("noisy_relu.onnx"))
    (found,) = run(winml("noisy_relu.onnx"), {"X": x}, custom={"NoisyRelu": lambda x, **_: x + 1})
    np.testing.assert_array_equal(found, x + 1)
    np.testing.assert_array_equal(run(winml("relu.onnx"), {"X": x}, custom={"Relu": "nodes: {y: {op: neg}}"})[0], -x)


def test_one_minilm_program_serves_two_lengths_and_so_does_its_spec(tmp_path):
    path = minilm("model")
    for program in (dmlc.compile(path), dmlc.compile(imported(path, tmp_path))):
        for length in (7, 40):
            assert program.broken_guard({"batch_size": 2, "sequence_length": length}) is None
            assert_close(run(program, tokens(length)), reference(path, tokens(length)), 2e-5)


@pytest.mark.parametrize("length", [7, 40])
def test_quantised_minilm(length):
    """A last bit can change how an activation rounds, so the yardstick is what quantising itself costs."""
    inputs = tokens(length)
    (found,), (expected,) = run(minilm("model_quantized"), inputs), reference(minilm("model_quantized"), inputs)
    (unquantised,) = reference(minilm("model"), inputs)
    assert abs(found - expected).mean() < abs(unquantised - expected).mean() / 2


def test_compiling_minilm_holds_its_weights_about_once():
    path = minilm("model")
    tracemalloc.start()
    dmlc.compile(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * path.stat().st_size
