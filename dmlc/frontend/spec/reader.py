"""A spec's top level."""

from collections.abc import Callable, Mapping
from keyword import iskeyword
from pathlib import Path
from typing import Any

from dmlc import options
from dmlc.builder import Builder
from dmlc.errors import Error, located
from dmlc.files import explained, relative_to
from dmlc.frontend.model import Model, Request
from dmlc.frontend.spec.document import Entry, parse_document
from dmlc.frontend.spec.nodes import Body, Expander
from dmlc.frontend.spec.ports import read_input, read_output, read_state
from dmlc.frontend.spec.requirements import check_requirements
from dmlc.frontend.spec.values import Scope, read
from dmlc.frontend.weight_files import open_weights, source_files
from dmlc.frontend.weights import SeededWeights, StoredWeights
from dmlc.graph import Value
from dmlc.tensor import TensorType

FORMAT_VERSION = 1
MAX_SPEC_BYTES = 16 * 2**20

_SETTINGS: dict[str, Callable[[str], Any]] = {
    "precision": options.parse_precision,
    "feature_level": options.parse_feature_level,
    "memory_budget": options.parse_bytes,
}
# Read by other tools, through `Model.sections`.
_SECTIONS = ("tests", "calibration", "train")
TOP_KEYS = (
    "dmlc",
    "name",
    "dims",
    "requires",
    "weights",
    "ownership",
    *_SETTINGS,
    "inputs",
    "blocks",
    "nodes",
    "outputs",
    "state",
    *_SECTIONS,
)


def read_sections(path: Path, content: bytes | None = None) -> dict[str, Entry]:
    """The spec's top-level entries, without building its graph."""
    if content is None:
        with explained("read", path), path.open("rb") as file:
            content = file.read(MAX_SPEC_BYTES + 1)
    if len(content) > MAX_SPEC_BYTES:
        raise Error(f"{path} is larger than a spec may be, {MAX_SPEC_BYTES // 2**20} MiB")
    root = parse_document(content, str(path))
    if not isinstance(root.content, dict) or "dmlc" not in root.content:
        raise root.error(f"this is not a dmlc spec, which starts with `dmlc: {FORMAT_VERSION}`")
    if (version := read(root.content["dmlc"], int)) != FORMAT_VERSION:
        raise root.content["dmlc"].error(f"this dmlc reads specs of version {FORMAT_VERSION}, not {version}")
    # Keys that start with x- or $ hold anchors and editors' settings.
    root.content = {key: entry for key, entry in root.content.items() if not key.startswith(("x-", "$"))}
    return root.mapping(TOP_KEYS, required=["nodes"])


def read_spec(request: Request) -> Model:
    top = read_sections(request.path, request.content)

    def section(name: str) -> dict[str, Entry]:
        return top[name].mapping() if name in top else {}

    sizes, free = request.sizes({name: _default_size(name, entry) for name, entry in section("dims").items()})
    scope = Scope(sizes)
    if "requires" in top:
        check_requirements(top["requires"], scope)
    ports = [request.batched(read_input(name, entry, scope)) for name, entry in section("inputs").items()]
    inputs = {port: Value(port.name, TensorType(port.dtype, port.shape)) for port in ports}
    weights, weight_files = _weights(request, top.get("weights"))

    b = Builder(weights)
    body = Body(scope, {value.name: (value,) for value in inputs.values()}, [p.name for p in ports if len(ports) == 1])
    outputs = {}
    for name, value in (
        Expander(b, section("blocks"), request.custom).expand(body, top["nodes"], top.get("outputs")).items()
    ):
        port = read_output(name, value, top.get("outputs"), scope)
        with b.at(name, port.origin):
            outputs[port] = b.op("cast", value, dtype=port.dtype)
    state = read_state(section("state"), ports, list(outputs), b)
    if weights:
        weights.warn_of_unused()
    name = top["name"].text() if "name" in top else request.path.stem
    graph = b.finish(free, inputs, outputs)
    return Model(name, graph, (request.path, *weight_files), _settings(top), top, state, b.parameters)


def _default_size(name: str, entry: Entry) -> int:
    if not name.isidentifier() or iskeyword(name):
        raise Error(f"{name!r} cannot name a dimension: use letters, digits and underscores", entry.key)
    if (size := read(entry, int)) < 1:
        raise entry.error("a dimension must be at least 1")
    return size


def _weights(request: Request, entry: Entry | None) -> tuple[StoredWeights | SeededWeights | None, list[Path]]:
    if isinstance(request.weights, Mapping):
        return StoredWeights(request.weights, "the given weights"), []
    if request.weights:
        return open_weights(request.weights), source_files(request.weights)
    if request.ignore_stored_weights:
        entry = None
    if entry and isinstance(entry.content, dict):
        return SeededWeights(read(entry.mapping(["seed"], ["seed"])["seed"], int)), []
    if entry:
        path = relative_to(request.path, entry.text())
        if request.seed is None or path.exists():
            with located(entry.origin):
                return open_weights(path), source_files(path)
    return None if request.seed is None else SeededWeights(request.seed), []


def _settings(top: Mapping[str, Entry]) -> dict[str, Any]:
    def parsed(entry: Entry, parse: Callable[[str], Any]) -> Any:
        with located(entry.origin):
            return parse(entry.text())

    settings = {name: parsed(top[name], parse) for name, parse in _SETTINGS.items() if name in top}
    if ownership := top.get("ownership"):
        patterns = ownership.content if isinstance(ownership.content, dict) else {"default": ownership}
        owners = {pattern: parsed(entry, options.parse_ownership) for pattern, entry in patterns.items()}
        settings.update(ownership=owners.pop("default", None), weight_ownership=owners)
    return settings
