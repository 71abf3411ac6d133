"""The example specs against plain PyTorch networks whose state dicts they load."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import nn

import dmlc
from dmlc.dims import hints
from tests.support import GRAPHS, from_hub, random


def run(name, inputs, weights=None):
    program = dmlc.compile(GRAPHS / f"{name}.yaml", weights=weights, vendor="amd")
    return list(dmlc.Session(program, device="cpu").run(inputs).values())


def arrays(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-3, atol=1e-4 * expected.detach().abs().max().item())


def conv_norm(weights, x, conv, norm, stride=1):
    """The kernel and the groups follow from the filter."""
    filter_ = weights[f"{conv}.weight"]
    x = F.conv2d(x, filter_, None, stride, filter_.shape[-1] // 2, groups=x.shape[1] // filter_.shape[1])
    return F.batch_norm(x, *(weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))


def resnet(weights, x, depths, convs):
    x = F.max_pool2d(conv_norm(weights, x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate(depths, 1):
        for index in range(depth):
            block, stride, y = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1, x
            for i in range(1, convs + 1):
                y = conv_norm(weights, y, f"{block}.conv{i}", f"{block}.bn{i}", stride if i == convs - 1 else 1)
                y = y.relu() if i < convs else y
            if y.shape != x.shape:
                x = conv_norm(weights, x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = (x + y).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def mobilenet(weights, x):
    x = F.relu6(conv_norm(weights, x, "conv_stem", "bn1", 2))
    x = F.relu6(conv_norm(weights, x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    x = conv_norm(weights, x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (depth, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for index in range(depth):
            block = f"blocks.{stage}.{index}"
            y = F.relu6(conv_norm(weights, x, f"{block}.conv_pw", f"{block}.bn1"))
            y = F.relu6(conv_norm(weights, y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else stride))
            y = conv_norm(weights, y, f"{block}.conv_pwl", f"{block}.bn3")
            x = x + y if index else y
    x = F.relu6(conv_norm(weights, x, "conv_head", "bn2"))
    return F.linear(x.mean((2, 3)), weights["classifier.weight"], weights["classifier.bias"])


def seeded_weights(name):
    graph = dmlc.compiler.compilation(GRAPHS / f"{name}.yaml", optimize=False, vendor="amd").model.graph
    return {x.name: torch.tensor(x.data) for x in graph.constants if x.is_parameter}


@pytest.mark.parametrize(("name", "depths", "convs"), [("resnet18", (2, 2, 2, 2), 2), ("resnet50", (3, 4, 6, 3), 3)])
def test_resnets_load_timms_weights(name, depths, convs):
    path = from_hub(f"timm/{name}.a1_in1k", "model.safetensors")
    image = random(1, 3, 224, 224)
    weights = {key: torch.tensor(array) for key, array in load_file(path).items()}
    assert_close(run(name, {"image": image}, path)[0], resnet(weights, torch.tensor(image), depths, convs))


def test_mobilenet():
    image, weights = random(2, 3, 224, 224), seeded_weights("mobilenet_v2")
    # The number that torchvision and timm publish, which leaves out the running statistics.
    assert sum(tensor.numel() for name, tensor in weights.items() if "running" not in name) == 3_504_872
    assert_close(run("mobilenet_v2", {"image": image})[0], mobilenet(weights, torch.tensor(image)))


def test_style_transfer():
    image, weights = np.abs(random(1, 3, 36, 44)) * 80, seeded_weights("style_transfer")

    def conv(x, name, stride=1):
        filter_ = weights[f"{name}.conv2d.weight"]
        return F.conv2d(
            F.pad(x, [filter_.shape[-1] // 2] * 4, "reflect"), filter_, weights[f"{name}.conv2d.bias"], stride
        )

    def norm(x, name):
        return F.instance_norm(x, weight=weights[f"{name}.weight"], bias=weights[f"{name}.bias"])

    x = torch.tensor(image)
    for i in (1, 2, 3):
        x = norm(conv(x, f"conv{i}", min(i, 2)), f"in{i}").relu()
    for block in (f"res{i}" for i in range(1, 6)):
        x = x + norm(conv(norm(conv(x, f"{block}.conv1"), f"{block}.in1").relu(), f"{block}.conv2"), f"{block}.in2")
    for i in (1, 2):
        x = norm(conv(F.interpolate(x, scale_factor=2), f"deconv{i}"), f"in{i + 3}").relu()
    assert_close(run("style_transfer", {"image": image})[0], conv(x, "deconv3"))


def test_transformer_encoder():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(256, 8, 1024, dropout=0, activation="gelu", batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 4), random(2, 9, 256)
    assert_close(run("transformer_encoder", {"embeddings": x}, arrays(encoder))[0], encoder(torch.tensor(x)))


def test_lstm_carries_its_state_from_chunk_to_chunk():
    torch.manual_seed(0)
    head = nn.ModuleDict({"norm": nn.LayerNorm(128), "linear": nn.Linear(128, 10)})
    network = nn.ModuleDict({"lstm": nn.LSTM(16, 128, 2, batch_first=True), "probabilities": head})
    samples = random(3, 12, 16)
    expected = head.linear(head.norm(network.lstm(torch.tensor(samples))[0])).softmax(-1)
    hidden = cell = np.zeros((2, 3, 128), np.float32)
    for chunk in (slice(0, 5), slice(5, 12)):
        inputs = {"samples": samples[:, chunk], "hidden": hidden, "cell": cell}
        probabilities, hidden, cell = run("lstm", inputs, arrays(network))
        assert_close(probabilities, expected[:, chunk])


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenet_v2"])
def test_seeded_classifiers_respond_to_their_input(name):
    program = dmlc.compile(GRAPHS / f"{name}.yaml", vendor="amd")
    session, image = dmlc.Session(program, device="cpu"), random(*hints(program.inputs[0].shape))
    bright, dark = (session.run({"image": x})["logits"] for x in (image, image / 4))
    assert 0.05 < (bright - dark).std() < 10
