"""Each contestant: it prepares a case, and gives its output and a way to run a batch."""

import io
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dmlc
from benchmarks.cases import Case
from benchmarks.frameworks import JaxNetwork, TorchNetwork, graph_for_peers
from dmlc.runtime import timing

PRECISION = {"cuda": "fp16", "cpu": "fp32"}


class Ready(NamedTuple):
    output: np.ndarray
    # Does that many runs and waits for them.
    batch: Callable[[int], object]


def reference(case: Case, models: Path) -> np.ndarray:
    """The graph as written, in fp32 on the CPU."""
    compiled = case.compile(models, precision="fp32", optimize=False)
    return next(iter(dmlc.Session(compiled.program, "cpu").run(case.inputs(compiled)).values()))


def _dmlc(case: Case, models: Path, device: str, **settings: Any) -> Ready:
    compiled = case.compile(models, precision=PRECISION[device], **settings)
    session, inputs = dmlc.Session(compiled.program, device), case.inputs(compiled)
    output = next(iter(session.run(inputs).values()))
    if device == "cpu":
        return Ready(output, timing.host_to_host(session, inputs))
    return Ready(output, timing.on_device(session, inputs, compiled.program.dims))


def _torch_module(case: Case, models: Path, floats: type, device: str) -> tuple[Any, list[Any]]:
    import torch

    compiled = case.compile(models)
    network = TorchNetwork(graph_for_peers(compiled), floats, device)
    module = torch.nn.Module()
    module.forward = lambda *arrays: network(*arrays)
    return module.eval(), network.inputs(case.inputs(compiled))


def _torch_compile(case: Case, models: Path, device: str) -> Ready:
    """max-autotune with frozen weights. The whole call is one CUDA graph, without the copies that its own mode adds."""
    import torch
    import torch._inductor.config
    from torch.fx.experimental.proxy_tensor import make_fx

    torch.backends.cudnn.benchmark = torch._inductor.config.freezing = True
    torch.set_grad_enabled(False)
    module, inputs = _torch_module(case, models, np.float16, device)
    traced = make_fx(module.forward)(*inputs)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    compiled = torch.compile(traced, mode="max-autotune-no-cudagraphs", fullgraph=True, dynamic=False)
    for _ in range(3):
        compiled(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = compiled(*inputs)

    def batch(runs: int, keep: Any = (compiled, inputs, output)) -> None:
        for _ in range(runs):
            graph.replay()
        torch.cuda.synchronize()

    batch(1)
    return Ready(output.cpu().numpy(), batch)


def _jax(case: Case, models: Path, device: str) -> Ready:
    """Calls are queued, and XLA records them as CUDA graphs, cuDNN's convolutions included."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_command_buffer=+CONVOLUTION")
    import jax

    compiled = case.compile(models)
    network = JaxNetwork(graph_for_peers(compiled), np.float16)
    inputs = network.inputs(case.inputs(compiled))
    function = jax.jit(network).lower(*inputs).compile()

    def batch(runs: int) -> Any:
        for _ in range(runs):
            output = function(*inputs)
        return output.block_until_ready()

    return Ready(network.logical(np.asarray(batch(1))), batch)


def _onnx_runtime(case: Case, models: Path, device: str) -> Ready:
    """On the model's own file where that is ONNX in fp32, and otherwise on PyTorch's export of it."""
    import onnxruntime
    import torch

    compiled = case.compile(models)
    inputs, model = case.inputs(compiled), io.BytesIO()
    if case.file.endswith(".onnx") and compiled.program.variants[0].precision == "fp32":
        model.write(case.path(models).read_bytes())
    else:
        module, tensors = _torch_module(case, models, np.float32, "cpu")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, tuple(tensors), model, input_names=list(inputs), dynamo=False)
        inputs = {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in inputs.items()}
    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(model.getvalue(), providers=["CPUExecutionProvider"])

    def batch(runs: int) -> Any:
        for _ in range(runs):
            output = session.run(None, inputs)[0]
        return output

    return Ready(batch(1), batch)


OURS = {"dmlc": _dmlc, "dmlc -O0": partial(_dmlc, optimize=False)}
# Only when asked for by name.
EXTRA = {"dmlc in 64 MiB": partial(_dmlc, memory_budget="64MiB")}
PEERS = {"cuda": {"torch.compile": _torch_compile, "JAX": _jax}, "cpu": {"ONNX Runtime": _onnx_runtime}}
