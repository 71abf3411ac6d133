"""From a model to a Program."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from dmlc import options as parse
from dmlc.dims import Guard, GuardLog, recording_guards, strongest
from dmlc.dml.program import OTHER_DEVICES, Program, Variant
from dmlc.errors import Error
from dmlc.files import stamp
from dmlc.frontend.custom import Registry
from dmlc.frontend.load import load_model
from dmlc.frontend.model import Model, Request
from dmlc.graph import Graph, Node
from dmlc.host import memory_explained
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
from dmlc.tuning_records import Tuning, read_tunings, records_path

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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Each full collection walks every node so far, which makes a large graph's compile time superlinear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@memory_explained()
@_collector_paused()
def compilation(
    model: ModelSource,
    *,
    weights: PathLike | Mapping[str, np.ndarray] | None = None,
    dims: Mapping[str, int] | None = None,
    defaults: Mapping[str, int] | None = None,
    seed: int | None = None,
    custom: Mapping[str, Any] | None = None,
    calibration: Calibration | None = None,
    tuned: bool = True,
    **settings: Any,
) -> Compilation:
    """`dims` fixes free dimensions, and `defaults` changes their defaults.

    `custom` maps operator names to blocks or functions. `calibration` replaces the spec's section of that name.
    `tuned` uses what `dmlc bench --tune` saved beside the model. `make_options` lists the other settings.
    """
    parse.expect_settings(settings, make_options, compilation)
    options = make_options(**settings)
    request = replace(make_request(model, weights, dims, custom), defaults=defaults or {}, seed=seed)
    with recording_guards() as log:
        loaded = load_model(request)
        loaded = replace(loaded, graph=convert_pixels(loaded.graph, options))
    if (options.precision or loaded.settings.get("precision")) == "fp16":
        loaded = replace(loaded, calibration=read_calibration(loaded, calibration))
    tunings = read_tunings(request.path) if tuned and request.content is None else []
    samples = [file for sample in loaded.calibration for file in sample.sources]
    loaded = replace(loaded, sources=(*loaded.sources, *samples, *([records_path(request.path)] if tunings else [])))
    result = compile_model(loaded, options, log.guards, tunings)
    settings.update(dims=dims, defaults=defaults, seed=seed, custom=custom, calibration=calibration, tuned=tuned)
    return replace(result, program=replace(result.program, recompile=_recompiler(request, loaded, settings)))


def _recompiler(request: Request, model: Model, settings: Mapping[str, Any]) -> Callable[..., Program]:
    """It reads the model's files again, so it refuses if they have changed: one Program is one model."""
    source = request.path.absolute() if request.content is None else request.content
    weights = request.weights.absolute() if isinstance(request.weights, Path) else request.weights
    stamps = {path.absolute(): stamp(path) for path in model.sources if request.content is None or path != request.path}

    def recompile(**changes: Any) -> Program:
        for path, before in stamps.items():
            if stamp(path) != before:
                raise Error(f"this needs the model compiled again, and {path} has changed", hint="make a new Program")
        return compile(source, **{**settings, "weights": weights, **changes})

    return recompile


def make_request(
    model: ModelSource,
    weights: PathLike | Mapping[str, np.ndarray] | None,
    dims: Mapping[str, int] | None,
    custom: Mapping[str, Any] | None,
) -> Request:
    model = model.read() if hasattr(model, "read") else model
    if isinstance(model, str) and "\n" in model:
        raise Error("a model's path has a line break", hint="give a spec's text as bytes, or open its file in binary")
    if not isinstance(model, str | os.PathLike | bytes):
        raise Error(f"a model is a path, bytes or a binary stream, not {type(model).__name__}")
    if not isinstance(weights, str | os.PathLike | Mapping | None):
        raise Error(f"weights are a path or arrays by name, not {type(weights).__name__}")
    if not isinstance(dims, Mapping | None):
        raise Error(f"dims are sizes by name, as in {{'height': 540}}, not {type(dims).__name__}")
    return Request(
        path=Path("model" if isinstance(model, bytes) else model),
        content=model if isinstance(model, bytes) else None,
        weights=Path(weights) if isinstance(weights, str | os.PathLike) else weights,
        defines=dims or {},
        custom=Registry(custom),
    )


def make_options(
    *,
    vendor: str | int = "any",
    layout: str | None = None,
    precision: str | None = None,
    ownership: str | Mapping[str, str] | None = None,
    feature_level: str | float | None = None,
    memory_budget: str | int | None = None,
    optimize: bool = True,
    bets: Iterable[str] = (),
    bands: int = 1,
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
        bets=frozenset(parse.choice("bet", bet, parse.BETS) for bet in bets),
        bands=max(1, bands),
        operators=None if operators is None else frozenset(operators),
        images=parse.parse_by_port(images, Image),
        pixels=parse.parse_by_port(pixels, Pixels),
    )


def compile_model(
    model: Model, options: Options, guards: Iterable[Guard] = (), tunings: Sequence[Tuning] = ()
) -> Compilation:
    """`guards` are those recorded while the model's graph was built."""
    unset = {name: value for name, value in model.settings.items() if getattr(options, name) in (None, {})}
    options = replace(options, **unset)
    with recording_guards() as log:
        log.guards.update(dict.fromkeys(guards))
        precisions = _precisions(model.graph, options)
        made = list(_variants(model, options, precisions, _layouts(options), log))
        for tuning in tunings:
            if tuned := tuning.applied_to(options):
                timed = [pair for pair in precisions if pair[1] == tuning.precision]
                vendor = None if tuning.target == options.vendor else tuning.target
                extra = list(_variants(model, tuned, timed, [(vendor, tuning.layout)], log))
                others = [x for x in made if (x[0].vendor, x[0].precision) != (vendor, tuning.precision)]
                # The first variant that suits a device wins, and an fp32 one suits them all.
                ranked = extra + others if vendor not in OTHER_DEVICES else others + extra
                made = sorted(ranked, key=lambda pair: pair[0].precision != "fp16")
    graph, variants = model.graph, tuple(variant for variant, _ in made)
    ports = tuple(graph.inputs), tuple(graph.outputs)
    program = Program(model.name, graph.dims, strongest(log.guards), *ports, variants, state=model.state)
    return Compilation(program, model, options, [stages for _, stages in made])


def _variants(
    model: Model,
    options: Options,
    precisions: Sequence[tuple[str | None, str]],
    layouts: Sequence[tuple[str | None, str]],
    log: GuardLog,
) -> Iterator[tuple[Variant, list[Stage]]]:
    verified: set[Node] = set(model.graph.nodes)
    rewritten = run_passes(pipeline.REWRITES, [Stage("input", model.graph, [])], Context(model, options), verified)
    model = with_valid_calibration(model, list(log.guards))
    for precision, label in precisions:
        context = Context(model, options, precision)
        converted = run_passes(pipeline.PER_PRECISION + _tiling(options), rewritten, context, verified)
        for vendor, layout in layouts:
            stages = run_passes(pipeline.PER_LAYOUT, converted, replace(context, layout=layout), verified)
            if vendor and len(layouts) > 1 and not stages[-1].graph.orders:
                continue  # The layout changes nothing here, so the variant for all vendors serves.
            variant = plan_variant(stages[-1].graph, options, vendor, layout, label)
            allowed = any(stage.graph.allow_half_precision for stage in converted)
            yield allowing_half_precision(variant) if allowed else variant, stages


def _tiling(options: Options) -> list[Pass]:
    """Tiling measures the plans that it tries, so it lives with the planner, above the other passes."""
    if options.memory_budget is None and options.bands == 1:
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
