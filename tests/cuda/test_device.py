import json

import numpy as np
import pytest
import torch

import dmlc
from dmlc.dml.program import specialize
from dmlc.plan.arena import plan_arena
from dmlc.runtime.cuda import runs_on_cpu
from tests.support import SUPERRES, cli, random, spec_for


def test_replays_follow_their_inputs(device):
    """On a GPU, a set of buffers runs directly once, is then captured, and is replayed after that."""
    nodes = """{a: {op: linear, in: x, features: 8}, b: {op: cumulative_summation, axis: 1}, c: {op: mul, in: [b, b]},
                d: {op: cast, dtype: uint32}, e: {op: bit_count}, f: {op: cast, dtype: float32},
                g: {op: add, in: [c, f]}}"""
    program = dmlc.compile(spec_for({"x": random(4, 6)}, nodes, weights={"seed": 0}))
    assert [x.name for x in program.variants[0].operators if runs_on_cpu(x.desc)] == ["e"]
    session, reference = dmlc.Session(program, device), dmlc.Session(program, "cpu")
    inputs = [{"x": random(4, 6, seed=seed)} for seed in range(12)]
    results = [session.run(x) for x in inputs[:4]] + [
        run.result() for run in [session.run_async(x) for x in inputs[4:]]
    ]
    for given, result in zip(inputs, results):
        np.testing.assert_allclose(result["g"], reference.run(given)["g"], atol=1e-4)


@pytest.mark.parametrize("kibibytes", [1, 512, 4096])
def test_an_input_may_change_as_soon_as_its_run_is_queued(library, kibibytes):
    """On a GPU, each of these sizes takes another way there and back."""
    x = np.zeros((kibibytes, 256), np.float32)
    session = dmlc.Session(dmlc.compile(spec_for({"x": x}, "y: {op: add, in: [x, 1]}")), library)
    x, runs = session.run({"x": x})["y"], []
    for number in range(8):
        x[...] = number
        runs.append(session.run_async({"x": x}))
    for number, run in enumerate(runs):
        np.testing.assert_array_equal(run.result()["y"], np.full_like(x, number + 1))


def test_a_tiled_program_matches_the_whole_and_keeps_to_its_budget(device):
    image, budget = np.abs(random(1, 3, 40, 48)) / 4, 900_000
    settings = {"precision": "fp16", "vendor": "nvidia", "dims": {"height": 40, "width": 48}}
    whole, tiled = dmlc.compile(SUPERRES, **settings), dmlc.compile(SUPERRES, memory_budget=budget, **settings)
    assert len(device.load(specialize(tiled.variants[0], {})).arena) <= budget < plan_arena(whole.variants[0]).size
    expected = dmlc.Session(whole, "cpu").run({"image": image})["result"]
    np.testing.assert_allclose(dmlc.Session(tiled, device).run({"image": image})["result"], expected, atol=3e-3)


def test_pytorchs_precision_settings_are_left_alone(library):
    before = torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.allow_tf32
    dmlc.Session(dmlc.compile(SUPERRES), library).run({"image": random(1, 3, 8, 8)})
    assert (torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.allow_tf32) == before


def test_a_strided_tensor_cannot_be_wrapped(library):
    with pytest.raises(dmlc.Error, match="contiguous"):
        library.wrap(torch.zeros(4, 4, device=library.torch_device).T, 64)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_by_name_without_a_gpu_is_an_error():
    result = cli("bench", SUPERRES, "--device", "cuda")
    assert result.exit_code == 2
    assert ("no such NVIDIA GPU" if torch.version.cuda else "built without CUDA") in result.stderr


def test_bench_reports_each_time():
    arguments = "bench", SUPERRES, "--device", "cpu", "-D", "height=8", "-D", "width=8", "--seconds", 0.02
    figures = json.loads(cli(*arguments, "--json").stdout)
    assert (figures["device"], figures["precision"]) == ("cpu", "fp32")
    assert all(figures[f"{name}_ms"] > 0 for name in ("compile", "device_resident", "host_to_host", "pipelined"))
    assert "device-resident" in cli(*arguments).stdout
