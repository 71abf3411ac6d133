"""Moves chosen nodes from one float type to another, with one cast for each value that crosses."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dmlc.dml.program import Partition, Variant
from dmlc.graph import Graph, Node, Value, live_nodes
from dmlc.op import OPS, Op
from dmlc.ops.views import View
from dmlc.tensor import DType, TensorType


def involves(node: Node, dtype: DType) -> bool:
    """Whether the node computes with that type. A view does not: it has whatever type its reader wants."""
    return not isinstance(node.op, View) and any(x.dtype == dtype for x in (*node.operands, *node.outputs))


def with_dtype(op: Op, source: DType, target: DType) -> Op:
    changed = {name: target for name, value in vars(op).items() if value is source}
    return op.replace(**changed) if changed else op


def remade(node: Node, op: Op, inputs: Sequence[Value | None]) -> Node:
    """The node with another operator or other inputs. Its outputs keep their names."""
    copy = Node(node.name, op, tuple(inputs), (), node.origin)
    copy.outputs = tuple(Value(x.name, t, copy) for x, t in zip(node.outputs, op.output_types(copy.input_types)))
    return copy


def retyped(graph: Graph, chosen: Collection[Node], source: DType, target: DType) -> Graph:
    if not chosen:
        return graph
    nodes: list[Node] = []
    # What stands for each value that a node makes, and each value in each type in which it has been asked for.
    made: dict[Value, Value] = {}
    known: dict[tuple[Value, DType], Value] = {}

    def place(node: Node, op: Op, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        nodes.append(node if op is node.op and tuple(inputs) == node.inputs else remade(node, op, inputs))
        return nodes[-1].outputs

    def fetch(value: Value, dtype: DType, reader: Node | None) -> Value:
        if (value, dtype) not in known:
            known[value, dtype] = derive(value, dtype, reader)
        return known[value, dtype]

    def derive(value: Value, dtype: DType, reader: Node | None) -> Value:
        if (view := value.producer) and isinstance(view.op, View):
            # Casting beneath a view converts no element twice, and serves all other views of the same value.
            return place(view, view.op, [fetch(view.operands[0], dtype, reader)])[0]
        current = made.get(value, value)
        if current.dtype == dtype:
            return current
        if value.data is not None:
            return replace(value, type=TensorType(dtype, value.shape))
        beside = value.producer or reader
        name, origin = (beside.name, beside.origin) if beside else (value.name, None)
        nodes.append(cast := Node(name, OPS["cast"](output_dtype=dtype), (current,), (), origin))
        cast.outputs = (Value(f"{value.name}/{dtype}", TensorType(dtype, value.shape), cast),)
        return cast.output

    for node in graph.nodes:
        if isinstance(node.op, View):
            continue
        moved = {source: target} if node in chosen else {}
        op = with_dtype(node.op, source, target) if moved else node.op
        inputs = [x and fetch(x, moved.get(x.dtype, x.dtype), node) for x in node.inputs]
        is_idle_cast = op.name == "cast" and inputs[0] and inputs[0].dtype == vars(op)["output_dtype"]
        made.update(zip(node.outputs, filter(None, inputs) if is_idle_cast else place(node, op, inputs)))
    outputs = {port: fetch(value, value.dtype, None) for port, value in graph.outputs.items()}
    return Graph(graph.dims, graph.inputs, outputs, live_nodes(nodes, outputs.values()))


def allowing_half_precision(variant: Variant) -> Variant:
    """The flag lets DirectML compute even fp32 operators in fp16, so no partition that has gained one gets it."""

    def flagged(partition: Partition) -> Partition:
        descs = [x.desc for x in partition.operators if x.desc.type not in ("CAST", "ELEMENT_WISE_IDENTITY")]
        dtypes = {tensor.dtype for desc in descs for tensor in desc.inputs if tensor}
        return replace(partition, allow_half_precision=DType.FLOAT16 in dtypes and DType.FLOAT32 not in dtypes)

    return replace(variant, partitions=tuple(map(flagged, variant.partitions)))
