"""Fuzzes dmlc's own parsers. Whatever they are given, nothing but dmlc.Error may escape.

    pip install atheris
    python tools/fuzz.py spec corpus -max_total_time=300

The corpus folder is seeded with valid files, and further options are libFuzzer's. tests/test_fuzz.py replays what
this has found, and mutates the same seeds without atheris.
"""

import hashlib
import io
import json
import struct
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["dmlc"]) if __name__ == "__main__" else nullcontext():
    import numpy as np
    import safetensors.numpy

    import dmlc
    from dmlc.compiler import compile
    from dmlc.dims import symbol
    from dmlc.dml import saved
    from dmlc.frontend.onnx import reader  # noqa: F401  (imported here to be instrumented)
    from dmlc.frontend.spec import reader as spec_reader  # noqa: F401
    from dmlc.frontend.spec.arithmetic import calculate
    from dmlc.golden.runner import run_case, updated
    from dmlc.golden.suite import Suite
    from dmlc.tuning_records import Tuning, save_tuning

LINEAR = b"dmlc: 1\ndims: {n: 2}\nweights: {seed: 0}\ninputs: {x: [n, 3]}\nnodes: {y: {op: linear, features: 2}}\n"
WEIGHTS = {"y.weight": np.ones((2, 3), np.float32), "y.bias": np.ones(2, np.float32)}
RICH = b"""\
dmlc: 1
name: rich
dims: {h: 6, w: 8}
requires: [h >= 2]
weights: {seed: 0}
ownership: {default: dml, "a.*": app}
x-same: &same {padding: same}
inputs:
  image: {shape: [1, 3, h, 2*w], dtype: fp32, range: [0, 1], image: rgb, mean: [0.5, 0.5, 0.5], std: 2}
  total: [1, 4]
blocks:
  layer:
    params: {channels: int, kernel: 3, act: relu}
    nodes:
      conv: {<<: *same, op: conv, channels: channels, kernel: kernel, bias: 0.5}
      act: {op: act}
nodes:
  a: {op: layer, in: image, channels: 4, repeat: 2}
  b: {op: upsample, factor: 2}
  c: {op: reshape, shape: [1, 4, -1]}
  d: {op: top_k, k: 1, out: [best, at]}
  e: {op: reshape, in: best, shape: [1, (7+1)//2]}
  f: {op: add, in: [e, total]}
  g: {op: mul, in: [f, [1, 2, 3, 1e-5]]}
outputs: {y: {from: g, dtype: half}, next: f}
state: {total: {from: next, initial: 1}}
"""
ONNX = """<ir_version: 10, opset_import: ["": 18]>
g (float[n, 2] x) => (float[n, 2] y) <int64[2] shape = {-1, 2}> {
  a = Gemm<transB = 1>(x, w)  b = Reshape(a, shape)  y = Softmax<axis = 1>(b)
}"""


class Parser(NamedTuple):
    """Both work in a folder of their own."""

    seeds: Callable[[Path], list[bytes]]
    read: Callable[[Path, bytes], Any]

    def accepts(self, folder: Path, data: bytes) -> bool:
        with warnings.catch_warnings(action="ignore"), suppress(dmlc.Error):
            self.read(folder, data)
            return True
        return False


def _written(path: Path, data: bytes) -> Path:
    """A new file, since the old one may still be mapped."""
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path


def _weights(name: str) -> Callable[[Path, bytes], Any]:
    return lambda folder, data: compile(LINEAR, weights=_written(folder / name, data), vendor="amd")


def _sample_weights(_: Path) -> list[bytes]:
    tensors = (struct.pack(f"<I{len(k)}sI", len(k), k.encode(), x.size) + x.tobytes() for k, x in WEIGHTS.items())
    return [struct.pack("<I", len(WEIGHTS)) + b"".join(tensors)]


def _program_bodies(_: Path) -> list[bytes]:
    """Without the prefix, whose checksum would stop every mutation. The table ends at a zero byte."""
    bodies = []
    for spec in (LINEAR, RICH):
        _, table, *arrays = saved._chunks(compile(spec, vendor="amd"))
        bodies.append(b"".join([table, b"\0", *arrays]))
    return bodies


def _read_program(_folder: Path, body: bytes) -> Any:
    table, _, arrays = body.partition(b"\0")
    digest = hashlib.sha256(table + arrays).digest()
    prefix = saved._PREFIX.pack(saved.MAGIC, saved.FORMAT_VERSION, len(table), len(arrays), digest)
    return saved.load(prefix + table + arrays)


@cache
def _suite(folder: Path) -> Suite:
    return Suite(_written(folder / "tested.yaml", LINEAR), vendor="amd", precision="fp32", ownership="dml")


def _manifests(folder: Path) -> list[bytes]:
    """Only a golden file's manifest is ours to parse. The archive around it is NumPy's."""
    suite = _suite(folder)
    return [np.load(io.BytesIO(updated(suite, suite.cases)[0] or b""))["manifest"].tobytes()]


def _read_golden(folder: Path, manifest: bytes) -> Any:
    suite = _suite(folder)
    vars(suite).pop("records", None)
    suite.golden_path.parent.mkdir(exist_ok=True)
    np.savez(suite.golden_path, manifest=np.frombuffer(manifest, np.uint8), case0_output0=np.ones((2, 2), np.float32))
    return list(run_case(suite, suite.cases[0], [dmlc.open_device("cpu")])), updated(suite, suite.cases)


def _tunings(folder: Path) -> list[bytes]:
    tuning = Tuning("amd", "fp32", "nhwc", ("thin_outputs",), 2, "on paper")
    return [json.dumps(json.loads(save_tuning(folder / "seed.yaml", tuning).read_bytes())).encode()]


def _read_tuning(folder: Path, data: bytes) -> Any:
    _written(folder / "net.yaml.tuning", data)
    return compile(_written(folder / "net.yaml", LINEAR), vendor="amd")


def _onnx_models(_: Path) -> list[bytes]:
    import onnx.parser

    model = onnx.parser.parse_model(ONNX)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2, dtype=np.float32), "w"))
    return [model.SerializeToString()[1:]]


PARSERS = {
    "spec": Parser(lambda _: [LINEAR, RICH], lambda _, data: compile(data, vendor="amd")),
    "size": Parser(
        lambda _: [b"(w+1)//2*h - h%3", b"-1/255 + 2e-3*.inf"],
        lambda _, data: calculate(data.decode(errors="replace"), {"h": symbol("h", 5), "w": symbol("w", 8)}),
    ),
    "bin": Parser(_sample_weights, _weights("w.bin")),
    "safetensors": Parser(lambda _: [safetensors.numpy.save(WEIGHTS)], _weights("w.safetensors")),
    "program": Parser(_program_bodies, _read_program),
    "golden": Parser(_manifests, _read_golden),
    "tuning": Parser(_tunings, _read_tuning),
    # The first byte is what tells an ONNX model from a spec.
    "onnx": Parser(_onnx_models, lambda _, data: compile(b"\x08" + data, vendor="amd")),
}


def main() -> None:
    parser, corpus = PARSERS[sys.argv.pop(1)], Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(parser.seeds(Path(folder))):
            (corpus / f"seed{number}").write_bytes(seed)
        atheris.Setup(sys.argv, lambda data: parser.accepts(Path(folder), data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
