"""Compiles a partition into a DirectML graph."""

from collections.abc import Collection

from dmlc.dml.program import Edge, Operator, Partition
from dmlc.errors import Unsupported
from dmlc.runtime.directml.abi import dml
from dmlc.runtime.directml.abi.com import CallError
from dmlc.runtime.directml.descs import Marshaller
from dmlc.tensor import DType


def check_dtypes(partition: Partition, supported: Collection[DType]) -> None:
    for operator in partition.operators:
        for field, tensor in operator.desc.tensors():
            if tensor and tensor.dtype not in supported:
                message = f"{operator.name}: its {field.name} is {tensor.dtype}, which the adapter does not support"
                raise Unsupported(message, operator.origin)


def compile_graph(device: dml.IDMLDevice1, partition: Partition, flags: int) -> dml.IDMLCompiledOperator:
    marshaller = Marshaller()
    operators = [_create_operator(device, marshaller, operator) for operator in partition.operators]
    nodes = [
        marshaller.tagged(
            dml.DML_GRAPH_NODE_TYPE_OPERATOR,
            dml.DML_OPERATOR_GRAPH_NODE_DESC(created.address, operator.name.encode(errors="replace")),
        )
        for created, operator in zip(operators, partition.operators)
    ]
    edges = [_edge(marshaller, edge) for edge in partition.edges()]
    kinds = dml.DML_GRAPH_EDGE_TYPE_INPUT, dml.DML_GRAPH_EDGE_TYPE_OUTPUT, dml.DML_GRAPH_EDGE_TYPE_INTERMEDIATE
    lists = [nodes, *([edge for edge in edges if edge.Type == kind] for kind in kinds)]
    counted = [part for items in lists for part in (len(items), marshaller.array(dml.Tagged, items))]
    graph = dml.DML_GRAPH_DESC(len(partition.inputs), len(partition.outputs), *counted)
    if partition.allow_half_precision:
        flags |= dml.DML_EXECUTION_FLAG_ALLOW_HALF_PRECISION_COMPUTATION
    try:
        return device.CompileGraph(dml.IDMLCompiledOperator, graph, flags)
    except CallError as error:
        first, last = partition.operators[0], partition.operators[-1]
        error.message = f"the graph from {first.name} to {last.name}: {error.message}"
        error.origin = first.origin
        raise


def _create_operator(device: dml.IDMLDevice1, marshaller: Marshaller, operator: Operator) -> dml.IDMLOperator:
    try:
        return device.CreateOperator(dml.IDMLOperator, marshaller.address(marshaller.operator(operator.desc)))
    except CallError as error:
        error.message = f"{operator.name} ({operator.desc.type}): {error.message}"
        error.origin = operator.origin
        raise


def _edge(marshaller: Marshaller, edge: Edge) -> dml.Tagged:
    indices = [index for index in edge if index is not None]
    if edge.from_node is None:
        return marshaller.tagged(dml.DML_GRAPH_EDGE_TYPE_INPUT, dml.DML_INPUT_GRAPH_EDGE_DESC(*indices))
    if edge.to_node is None:
        return marshaller.tagged(dml.DML_GRAPH_EDGE_TYPE_OUTPUT, dml.DML_OUTPUT_GRAPH_EDGE_DESC(*indices))
    return marshaller.tagged(dml.DML_GRAPH_EDGE_TYPE_INTERMEDIATE, dml.DML_INTERMEDIATE_GRAPH_EDGE_DESC(*indices))
