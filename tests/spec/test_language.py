"""The spec language, as people write and save it."""

import json

import numpy as np
import pytest
import torch
import yaml

import dmlc
from dmlc.errors import ModelWarning
from tests.support import random

CLEAN = """\
dmlc: 1
dims: {steps: 6}
inputs:
  x: {shape: [1, 2, steps], dtype: float32}
nodes:
  a: {op: leaky_relu, alpha: 0.00001}
  b: {op: cast, dtype: float16}
  c: {op: mul, in: [b, 3]}
outputs: [c]
"""
X = random(1, 2, 6)


def run(spec, inputs=None, **settings):
    program = dmlc.compile(spec if isinstance(spec, bytes) else spec.encode(), **settings)
    return dmlc.Session(program, device="cpu").run(inputs or {program.inputs[0].name: X})


def renamed(name):
    return CLEAN.replace("  b:", f"  {name}:").replace("[b,", f"[{name},")


SPELLINGS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "exponent": CLEAN.replace("0.00001", "1e-5"),
    "exponent with a zero": CLEAN.replace("0.00001", "1.0E-05"),
    "fraction": CLEAN.replace("0.00001", "1/100000"),
    "letter case": CLEAN.replace("leaky_relu", "Leaky_ReLU").replace("float32", "Float32"),
    "fp16": CLEAN.replace("float16", "FP16"),
    "half": CLEAN.replace("float16", "half"),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "anchors": "x-leak: &leak {op: leaky_relu, alpha: 5}\n" + CLEAN.replace("op: leaky_relu", "<<: *leak"),
    "document markers": f"---\n{CLEAN}...\n",
    **{f"a node named {name}": renamed(name) for name in ("on", "y", "no", "null", "entrée", "1")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_result(spelling):
    expected = (np.where(X > 0, X, X * np.float32(1e-5)).astype(np.float16).astype(np.float32) * 3).astype(np.float16)
    np.testing.assert_array_equal(run(SPELLINGS[spelling])["c"], expected)


@pytest.mark.parametrize(
    ("old", "new", "position", "message"),
    [
        ("op: mul", "op: mull", "8:11", "did you mean 'mul'"),
        ("alpha:", "alpah:", "6:23", "did you mean 'alpha'"),
        ("alpha: 0.00001", "alpha:3", "6:23", "space after its colon"),
        ("[b, 3]", "[bb, 3]", "8:21", "did you mean 'b'"),
        ("  b:", "  a:", "7:3", "also on line 6"),
        ("  b:", "\tb:", "7:1", "tab"),
        ("steps: 6", "steps: 010", "2:15", "octal"),
        ("leaky_relu,", "leaky_relu, in: c,", "6:27", "cycles"),
        ("2, steps]", "2, step]", "4:21", "did you mean 'steps'"),
        ("2, steps]", "2, steps/4]", "4:21", "// divides"),
        ("[b, 3]", "[b, a]", "8:3", "mix float16 and float32"),
        ("[b, 3]", "[b]", "8:3", r"takes the inputs \[a, b\]"),
        ("dmlc: 1", "```yaml\ndmlc: 1", "1:1", "code fence"),
        ("dmlc: 1", "dmlc: 2", "1:7", "version 1"),
        ("outputs", "ouputs", "9:1", "did you mean 'outputs'"),
        ("alpha: 0.00001", "alpha: !!python/name:os.getcwd ''", "6:30", "tag"),
        ("alpha: 0.00001", "alpha: abs(1)", "6:30", "not a number"),
        ("{steps: 6}", "&loop {steps: *loop}", "2:21", "refers to the entry"),
    ],
)
def test_a_fault_is_reported_at_its_position(old, new, position, message):
    with pytest.raises(dmlc.Error, match=message) as caught:
        run(CLEAN.replace(old, new))
    first, _, caret = str(caught.value).splitlines()[:3]
    assert first.startswith(f"model:{position}:")
    assert caret == " " * (3 + int(position.split(":")[1])) + "^"


def test_independent_faults_are_reported_together():
    with pytest.raises(dmlc.Error) as caught:
        run(CLEAN.replace("alpha:", "alpah:").replace("float16", "float17").replace("op: cast", "op: cast, in: x"))
    assert "alpah" in str(caught.value) and "float17" in str(caught.value)


def test_an_unused_node_gets_a_warning():
    with pytest.warns(ModelWarning, match="6:3: nothing uses the value of 'a'"):
        run(CLEAN.replace("op: cast", "op: cast, in: x"))


BLOCKS = """\
dmlc: 1
dims: {length: 9}
inputs: {x: [1, 2, length]}
blocks:
  unit:
    params: {channels: int, kernel: 3, wide: 2 * channels, act: relu}
    nodes:
      up: {op: conv, channels: wide, kernel: kernel, padding: kernel // 2}
      act: {op: act}
      down: {op: conv, channels: channels, kernel: 1, bias: false}
      sum: {op: add, in: [in, down]}
nodes:
  stage: {op: unit, channels: 2, kernel: 5, act: tanh, repeat: 2}
"""


class Unit(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Conv1d(2, 4, 5, padding=2), torch.nn.Conv1d(4, 2, 1, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


@pytest.mark.parametrize("length", [9, 1, 40])
def test_a_state_dict_loads_into_repeated_blocks(length):
    stage = torch.nn.Sequential(Unit(), Unit())
    weights = {f"stage.{name}": tensor.numpy() for name, tensor in stage.state_dict().items()}
    x = random(1, 2, length)
    expected = stage(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(run(BLOCKS, {"x": x}, weights=weights)["stage"], expected, atol=1e-5)


def test_a_fault_inside_a_block_shows_the_chain_of_calls():
    with pytest.raises(dmlc.Error, match=r"(?s)model:11:7.*in 'stage.0', called at model:13:3"):
        run(BLOCKS.replace("channels: 2,", "channels: 3,"), seed=0)


def test_a_block_may_not_call_itself():
    with pytest.raises(dmlc.Error, match="calls itself"):
        run(BLOCKS.replace("{op: act}", "{op: unit, channels: 1}"), seed=0)


def test_several_outputs_and_free_sizes():
    spec = """
    dmlc: 1
    dims: {n: 4}
    inputs: {x: [2 * n]}
    nodes:
      halves: {op: split, axis: 0, count: 2, out: [low, high]}
      grid: {op: reshape, in: halves.1, shape: [n, 1]}
    outputs: {first: low, second: {from: grid, dtype: int32}}
    """
    results = run(spec, {"x": np.arange(6, dtype=np.float32)})
    assert results["first"].tolist() == [0, 1, 2]
    assert results["second"].tolist() == [[3], [4], [5]] and results["second"].dtype == np.int32


@pytest.mark.parametrize(
    ("node", "hint"),
    [
        ("op: SiLU", "use swish"),
        ("op: torch.cat", "use join"),
        ("op: nn.BatchNorm1d", "'batch_norm'"),
        ("op: ConvTranspose1d", "'conv_transpose'"),
        ("op: sum", "function: sum"),
        ("op: mean, dim: 1", "function: average"),
        ("op: Dropout", "leave it out"),
        ("op: conv, in_channels: 2, channels: 4, kernel: 1", "follows from the input's shape"),
        ("op: softmax, dim: 1", "'axis'"),
        ("op: pad, start: 1, mode: replicate", "'edge'"),
    ],
)
def test_a_name_from_pytorch_is_answered_with_dmlcs(node, hint):
    with pytest.raises(dmlc.Error, match=hint):
        run(f"dmlc: 1\ninputs: {{x: [1, 2, 6]}}\nnodes: {{y: {{{node}}}}}")


@pytest.mark.parametrize(
    ("op", "weights", "message"),
    [
        ("prelu", {"y.weight": torch.ones(1)}, "shared: true"),
        ("instance_norm", {}, "scale: false"),
        ("prelu", {"y.weight": torch.nn.Parameter(torch.ones(2))}, "'y.weight' .* is no NumPy array"),
    ],
)
def test_weights_from_pytorch_that_do_not_fit_say_what_to_do(op, weights, message):
    with pytest.raises(dmlc.Error, match=message):
        run(f"dmlc: 1\ninputs: {{x: [1, 2, 6]}}\nnodes: {{y: {{op: {op}}}}}", weights=weights)


def test_an_error_at_another_size_gives_that_size():
    spec = "dmlc: 1\ndims: {steps: 8}\ninputs: {x: [1, 2, steps]}\nnodes: {y: {op: max_pool, kernel: 7}}"
    with pytest.raises(dmlc.Error, match="this run has steps=6"):
        run(spec)
