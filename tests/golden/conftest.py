import numpy as np
import pytest

from tests.support import cli, random

SPEC = """\
dmlc: 1
dims: {height: 200, width: 300}
weights: w.npz
inputs:
  image: {shape: [1, 3, height, width], range: [0, 1], image: rgb}
nodes:
  first:  {op: conv, channels: 8, kernel: 3, padding: 1}
  act:    {op: leaky_relu, alpha: 0.1}
  second: {op: conv, channels: 8, kernel: 3, padding: 1}
  bend:   {op: tanh}
  size:   {op: abs}
  result: {op: conv, channels: 3, kernel: 1}
outputs: [result]
"""
SHAPES = {"first": (8, 3, 3, 3), "second": (8, 8, 3, 3), "result": (3, 8, 1, 1)}


class Project:
    """A spec with its weights, in the current folder."""

    def __init__(self, folder):
        self.spec, self.golden = folder / "net.yaml", folder / "goldens" / "net.npz"
        self.weights = {f"{name}.weight": random(*shape) / 5 for name, shape in SHAPES.items()}
        self.weights |= {f"{name}.bias": random(shape[0]) / 5 for name, shape in SHAPES.items()}
        self.save_weights()
        self.write_tests("{small: {dims: {height: 9, width: 12}}}")

    def save_weights(self):
        np.savez(self.spec.with_name("w.npz"), **self.weights)

    def write_tests(self, section):
        self.spec.write_text(f"{SPEC}tests: {section}\n", encoding="utf-8")

    def edit(self, old, new):
        self.spec.write_text(self.spec.read_text().replace(old, new))

    def test(self, *arguments, status=0):
        result = cli("test", self.spec.name, *arguments)
        assert result.exit_code == status, result.output
        return result.output


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def recorded(project):
    project.test("--update")
    return project
