"""A call to a Python function, which the session makes on the host between two partitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dmlc.dims import Shape, hints
from dmlc.errors import Error
from dmlc.op import Array, Namespace, Op
from dmlc.tensor import DType, TensorType


class Call(Op):
    runs_on_host = True
    numpy_only = True
    operator: str
    # None in a saved Program, which holds no code.
    function: Callable[..., Any] | None
    attributes: tuple[tuple[str, Any], ...]
    # The types that the model gave it, which hold whatever the passes do around it.
    takes: tuple[tuple[DType, Shape], ...]
    gives: tuple[tuple[DType, Shape], ...]

    @staticmethod
    def key(name: str) -> str:
        """What two spellings of one operator's name have in common."""
        return name.lower().replace("_", "")

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return [TensorType(*pair) for pair in self.gives]

    def compute(self, xp: Namespace, *inputs: Array) -> Sequence[Array]:
        arrays = [x.astype(dtype.numpy).reshape(hints(shape)) for x, (dtype, shape) in zip(inputs, self.takes)]
        assert self.function
        try:
            result = self.function(*arrays, **dict(self.attributes))
            results = [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]
        except Exception as error:
            raise Error(f"the custom operator {self.operator!r} failed: {error!r}") from error
        found, promised = [list(x.shape) for x in results], [list(hints(shape)) for _, shape in self.gives]
        if found != promised or any(x.dtype.kind not in "buif" for x in results):
            made = ", ".join(f"{x.dtype}{list(x.shape)}" for x in results)
            raise Error(f"the custom operator {self.operator!r} gave {made}, and its shape rule promised {promised}")
        return results


# Named only now, which keeps it out of the registry that specs draw on.
Call.name = "call"
