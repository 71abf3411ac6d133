"""Input past a limit is refused, and no input raises anything but dmlc.Error."""

import contextlib
import zipfile
from io import BytesIO

import numpy as np
import pytest

import dmlc
from dmlc.ops import catalog
from tests.spec.test_language import BLOCKS, CLEAN
from tests.support import random, spec_for

HEAD = "dmlc: 1\ninputs: {x: [1, 4]}\n"
ALIASES = "x-0: &a0 [1, 1]\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))
DOUBLING = "".join(f"  b{i}: {{nodes: {{p: {{op: b{i - 1}}}, q: {{op: b{i - 1}}}}}}}\n" for i in range(1, 30))
TOO_MUCH = {
    "larger than a spec may be": HEAD + "#" * 2**24,
    "nest more than": HEAD + "nodes: " + "[" * 500,
    "aliases expanded": HEAD + ALIASES + "nodes: {}",
    "expands to more than": HEAD + "blocks:\n  b0: {nodes: {r: {op: relu}}}\n" + DOUBLING + "nodes: {y: {op: b29}}",
    "repeat must be": HEAD + "nodes: {y: {op: relu, repeat: 1000 * 1000000}}",
    "64 bits": HEAD + "nodes: {y: {op: linear, features: 99999999999*99999999999}}",
    "at most 4,294,967,295": HEAD + "weights: {seed: 0}\nnodes: {y: {op: linear, features: 9000000000}}",
    "at most 400 characters": HEAD + "nodes: {y: {op: linear, features: " + "1+" * 9000 + "1}}",
}


@pytest.mark.parametrize("message", TOO_MUCH)
def test_a_spec_past_a_limit_is_refused(message):
    with pytest.raises(dmlc.Error, match=message):
        dmlc.compile(TOO_MUCH[message].encode())


def test_an_archive_that_claims_a_huge_array_is_refused(tmp_path):
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("y.weight.npy", header.getvalue())
    with pytest.raises(dmlc.Error, match="cannot read"):
        dmlc.compile(f"{HEAD}nodes: {{y: {{op: linear, features: 2}}}}".encode(), weights=tmp_path / "w.npz")


def test_a_deep_graph_needs_no_recursion():
    program = dmlc.compile(f"{HEAD}nodes: {{y: {{op: sin, repeat: 5000}}}}".encode(), precision="fp16", vendor="amd")
    assert len(program.variants[-1].operators) == 5000


@pytest.mark.filterwarnings("ignore")
def test_mutated_specs_raise_nothing_but_dmlc_errors():
    rng = np.random.default_rng(0)
    words = [*"[]{},:&*-#'\n 0", "", "-1", "0.5", "1e400", "[]", "{}", "null", "x", "é", "steps", "nan", "[[1]]", "\0"]
    compiled = 0
    for trial in range(1500):
        text = (CLEAN, BLOCKS)[trial % 2]
        for at in rng.integers(0, len(text), rng.integers(1, 3)):
            text = text[:at] + words[rng.integers(len(words))] + text[at + rng.integers(0, 4) :]
        with contextlib.suppress(dmlc.Error):
            compiled += bool(dmlc.compile(text.encode(), seed=0, vendor="amd"))
    assert 20 < compiled < 1000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", catalog.names())
def test_careless_fields_and_inputs_raise_nothing_but_dmlc_errors(name):
    signature, rng = catalog.signature(name), np.random.default_rng(list(name.encode()))
    inputs = {f"r{len(s)}": random(*s) for s in [(), (4,), (4, 4), (2, 4, 4), (1, 4, 4, 4)]}
    inputs |= {"index": np.zeros((1, 4), np.int32), "bytes": np.ones((1, 4, 4, 4), np.uint8)}
    words = [1, 1, 2, 2, 0, -1, 5, 0.5, [], [1, 1], [2, 2], [1, 1, 1, 1], "same", "sum", "true", "int32", "relu"]
    for _ in range(25):
        given = [
            field for field, info in signature.fields.items() if isinstance(info.default, type) or rng.random() < 0.2
        ]
        node = {"op": name} | {field: words[rng.integers(len(words))] for field in given}
        sources = rng.choice(list(inputs), 2).tolist()
        node["in"] = [
            sources[int(rng.random() < 0.2)] for slot in signature.inputs if not slot.optional or rng.random() < 0.3
        ]
        try:
            results = dmlc.Session(dmlc.compile(spec_for(inputs, {"y": node}), seed=0), device="cpu").run(inputs)
        except dmlc.Error as error:
            assert "internal error" not in error.message, node
        else:
            assert list(results) == ["y"]
