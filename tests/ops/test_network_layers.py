"""Neural-network operators and their gradients against PyTorch, through compiled Programs."""

import array_api_compat.torch as torch_api
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dmlc
from dmlc.builder import Builder
from dmlc.compiler import compilation, compile_model, make_options
from dmlc.dml.program import Port
from dmlc.frontend.model import Model
from dmlc.op import Op
from dmlc.ops.evaluate import evaluate, trace
from dmlc.passes.rewrite import rewrite
from tests.ops.network_cases import CASES, DIFFERENTIABLE, Calling
from tests.support import random, spec_for


def tensors_of(case, method):
    """The module's `state_dict` or `named_parameters`, under the names that the node gives them."""
    module = case.expected.inner if isinstance(case.expected, Calling) else case.expected
    found = dict(getattr(module, method)()) if isinstance(module, torch.nn.Module) else {}
    return {f"node.{name}": tensor for name, tensor in found.items()}


def compiled(case, count, **settings):
    inputs = {f"x{i}": array for i, array in enumerate(case.inputs)}
    outputs = [f"y{i}" for i in range(count)]
    spec = spec_for(
        inputs, {"node": {"op": case.op, "in": list(inputs), "out": outputs, **case.fields}}, outputs=outputs
    )
    weights = {name: tensor.numpy() for name, tensor in tensors_of(case, "state_dict").items()}
    return compilation(spec, weights=weights, **settings), inputs


def assert_close(actual, wanted, relative):
    for array, tensor in zip(actual.values(), wanted, strict=True):
        assert array.shape == tensor.shape
        np.testing.assert_allclose(
            array, tensor.detach(), rtol=relative, atol=2e-6 * float(tensor.detach().abs().max())
        )


@pytest.mark.parametrize("level", ["2.1", None, "6.4"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_pytorch(case, level):
    wanted = case.wanted()
    result, inputs = compiled(case, len(wanted), feature_level=level)
    assert all(variant.feature_level <= (level or "5.0") for variant in result.program.variants)
    assert_close(dmlc.Session(result.program, device="cpu").run(inputs), wanted, 2e-5)
    if not level:
        assert_close(evaluate(result.model.graph, inputs), wanted, 2e-5)


def backward(graph, seeds):
    """A graph of the gradients of the inputs and the weights. Operators without a rule are decomposed first."""
    graph = rewrite(
        graph, lambda b, node: node.op.decompose(b, node) if type(node.op).gradient is Op.gradient else None
    )
    b = Builder()
    b.nodes = list(graph.nodes)
    grads = {}

    def add(x, grad):
        assert grad.type == x.type
        grads[x] = b.op("add", grads[x], grad) if x in grads else grad

    for y, seed in zip(graph.outputs.values(), seeds):
        add(y, b.constant(seed))
    for node in reversed(graph.nodes):
        if any(y in grads for y in node.outputs):
            for x, grad in zip(node.inputs, node.op.gradient(b, node, *map(grads.get, node.outputs))):
                if grad:
                    add(x, grad)
    leaves = [x for x in [*graph.inputs.values(), *(x for x in graph.constants if x.is_parameter)] if x in grads]
    return b.finish({}, graph.inputs, {Port(f"d/{x.name}", x.dtype, x.shape): grads[x] for x in leaves})


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_gradient_agrees_with_autograd(case):
    leaves = {f"x{i}": torch.tensor(array, requires_grad=True) for i, array in enumerate(case.inputs)}
    outputs = case.wanted(list(leaves.values()))
    leaves |= tensors_of(case, "named_parameters")
    seeds = [random(*y.shape, seed=10 + i) for i, y in enumerate(outputs)]
    wanted = torch.autograd.grad(outputs, list(leaves.values()), list(map(torch.tensor, seeds)))

    result, inputs = compiled(case, len(outputs))
    model = Model("backward", backward(result.model.graph, seeds))
    # Unoptimised, or the constant seeds would let the compiler work some gradients out by itself.
    program = compile_model(model, make_options(optimize=False)).program
    assert program.variants[0].feature_level <= "5.0"
    actual = dmlc.Session(program, device="cpu").run(inputs)
    assert_close({name: actual[f"d/{name}"] for name in leaves}, wanted, 1e-4)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_definitions_work_on_pytorch_tensors_too(case):
    wanted = case.wanted()
    result, inputs = compiled(case, len(wanted))
    graph = result.model.graph
    if case.op != "hardmax":
        graph = backward(graph, [random(*y.shape) for y in wanted])
    values = dict(trace(graph, inputs, floats=np.float32))
    for node in (node for node in graph.nodes if not node.op.numpy_only):
        given = [x and torch.tensor(values.get(x, x.data).astype(x.dtype.numpy)) for x in node.inputs]
        for y, tensor in zip(node.outputs, node.op.run(torch_api, given)):
            np.testing.assert_allclose(np.asarray(tensor), values[y], rtol=1e-4, atol=1e-5, err_msg=node.op.name)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_other_shapes_compile_or_get_a_clear_error(case):
    for slot, array in enumerate(case.inputs):
        for shape in [(), array.shape[1:], (2, *array.shape), (*array.shape[:-1], 1), (1,) * array.ndim]:
            inputs = [*case.inputs[:slot], np.zeros(shape, np.float32), *case.inputs[slot + 1 :]]
            spec = spec_for(
                {f"x{i}": x for i, x in enumerate(inputs)},
                {"y": {"op": case.op, "in": [f"x{i}" for i in range(len(inputs))], **case.fields}},
            )
            try:
                program = dmlc.compile(spec, seed=0, vendor="amd")
            except dmlc.Error as error:
                assert error.origin and "internal" not in error.message
            else:
                dmlc.Session(program, device="cpu").run({f"x{i}": x for i, x in enumerate(inputs)})


@pytest.mark.parametrize(
    ("nodes", "reference"),
    [
        ("{y: {op: avg_pool, kernel: 2, ceil_mode: true}}", lambda x: F.avg_pool2d(x, 2, ceil_mode=True)),
        (
            "{mean: {op: global_avg_pool}, y: {op: resize, size: [h, w], mode: linear, align_corners: true}}",
            lambda x: F.interpolate(x.mean((2, 3), keepdim=True), x.shape[2:], mode="bilinear", align_corners=True),
        ),
    ],
)
def test_sizes_stay_free_without_compiling_again(nodes, reference):
    program = dmlc.compile(f"dmlc: 1\ndims: {{h: 8, w: 8}}\ninputs: {{x: [1, 2, h, w]}}\nnodes: {nodes}".encode())
    assert program.broken_guard({"h": 5, "w": 11}) is None
    x = random(1, 2, 5, 11)
    y = dmlc.Session(program, device="cpu").run({"x": x})["y"]
    np.testing.assert_allclose(y, reference(torch.tensor(x)), atol=1e-6)
