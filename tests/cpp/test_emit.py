"""The generated files as text, and as real compilers see them."""

import os
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import dmlc
from dmlc.dims import symbol
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.dml.program import Buffer, Operator, Partition, Port, Program, Variant
from dmlc.emit.cpp.syntax import RESERVED
from dmlc.tensor import DType, TensorType
from tests.standin.build import DIRECTX, MINGW, run
from tests.support import SUPERRES, cli, random, spec_for, tool

AWKWARD = ["class", "near", "a b", "a_b", "A-B", "9", "é", "日本", "x\\", "*/ ??/\n#error", 'q"%s{{', "edt1", "_Z__"]


@pytest.fixture(scope="module")
def compilers(tmp_path_factory):
    """The commands that every generated source file must pass."""
    dx, dml = tmp_path_factory.mktemp("dx"), tmp_path_factory.mktemp("dml")
    for folder in ("directx", "wsl"):
        (dx / folder).symlink_to(DIRECTX / folder)
    shutil.copy(DIRECTX / "directx" / "DirectML.h", dml)
    wsl = ["-isystem", dx, "-isystem", dx / "wsl/stubs", "-isystem", dx / "directx"]
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror"]
    return {"g++": [*flags, *wsl], "clang++": [*flags, *wsl], MINGW: [*flags, "-isystem", dml]}


def every_operator():
    """A Program that fills each field of each struct. It is meaningless, but must compile."""
    n = symbol("n", 4)
    tensor = TensorDesc.packed(TensorType(DType.FLOAT32, (1, n)))
    relu = OperatorDesc("ACTIVATION_LEAKY_RELU", (), (), {"Alpha": 1e-30})
    values = {"UINT": n, "INT": -1, "FLOAT": -np.inf, "float": np.nan, "BOOL": True, "UINT*": (1, (n + 1) // 2)}
    values |= {"INT*": (-1, n), "FLOAT*": (0.1, 2), "DML_SCALE_BIAS*": (1e39, 0), "DML_SIZE_2D": (n, 2)}
    values |= {name: list(members)[-1] for name, members in schema.ENUMS.items()}
    scalars = [(DType.FLOAT16, 0.1), (DType.FLOAT64, 1e300), (DType.INT64, -np.inf), (DType.UINT64, 2**64 - 1)]
    operators = []
    for name in schema.OPERATOR_TYPES:
        struct = schema.struct(name)
        has_scalar = any(field.c_type == "DML_SCALAR_UNION" for field in struct.fields)
        for dtype, scalar in [(DType.INT8, n), *scalars] if has_scalar else scalars[:1]:
            values |= {"DML_TENSOR_DATA_TYPE": dtype, "DML_SCALAR_UNION": scalar}
            attributes = {
                f.name: values.get(f.c_type, (relu, relu) if f.count_field else relu) for f in struct.attributes
            }
            desc = OperatorDesc(name, (tensor,) * len(struct.inputs), (tensor,) * len(struct.outputs), attributes)
            operators.append(Operator(name, desc, (0,) * len(desc.inputs), (1,) * len(desc.outputs)))
    buffers = Buffer("x", "input", tensor), Buffer("y", "output", tensor)
    variant = Variant(None, "nchw", "fp32", "6.4", buffers, (Partition(tuple(operators), (0,), (1,)),), 0, 0, 0)
    x, y = (Port(name, DType.FLOAT32, (1, n)) for name in "xy")
    return Program("every operator", {"n": 4}, (), (x,), (y,), (variant,))


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    dmlc.generate(SUPERRES, folder, precision="fp16", pixels="bgra8", embed_weights=True)
    dmlc.generate(every_operator(), folder)
    nodes = {f"{name}'": {"op": "relu", "in": name} for name in AWKWARD}
    awkward = dmlc.compile(spec_for(dict.fromkeys(AWKWARD, random(2)), nodes, outputs=list(nodes), dims={"int": 1}))
    dmlc.generate(replace(awkward, name="2 \\\n*/"), folder)
    dmlc.generate(spec_for({}, {"c": {"op": "constant", "value": [1, 2]}}), folder, name="main")
    return folder


@pytest.mark.xdist_group("cpp syntax")
@pytest.mark.parametrize("compiler", ["g++", "clang++", MINGW])
def test_the_output_compiles_without_warnings(compilers, output, compiler):
    sources = sorted(output.glob("*.cpp"))
    assert len(sources) == 5
    run([tool(compiler), *compilers[compiler], "-fsyntax-only", "-I", output, *sources])


@pytest.mark.xdist_group("cpp syntax")
@pytest.mark.parametrize("compiler", ["g++", MINGW])
def test_no_macro_can_be_a_members_name(compilers, output, compiler):
    text = run([tool(compiler), *compilers[compiler], "-std=gnu++17", "-dM", "-E", output / "superres_graph.cpp"])
    macros = {name for name, body in re.findall(r"^#define ([a-z][a-z0-9_]*) (.*)$", text, re.M) if body != name}
    assert "interface" in macros and macros <= RESERVED


def test_output_is_the_same_from_run_to_run_and_from_any_folder(tmp_path):
    shutil.copytree(SUPERRES.parent, tmp_path / "elsewhere")
    for seed, model in enumerate([SUPERRES, tmp_path / "elsewhere" / SUPERRES.name]):
        command = [sys.executable, "-m", "dmlc", "compile", model, "-o", tmp_path / str(seed), "--precision", "fp16"]
        run(command, env=os.environ | {"PYTHONHASHSEED": str(seed)})
    first, second = ({file.name: file.read_bytes() for file in (tmp_path / n).iterdir()} for n in "01")
    assert first == second and len(first) == 7


def test_four_variants_share_one_copy_of_the_weights(tmp_path):
    program = dmlc.compile(SUPERRES, precision="fp16")
    dmlc.generate(program, tmp_path)
    assert len(program.variants) == 4
    assert (tmp_path / "superres_graph.weights").stat().st_size <= 24 + program.variants[-1].weight_bytes


def test_no_function_grows_with_the_graph(tmp_path):
    spec = spec_for({"x": random(2)}, {"chain": {"op": "tanh", "in": "x", "repeat": 1000}})
    source = dmlc.generate(spec, tmp_path)[0].read_text()
    assert source.count("b.add(") == 1000
    assert max(function.count("b.add(") for function in source.split("\n}\n")) <= 16


def test_a_python_function_is_refused_by_name(tmp_path):
    spec = spec_for({"x": random(2)}, {"mine": {"op": "noisy", "in": "x"}})
    with pytest.raises(dmlc.Error, match=r"model:\d+:\d+: mine is a Python function, which C\+\+ cannot call"):
        dmlc.generate(spec, tmp_path, custom={"noisy": dmlc.Function(np.negative)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--emit", "ccp"], "did you mean 'cpp'"),
        (["--emit", "pydirectml", "--embed-weights"], "are for C++"),
        (["--emit", "pydirectml", "--precision", "fp16"], "only the precision fp32"),
        (["-D", "depth=3"], "no dimension 'depth'"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    result = cli("compile", SUPERRES, "-o", tmp_path / "out", *options)
    assert result.exit_code == 2 and message in result.output and not (tmp_path / "out").exists()


def test_a_projects_own_cmakelists_is_not_overwritten(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    result = cli("compile", SUPERRES, "-o", tmp_path)
    assert result.exit_code == 2 and "was not written by dmlc" in result.output
    assert [file.read_text() for file in tmp_path.iterdir()] == ["project(mine)"]
