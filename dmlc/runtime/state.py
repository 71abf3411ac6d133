"""What one run leaves on the device for the next."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dmlc.dims import Expr
from dmlc.dml.program import Program, find_port, specialize
from dmlc.errors import Error
from dmlc.runtime.device import Device, Memory
from dmlc.runtime.queue import Queue
from dmlc.runtime.tensors import Layout, converted, read


class StateStore(Mapping[str, np.ndarray]):
    """A session's state, by input name. Reading and writing keep their place among queued runs."""

    def __init__(self, program: Program, device: Device) -> None:
        self._device, self._queue = device, Queue.of(device)
        self._pairs = {pair.input: pair for pair in program.state}
        self._ports = {port.name: port for port in program.inputs if port.name in self._pairs}
        self._layouts = {name: Layout(specialize(port, program.dims)) for name, port in self._ports.items()}
        # The memory that the next run reads and writes, by port name, and the same for the run after it.
        self._turns: list[tuple[dict[str, Memory], dict[str, Memory]]] = [({}, {}), ({}, {})]
        # Values that are yet to be uploaded.
        self._written: dict[str, np.ndarray] = {}
        self.reset()

    def __len__(self) -> int:
        return len(self._pairs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __contains__(self, name: object) -> bool:
        return name in self._pairs

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read([name])[name]

    def __setitem__(self, name: str, values: Any) -> None:
        self.update({name: values})

    def read(self, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """Copies of several tensors, by default all, from one moment and with one wait."""
        names = self._known(self._pairs if names is None else names)
        with self._queue:
            layouts = self._layouts
            written = {name: self._written[name] for name in names if name in self._written}
            stored = [name for name in names if name not in written]
            data = read(self._device, [(self._turns[0][0][name], layouts[name].size) for name in stored])
        found = {name: layouts[name].decode(array) for name, array in zip(stored, data())}
        found |= {name: x.copy() if x.ndim else np.full(layouts[name].shape, x) for name, x in written.items()}
        return {name: found[name] for name in names}

    def update(self, values: Mapping[str, Any]) -> None:
        """Set tensors for the next run. A single number fills one."""
        arrays = {}
        for name in self._known(values):
            port = self._ports[name]
            arrays[name] = array = converted(values[name], port, f"the state {name!r}").copy()
            fits = all(isinstance(size, Expr) or size == given for size, given in zip(port.shape, array.shape))
            if array.ndim and not (fits and array.ndim == len(port.shape)):
                raise Error(f"the state {name!r} must have shape {list(port.shape)}, not {list(array.shape)}")
        with self._queue:
            self._written.update(arrays)

    def reset(self) -> None:
        """Go back to the initial values. The next run may then have other sizes."""
        initial = {name: 0 if pair.initial is None else pair.initial for name, pair in self._pairs.items()}
        with self._queue:
            self._written = {name: np.asarray(x, self._ports[name].numpy) for name, x in initial.items()}

    def bind(self, layouts: dict[str, Layout]) -> tuple[dict[str, Memory], dict[str, Memory]]:
        """With the queue held: the memory that a run at these sizes reads and writes."""
        if layouts is not self._layouts:
            self._resize(layouts)
        for name, array in self._written.items():
            if array.ndim and array.shape != layouts[name].shape:
                raise Error(
                    f"the state {name!r} was set with shape {list(array.shape)}, and this run needs {layouts[name]}"
                )
            if layouts[name].size:
                self._device.upload(
                    self._turns[0][0][name], layouts[name].encode(np.broadcast_to(array, layouts[name].shape))
                )
        self._written.clear()
        return self._turns[0]

    def advance(self) -> None:
        self._turns.reverse()

    def _resize(self, layouts: dict[str, Layout]) -> None:
        changed = [x for x in layouts if x not in self._turns[0][0] or layouts[x].shape != self._layouts[x].shape]
        for name in changed:
            if name not in self._written:
                problem = f"the state {name!r} is {self._layouts[name]}, and these inputs need {layouts[name]}"
                raise Error(problem, hint="call session.state.reset() before changing its size")
        fresh = {name: [self._device.allocate(max(layouts[name].size, 4)) for _ in self._turns] for name in changed}
        for name, pair in fresh.items():
            for turn, (inputs, outputs) in enumerate(self._turns):
                inputs[name], outputs[self._pairs[name].output] = pair[turn], pair[1 - turn]
        self._layouts = layouts

    def _known(self, names: Iterable[str]) -> list[str]:
        return [name if name in self._ports else find_port(self._ports.values(), name, "state").name for name in names]
