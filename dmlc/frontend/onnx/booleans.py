"""Which results ONNX types as bool. DirectML has only UINT8, but casts, masks and outputs need to know."""

from collections.abc import Collection, Sequence

from dmlc.frontend.onnx.call import Item
from dmlc.graph import Value
from dmlc.tensor import DType

_COMPARISONS = "And Dropout Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not OptionalHasElement Or Xor"
_ALWAYS = frozenset(_COMPARISONS.split())
# The input whose type the results share, where that is not the first. With None, the converter says.
_SOURCES = {"Where": 1, "OneHot": 2, "Cast": None, "CastLike": None, "If": None, "Loop": None, "Scan": None}


def boolean_results(
    operator: str, inputs: Sequence[Item], results: Sequence[Item], booleans: Collection[Value]
) -> list[Value]:
    narrow = [x for item in results for x in _tensors(item) if x.dtype is DType.UINT8]
    if not narrow or operator in _ALWAYS:
        return narrow
    source = _SOURCES.get(operator, 0)
    inherits = source is not None and any(x in booleans for item in inputs[source : source + 1] for x in _tensors(item))
    return narrow if inherits else []


def _tensors(item: Item) -> list[Value]:
    return [item] if isinstance(item, Value) else item or []
