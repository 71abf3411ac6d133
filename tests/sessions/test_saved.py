"""Programs as files."""

import hashlib
import json
import struct
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmlc
from tests.sessions.models import AROUND, ORDER, RUNNING_SUM, copier, reloaded, saved_bytes
from tests.support import SUPERRES, random


@pytest.fixture(scope="module")
def program():
    return dmlc.compile(SUPERRES, precision="fp16")


def test_a_loaded_program_is_the_same_at_any_size(program, device, tmp_path):
    program.save(tmp_path / "net.dmlc")
    loaded = dmlc.load(tmp_path / "net.dmlc")
    assert (loaded.inputs, loaded.outputs, loaded.guards) == (program.inputs, program.outputs, program.guards)
    inputs = {"image": random(1, 3, 7, 9)}
    assert_array_equal(*(dmlc.Session(x, device).run(inputs)["result"] for x in (loaded, program)))
    with (tmp_path / "net.dmlc").open("rb") as stream:
        assert saved_bytes(dmlc.load(stream)) == (tmp_path / "net.dmlc").read_bytes()


def test_variants_share_their_weights(program):
    single = dmlc.compile(SUPERRES, vendor="amd")
    assert (len(program.variants), len(single.variants)) == (4, 1)
    assert len(saved_bytes(program)) < 1.2 * len(saved_bytes(single))


def test_running_a_saved_program_imports_no_compiler(program, tmp_path):
    program.save(tmp_path / "net.dmlc")
    script = """
import sys, numpy, dmlc
session = dmlc.Session(dmlc.load(sys.argv[1]), "cpu")
assert session.run({"image": numpy.zeros((4, 5, 3), "uint8")})["result"].shape == (8, 10, 3)
print([m for m in sys.modules if m.startswith(("dmlc.frontend", "dmlc.passes", "dmlc.compiler", "yaml", "onnx"))])
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "net.dmlc"], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a saved Program"),
        (lambda data: data[:-1], "is damaged: it should go on"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged: its checksum"),
        (lambda data: data[:8] + b"\x02" + data[9:], "is a Program of format version 2"),
        (lambda data: data[:16] + b"\xff" * 8 + data[24:], "claims a table"),
        (lambda data: data[:24] + b"\xff" * 8 + data[32:], "is damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(program, tmp_path, damage, message):
    (tmp_path / "net.dmlc").write_bytes(damage(saved_bytes(program)))
    with pytest.raises(dmlc.Error, match=f"net.dmlc {message}"):
        dmlc.load(tmp_path / "net.dmlc")


def with_table(data, change):
    """The file with its table changed, and its checksum made good."""
    size = struct.unpack_from("<Q", data, 16)[0]
    records, arrays = json.loads(data[64 : 64 + size]), data[64 + size :]
    change(records)
    table = json.dumps(records).encode()
    return (
        data[:16]
        + struct.pack("<QQ", len(table), len(arrays))
        + hashlib.sha256(table + arrays).digest()
        + table
        + arrays
    )


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Variant", {"weight_bytes": 2**40}, "weight resource claims"),
        ("TensorDesc", {"total_bytes": 2**40}, "claims 1,099,511,627,776 bytes"),
        ("Operator", {"inputs": [-1]}, "does not exist"),
        ("Port", {"name": 5}, "wrong type"),
    ],
)
def test_claims_are_checked(program, kind, fields, message):
    def change(records):
        next(content for name, content in records if name == kind).update(fields)

    with pytest.raises(dmlc.Error, match=message):
        dmlc.load(with_table(saved_bytes(program), change))


def test_a_table_that_explodes_is_refused(program):
    def change(records):
        for _ in range(64):
            last = {"at": len(records) - 1}
            records.append(
                ["OperatorDesc", {"type": "", "inputs": [], "outputs": [], "attributes": {"map": {"a": [last, last]}}}]
            )

    with pytest.raises(dmlc.Error, match="expands to more than"):
        dmlc.load(with_table(saved_bytes(program), change))


def places(node):
    for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize(
    ("seed", "make", "shape"),
    [
        (0, lambda: dmlc.compile(RUNNING_SUM), (3,)),
        (1, lambda: copier(outer="image: bgr", pixels={"y": "bgra8,align=64"}), (1, 3, 4, 6)),
        (2, lambda: dmlc.compile(AROUND, custom={"order": ORDER}), (5, 3)),
    ],
)
def test_only_dmlc_errors_escape_from_made_up_tables(seed, make, shape):
    data, inputs = saved_bytes(make()), {"x": np.zeros(shape, np.float32)}
    rng, refused = Random(seed), 0

    def change(records):
        node, key = rng.choice(spots := list(places(records)))
        other, at = rng.choice(spots)
        node[key] = rng.choice(
            [None, -1, 0, 3, 2**70, 0.5, "", "HOST", [], {}, True, json.loads(json.dumps(other[at]))]
        )

    for _ in range(2000):
        try:
            dmlc.Session(dmlc.load(with_table(data, change)), "cpu", custom={"order": ORDER}).run(inputs)
        except dmlc.Error:
            refused += 1
    assert 1500 < refused < 2000


def test_sizes_that_need_the_compiler_are_refused():
    program = copier(pixels={"x": "nv12"})
    with pytest.raises(dmlc.Error, match="was compiled assuming"):
        dmlc.Session(reloaded(program), "cpu").run({"x": np.zeros((1, 6, 5), np.uint8)})
