"""The CMake function, and the generated CMakeLists.txt."""

import numpy as np

import dmlc
from tests.cpp.cmake import build, configure
from tests.support import cli

SPEC = """
dmlc: 1
weights: my weights.npz
inputs: {x: {shape: [1, 2]}}
nodes: {y: {op: linear, in: x, features: 2, bias: false}}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(app LANGUAGES CXX)
include("{module}")
add_executable(app main.cpp)
dmlc_add_graph(app MODEL "My Net.yaml" OPTIONS --vendor amd)
"""


def write_model(folder):
    folder.mkdir(exist_ok=True)
    (folder / "My Net.yaml").write_text(SPEC)
    np.savez(folder / "my weights.npz", **{"y.weight": np.ones((2, 2), np.float32)})
    return folder / "My Net.yaml"


def test_the_function_deploys_its_files_and_follows_the_spec_and_its_weights(tmp_path):
    source, package = tmp_path / "my app", tmp_path / "package"
    model = write_model(source)
    (source / "CMakeLists.txt").write_text(PROJECT.format(module=cli("compile", "--cmake-module").output.strip()))
    (source / "main.cpp").write_text('#include "my_net_graph.h"\nint main() { MyNetGraph graph; }\n')
    for architecture in ("x64", "arm64"):
        (package / f"bin/{architecture}-linux").mkdir(parents=True)
        (package / f"bin/{architecture}-linux/libdirectml.so").write_text("a placeholder")
    folder = configure(source, tmp_path / "build", DMLC_DIRECTML_REDIST=package)
    build(folder)
    assert (folder / "libdirectml.so").read_text() == "a placeholder"
    assert "no work to do" in build(folder)

    before = (folder / "my_net_graph.weights").read_bytes()
    np.savez(source / "my weights.npz", **{"y.weight": np.eye(2, dtype=np.float32)})
    build(folder)
    assert (folder / "my_net_graph.weights").read_bytes() != before
    model.write_text(SPEC + "precision: fp16\n")
    assert "Compiling the graph my_net" in build(folder, "--", "-n")


def test_the_generated_folder_builds_by_itself(tmp_path):
    model = write_model(tmp_path)
    assert cli("test", model, "--update").exit_code == 0
    dmlc.generate(model, tmp_path / "out", tests=True, embed_weights=True)
    folder = configure(tmp_path / "out", tmp_path / "build")
    build(folder)
    assert (folder / "my_net_graph_test").exists()
