"""Small Programs, with what NumPy makes of them."""

from dataclasses import replace

import numpy as np

import dmlc
from dmlc.compiler import compilation
from dmlc.plan.variant import plan_variant
from tests.support import random, spec_for

X, FACTORS = random(3, 5), random(3, 5, seed=1)


def chain(length=3, partitioned=False, **settings):
    """`length` times y = tanh(y * FACTORS), with a partition for each operator if `partitioned`."""
    nodes = {"factors": {"op": "constant", "value": FACTORS.tolist()}}
    for step in range(length):
        nodes[f"product{step}"] = {"op": "mul", "in": [f"y{step - 1}" if step else "x", "factors"]}
        nodes["y" if step == length - 1 else f"y{step}"] = {"op": "tanh"}
    spec = spec_for({"x": X}, nodes)
    if not partitioned:
        return dmlc.compile(spec, **settings)
    compiled = compilation(spec, **settings)
    graph = compiled.stages[0][-1].graph
    variant = plan_variant(
        replace(graph, partition_starts=frozenset(graph.nodes)), compiled.options, None, "nchw", "fp32"
    )
    return replace(compiled.program, variants=(variant,))


def expected(x=X, length=3):
    for _ in range(length):
        x = np.tanh(x * FACTORS)
    return x


def assert_runs(session, x=X, length=3):
    np.testing.assert_allclose(session.run({"x": x})["y"], expected(x, length), rtol=1e-5)
