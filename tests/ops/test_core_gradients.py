"""Each gradient rule against PyTorch's autograd."""

import numpy as np
import pytest
import torch

from dmlc.dml.program import Port
from dmlc.ops.evaluate import evaluate
from tests.ops.core_cases import DIFFERENTIABLE
from tests.ops.one_node import build
from tests.support import random


def gradients(case, seeds):
    """For each float input, in float32, from one seed for each float output."""
    b, inputs, outputs = build(case)
    grads = {y: b.constant(seed) for y, seed in zip(outputs, seeds)}
    for node in reversed(list(b.nodes)):
        if any(y in grads for y in node.outputs):
            for x, grad in zip(node.inputs, node.op.gradient(b, node, *map(grads.get, node.outputs))):
                if grad:
                    assert grad.type == x.type
                    grads[x] = b.op("add", grads[x], grad) if x in grads else grad
    ports = {Port(x.name, x.dtype, x.shape): x for x in inputs}
    graph = b.finish({}, ports, {port: grads[x] for port, x in ports.items() if x.dtype.is_float})
    return list(evaluate(graph, {x.name: array for x, array in zip(inputs, case.inputs)}, floats=np.float32).values())


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_agrees_with_autograd(case):
    tensors = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in case.inputs]
    outputs = [y for y in case.wanted(tensors) if y.requires_grad]
    seeds = [random(*y.shape, seed=10 + i).astype(y.detach().numpy().dtype) for i, y in enumerate(outputs)]
    wanted = torch.autograd.grad(outputs, [x for x in tensors if x.requires_grad], list(map(torch.tensor, seeds)))
    for actual, expected in zip(gradients(case, seeds), wanted, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
