"""Holds a Program to DirectML's documented rules, which DirectML itself reports only as E_INVALIDARG."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from dmlc.dims import Expr, Size, blame, hint, product, same_shape
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.dml.program import Partition, Variant
from dmlc.dml.support import required_level
from dmlc.errors import ContractError, Error, Unsupported, raise_all
from dmlc.tensor import buffer_bytes, memory_order

MAX_RANK = 8
MAX_ELEMENTS = 2**32 - 1
TENSOR_ALIGNMENT = 16

_INTEGER_RANGES = {"UINT": (0, 2**32 - 1), "INT": (-(2**31), 2**31 - 1)}


def check(variant: Variant) -> None:
    errors: list[Error] = []
    verified: set[tuple[TensorDesc, str]] = set()
    for partition in variant.partitions:
        if partition.on_host:
            continue
        for operator in partition.operators:
            blame(operator.origin)
            if rule := next(operator_violations(operator.desc, variant.feature_level, verified), None):
                errors.append(ContractError(f"{operator.name}: {rule}", operator.origin))
        errors.extend(_graph_violations(variant, partition))
    raise_all(errors[:10])


def operator_violations(
    desc: OperatorDesc, level: str, verified: set[tuple[TensorDesc, str]] | None = None
) -> Iterator[str]:
    """The rules that `desc` breaks. `verified` remembers tensors, which recur from node to node."""
    verified = set() if verified is None else verified
    for field, tensor in desc.tensors():
        if tensor is None:
            if not field.optional:
                yield f"{desc.type} needs its {field.name}"
            continue
        if tensor.owned and (field.kind == "output" or field.name in desc.struct.never_owned):
            yield f"{desc.type}'s {field.name} cannot be OWNED_BY_DML"
        if (tensor, field.kind) not in verified:
            yield from (f"{desc.type}'s {field.name} {rule}" for rule in _tensor_violations(tensor, field.kind))
            verified.add((tensor, field.kind))
    yield from _attribute_violations(desc)
    yield from _agreement_violations(desc)
    try:
        if (needed := required_level(desc)) > level:
            yield f"{desc.type} needs feature level {needed} here, and the target is {level}"
    except Unsupported as refusal:
        yield refusal.message


def _tensor_violations(tensor: TensorDesc, kind: str) -> Iterator[str]:
    sizes, strides = tensor.sizes, tensor.strides
    if not 1 <= len(sizes) <= MAX_RANK:
        yield f"has rank {len(sizes)}; DirectML takes 1 to {MAX_RANK}"
    if any(size < 1 for size in sizes):
        yield f"has sizes {list(sizes)}; DirectML has no empty tensors"
    if product(sizes) > MAX_ELEMENTS:
        yield f"has {hint(product(sizes)):,} elements; DirectML takes at most {MAX_ELEMENTS:,}"
    if len(strides) != len(sizes) or any(hint(stride) < 0 for stride in strides):
        yield f"has strides {list(strides)}; DirectML needs an unsigned stride for each axis"
    total, least = hint(tensor.total_bytes), hint(buffer_bytes(tensor.dtype, sizes, strides))
    if total < least or total % 4:
        yield f"has a total size of {total} bytes; it must be a multiple of 4 and at least {least}"
    if kind == "output" and _overlaps_itself(tensor):
        yield f"has strides {list(strides)}, which give two elements one address"


def _overlaps_itself(tensor: TensorDesc) -> bool:
    span = 1
    for axis in reversed(memory_order(tensor.strides)):
        size, stride = hint(tensor.sizes[axis]), hint(tensor.strides[axis])
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False


def _attribute_violations(desc: OperatorDesc) -> Iterator[str]:
    lengths: dict[str, int] = {}
    for field in desc.struct.attributes:
        value = desc.attributes[field.name]
        if field.count_field and lengths.setdefault(field.count_field, len(value)) != len(value):
            yield f"{desc.type}'s {field.name} has {len(value)} entries, not {lengths[field.count_field]}"
        c_type = field.c_type.removesuffix("*")
        if not all(_fits(c_type, entry) for entry in (value if field.count_field else [value])):
            yield f"{desc.type}'s {field.name} is {value}, which is not a valid {c_type}"


def _fits(c_type: str, value: Any) -> bool:
    if c_type in _INTEGER_RANGES:
        least, most = _INTEGER_RANGES[c_type]
        return isinstance(value, int | Expr) and value >= least and hint(value) <= most
    return c_type not in schema.ENUMS or str(value) in schema.ENUMS[c_type]


def _agreement_violations(desc: OperatorDesc) -> Iterator[str]:
    constraints = desc.struct.constraints
    tensors = [(field.name, tensor) for field, tensor in desc.tensors() if tensor]
    exempt = str(desc.attributes.get("Function")).upper() in constraints.get("same_dtype_except_functions", ())
    agree = {
        "dtype": lambda a, b: exempt or a.dtype == b.dtype,
        "rank": lambda a, b: len(a.sizes) == len(b.sizes),
        "sizes": lambda a, b: same_shape(a.sizes, b.sizes),
    }
    for aspect, matches in agree.items():
        for group in constraints.get(f"same_{aspect}", ()):
            members = [(name, tensor) for name, tensor in tensors if name in group]
            for (name, tensor), (other_name, other) in pairwise(members):
                if not matches(tensor, other):
                    yield (
                        f"{desc.type}'s {name} ({tensor.type}) and {other_name} ({other.type}) "
                        f"must have the same {aspect}"
                    )


def _graph_violations(variant: Variant, partition: Partition) -> Iterator[Error]:
    written: set[int] = set()
    readable = set(partition.inputs)
    read = set(partition.outputs)
    for operator in reversed(partition.operators):
        read.update(index for index in operator.inputs if index is not None)
    for operator in partition.operators:
        rules = []
        slots = zip(operator.inputs + operator.outputs, operator.desc.inputs + operator.desc.outputs)
        for index, tensor in slots:
            if (index is None) != (tensor is None):
                rules.append("every tensor needs an edge, and an absent tensor has none")
            elif index is not None and tensor:
                rules.extend(_edge_violations(tensor, variant.buffers[index].tensor))
        if not readable.issuperset(set(operator.inputs) - {None}):
            rules.append("it reads a buffer that is no graph input and that no earlier node writes")
        outputs = {index for index in operator.outputs if index is not None}
        if outputs & readable:
            rules.append("it writes a buffer that is already in use; graphs do not run in place")
        if outputs - read:
            rules.append("one of its outputs has no edge")
        readable |= outputs
        written |= outputs
        yield from (ContractError(f"{operator.name}: {rule}", operator.origin) for rule in rules)
    if len(set(partition.outputs) & written) != len(partition.outputs):
        yield ContractError("each graph output must come from a node output of its own")
    for index in partition.inputs + partition.outputs:
        buffer = variant.buffers[index]
        if _misaligned(buffer.offset):
            yield ContractError(f"{buffer.name} is bound at an offset that is not {TENSOR_ALIGNMENT}-byte aligned")


def _edge_violations(tensor: TensorDesc, source: TensorDesc) -> Iterator[str]:
    if tensor.total_bytes != source.total_bytes:
        yield f"total sizes differ across an edge: {source.total_bytes} and {tensor.total_bytes} bytes"
    if tensor.owned != source.owned:
        yield "all readers of a graph input must agree on OWNED_BY_DML"


def _misaligned(offset: Size) -> bool:
    return hint(offset) % TENSOR_ALIGNMENT != 0
