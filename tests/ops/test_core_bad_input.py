"""Whatever inputs and fields a node is given, it runs or is refused with a dmlc.Error."""

import random
from contextlib import suppress
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

import dmlc
from dmlc.op import REQUIRED
from dmlc.ops import catalog
from dmlc.tensor import DType
from tests.ops.one_node import run_node

FAMILIES = """arithmetic clip depth_space generators indexing logic movement optimizer ordering quantize quantized
    reduction roi slicing"""
NAMES = [name for name in catalog.names() if catalog.family(name) in FAMILIES.split()]
SHAPES = [(), (1,), (2,), (6,), (2, 2), (2, 4), (1, 5), (2, 0), (2, 2, 2), (1, 2, 2, 2), (2, 2, 4, 4)]
DTYPES = ["float32", "float32", "float16", "uint8", "uint8", "int8", "int32", "int64", "uint32"]
NUMBERS = [-5, -1, 0, 0, 1, 1, 1, 2, 2, 3, 7]
TRIALS = 25


def field_value(rng, annotation):
    if get_origin(annotation) is Literal:
        return rng.choice(get_args(annotation))
    if get_origin(annotation) is tuple:
        return rng.choices(NUMBERS, k=rng.randrange(5) if ... in get_args(annotation) else 2)
    if annotation in (bool, DType, float):
        return rng.choice({bool: [True, False], DType: DTYPES, float: [*NUMBERS, 0.5, ".inf", ".nan"]}[annotation])
    return field_value(rng, rng.choice(get_args(annotation))) if get_args(annotation) else rng.choice(NUMBERS)


def random_node(rng, signature):
    shape, dtype = rng.choice(SHAPES), rng.choice(DTYPES)
    inputs = []
    for slot in signature.inputs:
        if "scale" in slot.name and rng.random() < 0.9:
            inputs.append(np.ones((), np.float32))
        elif slot.optional and rng.random() < 0.7:
            inputs.append(None)
        else:
            inputs.append(
                np.ones(rng.choice([shape, shape, rng.choice(SHAPES)]), rng.choice([dtype, rng.choice(DTYPES)]))
            )
    chosen = [key for key, info in signature.fields.items() if info.default is REQUIRED or rng.random() < 0.3]
    return inputs, {key: field_value(rng, signature.fields[key].annotation) for key in chosen}


@pytest.mark.parametrize("name", NAMES)
def test_only_dmlc_errors_escape(name):
    rng = random.Random(name)
    for _ in range(TRIALS):
        with suppress(dmlc.Error):
            run_node(name, *random_node(rng, catalog.signature(name)))
