"""A compilation as plain data, which is both the JSON output and the source of the text and the page."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from dmlc.compiler import Compilation
from dmlc.dims import hint, hints
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.dml.program import HOST, Binding, Operator, Port, Variant, specialize
from dmlc.errors import Error, did_you_mean
from dmlc.graph import Graph
from dmlc.op import op_from_desc
from dmlc.ops.views import View
from dmlc.passes.pipeline import Stage
from dmlc.plan.arena import Arena, plan_arena
from dmlc.plan.resources import RESOURCE_RULES
from dmlc.runtime.cuda import runs_on_cpu
from dmlc.tensor import NHWC, DType, packed_strides, same_addresses

FORMAT_VERSION = 1

Summary = dict[str, Any]


def shown_variant(compilation: Compilation) -> tuple[Variant, list[Stage]]:
    """The first variant that serves every vendor compiled for, with its history."""
    return next(pair for pair in zip(compilation.program.variants, compilation.stages) if pair[0].vendor is None)


def graph_after(compilation: Compilation, name: str) -> Graph:
    """The graph as the named pass left it, the last time that it ran; "input" is the graph as written."""
    graphs = {stage.name: stage.graph for stage in shown_variant(compilation)[1]}
    if name not in graphs:
        raise Error(f"no pass named {name!r} ran", hint=did_you_mean(name, graphs))
    return graphs[name]


def summarize(compilation: Compilation) -> Summary:
    """Every size is given at the defaults of the free dimensions."""
    program = compilation.program
    symbolic, stages = shown_variant(compilation)
    variant = specialize(symbolic, program.dims)
    arena = plan_arena(variant)
    operators = [
        _operator(operator, variant) | {"partition": index}
        for index, partition in enumerate(variant.partitions)
        for operator in partition.operators
    ]
    written, vendor = compilation.model.graph, compilation.options.vendor
    return {
        "version": FORMAT_VERSION,
        "name": program.name,
        "dims": dict(program.dims),
        "guards": [str(guard) for guard in program.guards],
        **_target(variant, vendor),
        "variants": [_target(other, vendor) | {"shown": other is symbolic} for other in program.variants],
        "inputs": [_port(port) for port in program.inputs],
        "outputs": [_port(port) for port in program.outputs],
        "operators": operators,
        "cuda_runs_on_cpu": [x.name for x in variant.operators if x.desc.type != HOST and runs_on_cpu(x.desc)],
        "macs": sum(row["macs"] for row in operators),
        "fp16_macs": sum(row["macs"] for row in operators if row["dtype"] == DType.FLOAT16.value),
        "macs_as_written": sum(hint(n.op.macs(n.input_types, [x.type for x in n.outputs])) for n in written.nodes),
        "intermediate_bytes": arena.size,
        "passes": [_pass(before, after) for before, after in pairwise(stages)],
        "partitions": [
            {"operators": len(part.operators), "host": part.on_host, "allow_half_precision": part.allow_half_precision}
            for part in variant.partitions
        ],
        "resources": {
            "weight_bytes": variant.weight_bytes,
            "resident_weight_bytes": variant.resident_weight_bytes,
            "shared_bytes": variant.shared_bytes,
            "peak_live_bytes": arena.peak_live,
            "rules": RESOURCE_RULES,
        },
        "lifetimes": _lifetimes(variant, arena),
        "bindings": {
            stage: [
                _binding(binding) | {"partition": index, "slot": slot}
                for index, partition in enumerate(variant.partitions)
                if not partition.on_host
                for slot, binding in enumerate(variant.bindings(partition, stage))
            ]
            for stage in ("initialize", "execute")
        },
    }


def _target(variant: Variant, vendor: str) -> Summary:
    names = ("layout", "precision", "feature_level")
    return {"vendor": variant.vendor or vendor} | {name: getattr(variant, name) for name in names}


def _port(port: Port) -> Summary:
    return {"name": port.name, "dtype": port.dtype.value, "shape": list(hints(port.shape))}


def _operator(operator: Operator, variant: Variant) -> Summary:
    desc = operator.desc
    output = next(filter(None, desc.outputs))
    activation = desc.attributes.get("FusedActivation")

    def tensors(descs: Sequence[TensorDesc | None], buffers: Sequence[int | None]) -> list[Summary | None]:
        return [
            _tensor(tensor) | {"buffer": variant.buffers[index].name} if tensor and index is not None else None
            for tensor, index in zip(descs, buffers)
        ]

    return {
        "name": operator.name,
        "type": desc.type if desc.type == HOST else desc.struct.enum,
        "fused_activation": activation.type if activation else None,
        "shape": list(output.sizes),
        "dtype": output.dtype.value,
        "layout": _layout(output),
        "macs": _macs(desc),
        "bytes": sum(hint(tensor.total_bytes) for tensor in desc.outputs if tensor),
        "source": str(operator.origin or ""),
        "inputs": tensors(desc.inputs, operator.inputs),
        "outputs": tensors(desc.outputs, operator.outputs),
    }


def _tensor(tensor: TensorDesc) -> Summary:
    return {"dtype": tensor.dtype.value, "sizes": list(tensor.sizes), "strides": list(tensor.strides)}


def _layout(tensor: TensorDesc) -> str:
    sizes, is_4d = tensor.sizes, len(tensor.sizes) == 4
    if same_addresses(sizes, tensor.strides, packed_strides(sizes)):
        return "nchw" if is_4d else "packed"
    return "nhwc" if is_4d and same_addresses(sizes, tensor.strides, packed_strides(sizes, NHWC)) else "strided"


def _macs(desc: OperatorDesc) -> int:
    if desc.type == HOST:
        return 0
    op = op_from_desc(desc)
    absent = (None,) * (len(schema.struct(op.dml[-1]).inputs) - len(desc.inputs))
    inputs, outputs = ([t and t.type for t in side] for side in (desc.inputs + absent, desc.outputs))
    return hint(op.macs(inputs, outputs))


def _pass(before: Stage, after: Stage) -> Summary:
    def count(stage: Stage) -> int:
        return sum(not isinstance(node.op, View) for node in stage.graph.nodes)

    notes = [{"applied": n.applied, "node": n.node, "text": n.text, "source": str(n.origin or "")} for n in after.notes]
    return {"name": after.name, "nodes_before": count(before), "nodes_after": count(after), "notes": notes}


def _lifetimes(variant: Variant, arena: Arena) -> list[Summary]:
    return [
        {"name": variant.buffers[index].name, "offset": arena.offsets[index], **life._asdict()}
        for index, life in arena.lifetimes.items()
    ]


def _binding(binding: Binding) -> Summary:
    buffer = binding.buffer
    if not binding.bound:
        return {"name": buffer.name, "kind": "none"}
    place = {"resource": buffer.role, "offset": buffer.offset, "size": buffer.tensor.total_bytes}
    return {"name": buffer.name, "kind": "buffer", **place}
