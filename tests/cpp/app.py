"""Builds generated C++ against the stand-in, and drives it from Python."""

import ctypes
import json
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmlc.dml import schema
from dmlc.emit.cpp import describe
from dmlc.generator import generate
from dmlc.tensor import DType
from tests.standin import StandIn
from tests.standin.build import library
from tests.standin.program import build_program

LAYOUTS = [None, "nchw", "nhwc"]
PRECISIONS = [None, "fp16", "fp32"]
_DTYPES = {number: name for name, number in schema.ENUMS["DML_TENSOR_DATA_TYPE"].items()}


class Failure(Exception):
    """A failed dmlc::Status."""


def build_on_standin(folder, sources, flags=()):
    """A shared library of `sources` that finds the stand-in wherever it asks for a system library."""
    for name in ("libdirectml.so", "libd3d12.so", "libdxcore.so"):
        (folder / name).symlink_to(library())
    return build_program(sources, folder / "app.so", [f"-I{folder}", f"-Wl,-rpath,{folder}", *flags])


class Built:
    """Several Programs, by name, in one library. With `unity`, all are compiled as one source file."""

    def __init__(self, folder, programs, embedded=(), unity=False):
        self.folder, self.programs, self.embedded = folder, programs, embedded
        for name, program in programs.items():
            generate(program, folder, name=name, embed_weights=name in embedded)
        classes = {name: describe(program, name)["class_name"] for name, program in programs.items()}
        includes = "".join(f'#include "{name}_graph.{"cpp" if unity else "h"}"\n' for name in programs)
        each = " ".join(f'X("{name}", {cls})' for name, cls in classes.items())
        (folder / "graphs.inc").write_text(f"{includes}#define FOR_EACH_GRAPH(X) {each}\n")
        sources = [Path(__file__).with_name("app.cpp"), *([] if unity else folder.glob("*.cpp"))]
        # With its own copy of the standard library, all of its allocations go through its operator new.
        self.exports = ctypes.CDLL(
            str(build_on_standin(folder, sources, ["-static-libstdc++", "-Wl,--exclude-libs,ALL"]))
        )
        self.exports.graph_new.restype = c_void_p
        self.exports.allocation_count.restype = c_size_t

    @contextmanager
    def app(self, **adapter):
        with StandIn(**adapter) as machine:
            try:
                yield App(self, machine)
            finally:
                self.exports.app_close()


class Buffer(ctypes.Structure):
    _fields_ = [("resource", c_void_p), ("offset", c_uint64)]


class Tensor(NamedTuple):
    dtype: np.dtype
    size: int
    shape: tuple
    strides: tuple

    def view(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, 0, [n * self.dtype.itemsize for n in self.strides])


class App:
    def __init__(self, built, machine):
        self.built, self.machine, self.exports = built, machine, built.exports
        self.call("app_open")

    def text(self, name, *arguments):
        function = getattr(self.exports, name)
        function.restype = c_char_p
        return function(*arguments)

    def call(self, name, *arguments):
        if message := self.text(name, *arguments):
            raise Failure(message.decode())

    def finish(self):
        self.call("app_finish")

    def allocate(self, size):
        buffer = Buffer()
        self.call("app_allocate", size, byref(buffer))
        return buffer

    def upload(self, tensor, values):
        buffer, memory = self.allocate(tensor.size), np.zeros(tensor.size, np.uint8)
        if tensor.size:
            tensor.view(memory)[...] = values
        self.call("app_write", byref(buffer), c_void_p(memory.ctypes.data), tensor.size)
        return buffer

    def read(self, tensor, buffer):
        memory = np.zeros(tensor.size, np.uint8)
        self.call("app_read", byref(buffer), c_void_p(memory.ctypes.data), tensor.size)
        return tensor.view(memory)

    def graph(self, name, *dims, **options):
        """A graph that is created, with its initialization recorded."""
        graph = Graph(self, name)
        graph.create(*dims, **options)
        graph.call("initialize")
        return graph


class Graph:
    def __init__(self, app, name):
        self.app, self.name, self.frame = app, name, 0
        self.handle = c_void_p(app.exports.graph_new(name.encode()))

    def call(self, method, *arguments):
        self.app.call(f"graph_{method}", self.handle, *arguments)

    def create(self, *dims, weights=None, frames=3, layout=None, precision=None, lent=False):
        if self.name not in self.app.built.embedded:
            weights = str(weights or self.app.built.folder / f"{self.name}_graph.weights").encode()
        choices = frames, LAYOUTS.index(layout), PRECISIONS.index(precision), lent
        self.call("create", (c_uint32 * len(dims))(*dims), weights, *choices)
        self._describe()

    def resize(self, *dims):
        self.call("resize", (c_uint32 * len(dims))(*dims))
        self._describe()

    def _describe(self):
        *sides, layout, precision, self.partitions, self.descriptors, self.temporary_bytes = json.loads(
            self.app.text("graph_describe", self.handle)
        )
        self.variant = LAYOUTS[layout], PRECISIONS[precision]
        self.inputs, self.outputs, self.states = (
            [Tensor(DType(_DTYPES[dtype]).numpy, size, *zip(*axes)) for dtype, size, axes in side] for side in sides
        )

    def buffers(self, *arrays):
        inputs = [self.app.upload(tensor, array) for tensor, array in zip(self.inputs, arrays, strict=True)]
        return inputs, [self.app.allocate(tensor.size) for tensor in self.outputs]

    def dispatch(self, inputs, outputs, partition=-1):
        self.call("dispatch", *((Buffer * len(side))(*side) for side in (inputs, outputs)), self.frame, partition)
        self.frame += partition in (-1, self.partitions - 1)

    def record(self, *arrays):
        """Record a run, and give a function that waits for its outputs."""
        inputs, outputs = self.buffers(*arrays)
        self.dispatch(inputs, outputs)
        pairs = list(zip(self.outputs, outputs))
        return lambda: [self.app.read(*pair) for pair in pairs]

    def run(self, *arrays):
        return self.record(*arrays)()

    def state(self, index):
        buffer = Buffer()
        self.app.exports.graph_state_buffer(self.handle, index, byref(buffer))
        return self.app.read(self.states[index], buffer)
