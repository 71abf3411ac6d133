"""Memory and queues: work runs on PyTorch's current stream, and large transfers overlap it on two more."""

import gc
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from dmlc.dml.program import Capabilities, Variant
from dmlc.errors import DeviceError, Error
from dmlc.runtime.cuda.executable import CudaExecutable
from dmlc.runtime.device import Device, Executable

# What DirectML asks of a binding, and vector loads too.
_ALIGNMENT = 16
# Results in pinned memory save a copy. A caller who keeps them all gets ordinary arrays after this many.
_MOST_PINNED_RESULTS = 32
# Up to this many bytes, ordering a transfer on another stream takes longer than the transfer does.
_SAME_STREAM = 2 * 2**20
# And up to this many, so does finding pinned memory for it.
_PAGEABLE = 128 * 1024


class Block:
    """Bytes on the device, with what a later use of them has to wait for."""

    def __init__(self, data: torch.Tensor, used: Any) -> None:
        self.data, self.address = data, data.data_ptr()
        # Events that follow its last use by the compute stream, and its last transfer.
        self.used = used
        self.transferred: Any = None

    def first(self, size: int) -> torch.Tensor:
        return self.data if size == self.data.numel() else self.data[:size]


@dataclass
class _Ticket:
    done: bool = True
    events: list[Any] = field(default_factory=list)
    # The caller's memory for a download, and the pinned memory that the GPU fills.
    staged: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)


class CudaDevice(Device):
    """`torch_device` is a PyTorch device such as "cuda:1"; "cpu" runs the same steps without a GPU.

    `fuse` generates kernels with Triton, which is the default where that is installed and supports the GPU.
    Without a GPU it needs Triton's interpreter, TRITON_INTERPRET=1.
    """

    name = "cuda"
    capabilities = Capabilities(vendor="nvidia", device="cuda")

    def __init__(self, torch_device: str = "cuda", fuse: bool | None = None) -> None:
        self.torch_device = torch.device(torch_device)
        self.on_gpu = self.torch_device.type == "cuda"
        self.description = f"PyTorch {torch.__version__} on the CPU"
        self.fuses = bool(fuse)
        self._unfinished: deque[_Ticket] = deque()
        self._ticket = _Ticket()
        self._lent: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self._finishing = threading.Lock()
        # Recorded only once a transfer or a ticket needs it, so that dispatches follow each other closely.
        self._computed: Any = None
        if not self.on_gpu:
            return
        if (self.torch_device.index or 0) >= torch.cuda.device_count():
            reason = "finds no such NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
            raise DeviceError(
                f"cannot open {torch_device}: PyTorch {torch.__version__} {reason}", hint="use --device cpu"
            )
        self.torch_device = torch.empty(0, device=self.torch_device).device
        self.description = f"{torch.cuda.get_device_name(self.torch_device)}, PyTorch {torch.__version__}"
        self._uploads, self._downloads, self._captures = (torch.cuda.Stream(self.torch_device) for _ in range(3))
        self._computed = torch.cuda.Event()
        if fuse is None:
            self.fuses = bool(find_spec("triton")) and torch.cuda.get_device_capability(self.torch_device) >= (8, 0)

    def load(self, variant: Variant) -> Executable:
        with self.computing():
            return CudaExecutable(self, variant)

    def allocate(self, size: int) -> Block:
        try:
            return Block(torch.empty(size, dtype=torch.uint8, device=self.torch_device), self._computed)
        except torch.OutOfMemoryError:
            raise DeviceError(f"out of GPU memory: {size:,} bytes are needed") from None

    def wrap(self, native: Any, size: int) -> Block:
        tensor = native.detach() if isinstance(native, torch.Tensor) else torch.from_dlpack(native)
        if tensor.device != self.torch_device:
            raise Error(f"a wrapped tensor must be on {self.torch_device}, not {tensor.device}")
        if not tensor.is_contiguous() or tensor.nbytes < size or tensor.data_ptr() % _ALIGNMENT:
            raise Error(f"a wrapped tensor must be contiguous, aligned to {_ALIGNMENT} bytes and hold {size:,} bytes")
        return Block(tensor.reshape(-1).view(torch.uint8), self._computed)

    def native(self, memory: Block) -> torch.Tensor:
        self.acquire([memory])
        return memory.data

    def host_bytes(self, size: int) -> np.ndarray:
        if not self.on_gpu or size <= _PAGEABLE or len(self._lent) >= _MOST_PINNED_RESULTS:
            return super().host_bytes(size)
        array = _pinned(size).numpy()
        self._lent[id(array)] = array
        return array

    def upload(self, target: Block, data: np.ndarray) -> None:
        if not self.on_gpu:
            target.data.numpy()[: data.size] = data
            return
        if data.size <= _PAGEABLE:
            # The copy is in pageable memory even if `data` is pinned, so CUDA has read it by the time it returns.
            staged = torch.from_numpy(data.copy())
        else:
            # PyTorch copies on several threads, and NumPy on one.
            staged = _pinned(data.size).copy_(torch.from_numpy(np.require(data, requirements=["C", "W"])))
        self._transfer(target, self._uploads, target.first(data.size), staged)

    def download(self, source: Block, into: np.ndarray) -> None:
        if not self.on_gpu:
            into[:] = source.data.numpy()[: into.size]
            return
        final = torch.from_numpy(into)
        staged = final if into.size > _PAGEABLE and final.is_pinned() else _pinned(into.size)
        self._transfer(source, self._downloads, staged, source.first(into.size))
        self._ticket.staged.append((final, staged))

    def copy(self, target: Block, source: Block, size: int, target_offset: int = 0, source_offset: int = 0) -> None:
        self.acquire([target, source])
        target.data[target_offset:][:size].copy_(source.data[source_offset:][:size])

    def submit(self) -> Any:
        ticket, self._ticket = self._ticket, _Ticket()
        if self.on_gpu:
            ticket.events.append(self._record_computed())
            ticket.done = False
            self._unfinished.append(ticket)
        return ticket

    def wait(self, ticket: Any) -> None:
        with self._finishing:
            while not ticket.done:
                oldest = self._unfinished[0]
                for event in oldest.events:
                    event.synchronize()
                for into, staged in oldest.staged:
                    if into is not staged:
                        into.copy_(staged)
                oldest.staged.clear()
                self._unfinished.popleft().done = True

    def close(self) -> None:
        self.wait(self.submit())

    def acquire(self, blocks: Iterable[Block]) -> None:
        """Order the compute stream's next work after the transfers of `blocks`."""
        for block in blocks:
            if block.transferred is not None:
                self._current_stream().wait_event(block.transferred)
            block.used, block.transferred = self._computed, None

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Select this GPU, and keep fp32 exact: PyTorch lets cuDNN round it to TF32."""
        backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
        before = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "ieee"
            with torch.no_grad(), torch.cuda.device(self.torch_device if self.on_gpu else -1), self.torch_device:
                yield
        except torch.OutOfMemoryError as error:
            raise DeviceError(str(error).split(". GPU")[0]) from None
        finally:
            for backend, precision in zip(backends, before):
                backend.fp32_precision = precision

    def capture(self, run: Callable[[], None], pool: Any = None) -> torch.cuda.CUDAGraph:
        """Record what `run` queues. `torch.cuda.graph` would also drain the GPU and empty the allocator."""
        graph = torch.cuda.CUDAGraph()
        with ExitStack() as stack:
            if gc.isenabled():  # Freeing another graph would spoil the capture.
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.cuda.stream(self._captures))
            graph.capture_begin(pool, capture_error_mode="thread_local")
            stack.callback(graph.capture_end)
            run()
        return graph

    def _record_computed(self) -> Any:
        event, self._computed = self._computed, torch.cuda.Event()
        event.record(self._current_stream())
        return event

    def _current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.torch_device.index)

    def _transfer(self, block: Block, stream: torch.cuda.Stream, target: torch.Tensor, source: torch.Tensor) -> None:
        """One of the two tensors is the block's. A large transfer goes on `stream`."""
        if source.numel() <= _SAME_STREAM:
            self.acquire([block])
            target.copy_(source, non_blocking=True)
            return
        stream.wait_event(self._record_computed() if block.used is self._computed else block.used)
        if block.transferred is not None:
            stream.wait_event(block.transferred)
        with torch.cuda.stream(stream):
            target.copy_(source, non_blocking=True)
        block.data.record_stream(stream)
        block.transferred = stream.record_event()
        self._ticket.events.append(block.transferred)


def _pinned(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
