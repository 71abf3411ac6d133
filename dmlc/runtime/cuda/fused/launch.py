"""Compiles generated source with Triton, and launches it."""

import hashlib
import linecache
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from subprocess import CalledProcessError
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

from dmlc.errors import Unsupported
from dmlc.runtime.cuda.fused.source import Argument, Gpu, Kernel
from dmlc.runtime.cuda.steps import Buffers, typed

_log = logging.getLogger(__name__)


def describe_gpu(device: torch.device) -> Gpu:
    if device.type == "cpu":
        return Gpu("interpreter", 90, 4, 227 * 1024, interpreted=True)
    found = torch.cuda.get_device_properties(device)
    try:
        shared_bytes = triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]
    except (RuntimeError, CalledProcessError) as error:  # It builds its launchers with a C compiler.
        raise Unsupported(f"Triton does not start: {error}") from None
    return Gpu(found.name, found.major * 10 + found.minor, found.multi_processor_count, shared_bytes)


def fingerprint(kernel: Kernel) -> str:
    """The same for kernels that compile to the same code."""
    parts = list(map(_parameter_type, kernel.arguments)), kernel.warps, kernel.stages
    return hashlib.sha256(f"{kernel.text}{parts}".encode()).hexdigest()


def compile_kernel(kernel: Kernel, gpu: Gpu) -> Any:
    # Triton reads a function's source back through `inspect`.
    path = f"<dmlc kernel {fingerprint(kernel)}>"
    linecache.cache[path] = len(kernel.text), None, kernel.text.splitlines(keepends=True), path
    names: dict[str, Any] = {"tl": triton.language, "__name__": "dmlc_kernel"}
    exec(compile(kernel.text, path, "exec", dont_inherit=True), names)
    function = triton.jit(names[kernel.label.split()[0]])
    if gpu.interpreted:
        return function
    types = [*map(_parameter_type, kernel.arguments), "i32", "i32"]
    aligned = {(at,): [["tt.divisibility", 16]] for at, name in enumerate(types) if name.startswith("*")}
    source = triton.compiler.ASTSource(function, dict(zip(function.arg_names, types)), attrs=aligned)
    options = {"num_warps": kernel.warps, "num_stages": kernel.stages, "launch_pdl": gpu.hopper}
    # From Triton 3.10 on, multiplies and adds are fused only if that is asked for.
    return triton.compile(source, GPUTarget("cuda", gpu.capability, 32), options | {"enable_fp_fusion": True})


class Launch:
    """A compiled kernel, with the tensors that are its own on the device."""

    def __init__(self, kernel: Kernel, compiled: Any, device: torch.device) -> None:
        self._kernel, self._compiled, self.label = kernel, compiled, kernel.label
        self._own = {
            x.identity: torch.zeros_like(x.memory, device=device) if x.memory.is_meta else x.memory.to(device)
            for x in kernel.arguments
            if isinstance(x.memory, torch.Tensor)
        }

    def __call__(self, buffers: Buffers, waits: bool = True) -> None:
        arguments: list[Any] = []
        for x in self._kernel.arguments:
            data = typed(buffers[x.memory], x.dtype) if isinstance(x.memory, int) else self._own[x.identity]
            if x.block:
                arguments.append(TensorDescriptor(data, list(x.sizes), list(x.strides), list(x.block)))
            else:
                arguments.append(data[x.start :])
        self._compiled[self._kernel.programs, 1, 1](*arguments, int(waits), self._kernel.span)


class Loader:
    """Compiles kernels side by side, each only once."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._gpu = device, describe_gpu(device)
        # The compiled kernel, or why there is none: some tilings need more than the GPU has.
        self._compiled: dict[str, Any] = {}

    def compile(self, kernels: Iterable[Kernel]) -> None:
        new = {key: kernel for kernel in kernels if (key := fingerprint(kernel)) not in self._compiled}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self._compiled.update(zip(new, pool.map(self._loaded, new.values())))

    def can_launch(self, kernel: Kernel) -> bool:
        return not isinstance(self._compiled[fingerprint(kernel)], Exception)

    def launch(self, kernel: Kernel) -> Launch:
        compiled = self._compiled[fingerprint(kernel)]
        if isinstance(compiled, Exception):
            raise Unsupported(f"Triton cannot compile a kernel: {compiled}")
        return Launch(kernel, compiled, self._device)

    def _loaded(self, kernel: Kernel) -> Any:
        try:
            compiled = compile_kernel(kernel, self._gpu)
            if not self._gpu.interpreted:
                with torch.cuda.device(self._device):
                    compiled[1, 1, 1]  # Indexing loads the code onto the GPU.
        except (triton.TritonError, RuntimeError) as error:
            _log.debug("%s: %s", kernel.label, error)
            return error
        return compiled


def _parameter_type(argument: Argument) -> str:
    name = argument.dtype.value.replace("float", "fp").replace("uint", "u").replace("int", "i")
    return f"tensordesc<{name}{list(argument.block)}>" if argument.block else f"*{name}"
