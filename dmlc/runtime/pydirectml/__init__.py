"""The `pydirectml` device: it runs the module that `--emit pydirectml` writes, on Microsoft's bindings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from dmlc.dml.memory import store, view
from dmlc.dml.program import Capabilities, Port, Program, Variant
from dmlc.emit.pydirectml import SETTINGS, module
from dmlc.errors import DeviceError
from dmlc.runtime.cpu.device import CpuDevice
from dmlc.runtime.device import Executable, Memory


class PyDirectMLDevice(CpuDevice):
    """The bindings take and give host arrays, so its memory is the `cpu` device's."""

    name = "pydirectml"
    capabilities = Capabilities(fp16=False, layout="nchw")
    compile_settings = SETTINGS

    def __init__(self, use_gpu: bool = True, debug: bool = False) -> None:
        try:
            bindings = import_module("pydirectml")
        except ImportError as error:
            hint = "build them as docs/pydirectml.md describes, or use --device directml, which needs no build"
            raise DeviceError(f"Microsoft's pydirectml bindings cannot be imported ({error})", hint=hint) from error
        with _reported("open a device"):
            self._device = bindings.Device(use_gpu=use_gpu, use_debug_layer=debug)
        self.description = repr(self._device)

    def load(self, variant: Variant) -> Executable:
        return _Module(variant, self._device)


open_device = PyDirectMLDevice


class _Module(Executable):
    def __init__(self, variant: Variant, device: Any) -> None:
        self._inputs, self._outputs = variant.with_role("input"), variant.with_role("output")
        inputs, outputs = (
            tuple(Port(buffer.name, buffer.tensor.dtype, buffer.tensor.sizes) for buffer in side)
            for side in (self._inputs, self._outputs)
        )
        source, weights = module(Program("model", {}, (), inputs, outputs, (variant,)), "model_graph")
        namespace: dict[str, Any] = {"__name__": "model_graph"}
        exec(compile(source, "<pydirectml module>", "exec"), namespace)
        with _reported("compile the graph"):
            self._graph = namespace["Graph"](device=device, weights=weights)

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        arrays: dict[str, np.ndarray] = {x.name: view(inputs[x.name], x.tensor) for x in self._inputs}
        with _reported("run the graph"):
            results = self._graph.run(arrays)
        for output in self._outputs:
            store(outputs[output.name], output.tensor, results[output.name])


@contextmanager
def _reported(action: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DeviceError(f"pydirectml cannot {action}: {error}") from error
