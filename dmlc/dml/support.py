"""The feature level from which DirectML documents a desc as supported."""

from functools import cache

from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Unsupported
from dmlc.tensor import DType

GRAPH_LEVEL = "2.1"

_FUSION_HOSTS = {
    "CONVOLUTION",
    "GEMM",
    "ELEMENT_WISE_ADD1",
    "BATCH_NORMALIZATION",
    "BATCH_NORMALIZATION_TRAINING",
    "MEAN_VARIANCE_NORMALIZATION",
    "MEAN_VARIANCE_NORMALIZATION1",
}

_Signature = tuple[tuple[str, DType, int], ...]


def required_level(desc: OperatorDesc) -> str:
    """Raises Unsupported, with the reason, if no level takes the desc."""
    signature = tuple((field.name, t.dtype, len(t.sizes)) for field, t in desc.tensors() if t)
    level = _tensor_level(desc.type, desc.attributes.get("Function"), signature)
    if activation := desc.attributes.get("FusedActivation"):
        level = max(level, fusion_level(desc.type, activation.type))
    return level


def fusion_level(host: str, activation: str) -> str:
    struct = schema.struct(activation)
    rule = struct.fusable
    if not rule or host not in (_FUSION_HOSTS if rule["hosts"] == "any" else rule["hosts"]):
        raise Unsupported(f"DirectML does not fuse {activation} into {host}")
    return max(struct.level, rule["feature_level"] or GRAPH_LEVEL)


@cache
def _tensor_level(operator_type: str, function: str | None, signature: _Signature) -> str:
    struct = schema.struct(operator_type)
    tables = [table for table in struct.support if not table.functions or function in table.functions]
    level, refusal = None, None
    # Newest first: a level counts only if every later one takes the desc too.
    for table in reversed(tables):
        if refusal := _refusal(table, signature):
            break
        level = table.level
    if level is None:
        raise Unsupported(f"DirectML's {operator_type} {refusal}")
    return max(level, struct.level, GRAPH_LEVEL)


def _refusal(table: schema.Support, signature: _Signature) -> str | None:
    for name, dtype, rank in signature:
        if name not in table.tensors:
            continue
        dtypes, least, most = table.tensors[name]
        if dtype not in dtypes:
            return f"takes {name} in {', '.join(sorted(map(str, dtypes)))}, not {dtype}"
        if not least <= rank <= most:
            return f"takes {name} of rank {least if least == most else f'{least} to {most}'}, not {rank}"
    return None
