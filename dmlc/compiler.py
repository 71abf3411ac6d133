"""From a model to a Program."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from dmlc import options as parse
from dmlc.dims import Guard, recording_guards, strongest
from dmlc.dml.program import Program, Variant
from dmlc.frontend.custom import Registry
from dmlc.frontend.load import load_model
from dmlc.frontend.model import Model, Request
from dmlc.graph import Graph, Node
from dmlc.options import Options
from dmlc.passes import pipeline
from dmlc.passes.context import Context
from dmlc.passes.layout import vendor_layout
from dmlc.passes.pipeline import Pass, Stage, run_passes
from dmlc.passes.pixels import convert_pixels
from dmlc.passes.precision.convert import allowing_half_precision
from dmlc.pixels import Image, Pixels
from dmlc.plan.variant import plan_variant
from dmlc.samples import Calibration, read_calibration, with_valid_calibration
from dmlc.tensor import DType

PathLike = str | os.PathLike[str]
ModelSource = PathLike | bytes | IO[bytes]


@dataclass(frozen=True)
class Compilation:
    """A Program with the story of how it was made."""

    program: Program
    model: Model
    options: Options
    # For each variant, the graph as written and as each pass left it.
    stages: list[list[Stage]]


def compile(model: ModelSource, **settings: Any) -> Program:
    """Compile a spec or an ONNX model, from a path, bytes or a stream. `compilation` lists the settings."""
    return compilation(model, **settings).program


def compilation(
    model: ModelSource,
    *,
    weights: PathLike | Mapping[str, np.ndarray] | None = None,
    dims: Mapping[str, int] | None = None,
    defaults: Mapping[str, int] | None = None,
    seed: int | None = None,
    custom: Mapping[str, Any] | None = None,
    calibration: Calibration | None = None,
    **settings: Any,
) -> Compilation:
    """`dims` fixes free dimensions, and `defaults` changes their defaults.

    `custom` maps operator names to blocks or functions. `calibration` replaces the spec's section of that name.
    `make_options` lists the other settings.
    """
    options = make_options(**settings)
    if not isinstance(model, str | os.PathLike | bytes):
        model = model.read()
    request = Request(
        path=Path("model" if isinstance(model, bytes) else model),
        content=model if isinstance(model, bytes) else None,
        weights=Path(weights) if isinstance(weights, str | os.PathLike) else weights,
        defines=dims or {},
        defaults=defaults or {},
        seed=seed,
        custom=Registry(custom),
    )
    with recording_guards() as log:
        loaded = load_model(request)
        loaded = replace(loaded, graph=convert_pixels(loaded.graph, options))
    if (options.precision or loaded.settings.get("precision")) == "fp16":
        loaded = replace(loaded, calibration=read_calibration(loaded, calibration))
    result = compile_model(loaded, options, log.guards)
    settings["calibration"] = calibration
    again = partial(compile, model, weights=weights, dims=dims, defaults=defaults, seed=seed, custom=custom, **settings)
    return replace(result, program=replace(result.program, recompile=again))


def make_options(
    *,
    vendor: str | int = "any",
    layout: str | None = None,
    precision: str | None = None,
    ownership: str | Mapping[str, str] | None = None,
    feature_level: str | float | None = None,
    memory_budget: str | int | None = None,
    optimize: bool = True,
    operators: Iterable[str] | None = None,
    images: str | Image | Mapping[str, str | Image] | None = None,
    pixels: str | Pixels | Mapping[str, str | Pixels] | None = None,
) -> Options:
    """`ownership` may map patterns of weight names to owners, with "default" for the rest."""
    given = ownership if isinstance(ownership, Mapping) else {"default": ownership} if ownership else {}
    owners = {pattern: parse.parse_ownership(owner) for pattern, owner in given.items()}
    return Options(
        vendor=parse.parse_vendor(vendor),
        layout=parse.parse_layout(layout) if layout else None,
        precision=parse.parse_precision(precision) if precision else None,
        ownership=owners.pop("default", None),
        weight_ownership=owners,
        feature_level=parse.parse_feature_level(feature_level) if feature_level else None,
        memory_budget=None if memory_budget is None else parse.parse_bytes(memory_budget),
        optimize=optimize,
        operators=None if operators is None else frozenset(operators),
        images=parse.parse_by_port(images, Image),
        pixels=parse.parse_by_port(pixels, Pixels),
    )


def compile_model(model: Model, options: Options, guards: Iterable[Guard] = ()) -> Compilation:
    """`guards` are those recorded while the model's graph was built."""
    unset = {name: value for name, value in model.settings.items() if getattr(options, name) in (None, {})}
    options = replace(options, **unset)
    context = Context(model, options)
    verified: set[Node] = set(model.graph.nodes)
    variants: list[Variant] = []
    histories = []
    with recording_guards() as log:
        rewritten = run_passes(pipeline.REWRITES, [Stage("input", model.graph, [])], context, verified)
        context = replace(context, model=with_valid_calibration(model, [*guards, *log.guards]))
        for precision, label in _precisions(model.graph, options):
            context = replace(context, precision=precision)
            converted = run_passes(pipeline.PER_PRECISION + _tiling(options), rewritten, context, verified)
            for vendor, layout in _layouts(options):
                stages = run_passes(pipeline.PER_LAYOUT, converted, replace(context, layout=layout), verified)
                if vendor and not stages[-1].graph.orders:
                    continue  # The layout changes nothing here, so the variant for all vendors serves.
                variant = plan_variant(stages[-1].graph, options, vendor, layout, label)
                allowed = any(stage.graph.allow_half_precision for stage in converted)
                variants.append(allowing_half_precision(variant) if allowed else variant)
                histories.append(stages)
    graph = model.graph
    all_guards = strongest([*guards, *log.guards])
    program = Program(model.name, graph.dims, all_guards, tuple(graph.inputs), tuple(graph.outputs), tuple(variants))
    return Compilation(replace(program, state=model.state), model, options, histories)


def _tiling(options: Options) -> list[Pass]:
    """Tiling measures the plans that it tries, so it lives with the planner, above the other passes."""
    if options.memory_budget is None:
        return []
    from dmlc.plan.tiling import fit_memory_budget

    return [Pass(fit_memory_budget, required=True)]


def _precisions(graph: Graph, options: Options) -> list[tuple[str | None, str]]:
    """What to convert to, and the variant's label. Whatever uses fp16 has a fallback for devices without."""
    if options.precision == "fp16":
        return [("fp16", "fp16"), ("fp32", "fp32")]
    if not any(value.dtype == DType.FLOAT16 for value in graph.uses):
        return [(None, "fp32")]
    return [("fp32", "fp32")] if options.precision else [(None, "fp16"), ("fp32", "fp32")]


def _layouts(options: Options) -> list[tuple[str | None, str]]:
    """Each variant's vendor, None for any, and layout."""
    if options.vendor == "any" and not options.layout:
        return [("nvidia", vendor_layout("nvidia")), (None, vendor_layout("other"))]
    return [(None, options.layout or vendor_layout(options.vendor))]
