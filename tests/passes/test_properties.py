"""What must hold for every graph."""

from itertools import combinations

import numpy as np
import pytest

import dmlc
from dmlc.compiler import compilation
from dmlc.ops.evaluate import evaluate
from dmlc.plan.arena import Lifetime, pack, plan_arena
from tests.passes.random_graphs import random_spec, random_weights


def assert_matches(actual, expected, what):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, 0, 2e-5 * max(1, np.abs(values).max()), err_msg=what)


def assert_no_live_buffers_overlap(arena):
    for (i, a), (j, b) in combinations(arena.lifetimes.items(), 2):
        if a.first <= b.last and b.first <= a.last:
            assert arena.offsets[i] + a.size <= arena.offsets[j] or arena.offsets[j] + b.size <= arena.offsets[i]


@pytest.mark.parametrize("seed", range(120))
def test_every_pass_and_the_program_keep_the_result(seed):
    spec, inputs = random_spec(seed)
    made = compilation(spec, weights=random_weights(spec, seed), vendor=("nvidia", "amd")[seed % 2])
    expected = evaluate(made.model.graph, inputs)
    for stage in made.stages[0]:
        assert_matches(evaluate(stage.graph, inputs), expected, stage.name)
    assert_matches(dmlc.Session(made.program, device="cpu").run(inputs), expected, "the Program")
    assert_no_live_buffers_overlap(plan_arena(made.program.variants[0]))


def test_a_memory_budget_is_met_with_the_same_result_or_refused_by_node():
    tiled = 0
    for seed in range(60):
        spec, inputs = random_spec(seed, height=64)
        settings = {"weights": random_weights(spec, seed), "vendor": "nvidia", "optimize": bool(seed % 2)}
        whole = dmlc.compile(spec, **settings)
        budget = plan_arena(whole.variants[0]).size * 3 // 4
        try:
            program = dmlc.compile(spec, memory_budget=budget, **settings)
        except dmlc.Error as error:
            assert "cannot be met" in error.message and error.origin.line
            continue
        arena = plan_arena(program.variants[0])
        assert arena.size <= budget
        assert_no_live_buffers_overlap(arena)
        assert_matches(*(dmlc.Session(p, device="cpu").run(inputs) for p in (program, whole)), f"seed {seed}")
        tiled += len(program.variants[0].partitions) > 1
    assert tiled >= 20


@pytest.mark.parametrize("seed", range(20))
def test_the_arena_never_overlaps_live_buffers(seed):
    rng = np.random.default_rng(seed)
    drawn = rng.integers([1, 0, 0], [999, 40, 9], (60, 3)).tolist()
    lifetimes = {i: Lifetime(size, first, first + span) for i, (size, first, span) in enumerate(drawn)}
    arena = pack(lifetimes)
    assert_no_live_buffers_overlap(arena)
    assert arena.size >= arena.peak_live
