"""A Program as C++: one class, its weights, the runtime header and CMake files."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

from dmlc.dml.program import Port, Program
from dmlc.emit import Files, refuse_host_partitions
from dmlc.emit.cpp.sizes import SizePrinter
from dmlc.emit.cpp.syntax import RESERVED, braces, string_literal
from dmlc.emit.cpp.variants import VariantCode, data_ports, initial_state, level_number
from dmlc.emit.cpp.weights import WeightsFile, as_words
from dmlc.emit.text import Identifiers, templates, words
from dmlc.errors import Error

HERE = Path(__file__).parent
CMAKE_MODULE = HERE / "cmake" / "dmlc.cmake"
MAX_EMBEDDED_BYTES = 128 * 2**20

_RUNTIME_PARTS = ("platform.h", "weights.h", "builder.h", "graph.h", "textures.h")
_TEMPLATES = templates(
    HERE / "templates",
    string_literal=string_literal,
    listed=lambda names: fill(", ".join(names) + ",", 120, initial_indent="    ", subsequent_indent="    "),
    members=lambda items, owner: braces(f"{owner}.{item.member}" for item in items),
    indexed=lambda items, array: braces(f"{array}[{index}]" for index in range(len(items))),
)


class _Dim(NamedTuple):
    name: str
    member: str
    default: int


class _Port(NamedTuple):
    member: str
    summary: str


def emit(program: Program, *, name: str | None = None, embed_weights: bool = False) -> Files:
    """`name` replaces the model's in the names of the files and the class."""
    refuse_host_partitions(program, "C++")
    about = describe(program, name)
    stem = about["stem"]
    size = SizePrinter({dim.name: dim.member for dim in about["dims"]})
    uses = [(b.data, b.tensor) for variant in program.variants for b in variant.buffers if b.data is not None]
    weights = WeightsFile([*uses, *initial_state(program).values()])
    variants = [VariantCode(program, variant, size, weights) for variant in program.variants]
    content, weights_header = weights.finish()
    files: Files = {}
    if embed_weights:
        if len(content) > MAX_EMBEDDED_BYTES:
            raise Error(f"{len(content):,} bytes of weights are too many to embed; the limit is {MAX_EMBEDDED_BYTES:,}")
        files[f"{stem}_weights.cpp"] = render("weights.cpp", **about, words=as_words(content))
        source = f"memory({stem}_weights, {len(content)})"
    else:
        files[f"{stem}.weights"] = content
        source = f'beside_executable("{stem}.weights")'

    parts = [packaged(f"runtime/{part}") for part in _RUNTIME_PARTS]
    about["runtime_version"] = f"0x{zlib.crc32(''.join(parts).encode()):08X}"
    port_dtypes = {str(port.dtype) for port in program.inputs + program.outputs}
    code = render(
        "graph.cpp",
        **about,
        target_version=level_number(max(variant.feature_level for variant in program.variants)),
        dtypes=sorted(port_dtypes.union(*(variant.dtypes for variant in variants))),
        variants=variants,
        checks=size.checks(program.guards),
        weights_header=weights_header,
        weights_declaration=f"extern const uint64_t {stem}_weights[];\n\n" if embed_weights else "",
        weights_source=source,
    )
    return {
        f"{stem}.cpp": code,
        f"{stem}.h": render("graph.h", **about, weights_source=source),
        **files,
        "dmlc_runtime.h": render("dmlc_runtime.h", **about, parts=parts),
        "dmlc_console.h": packaged("runtime/dmlc_console.h"),
        "dmlc.cmake": packaged("cmake/dmlc.cmake"),
        "CMakeLists.txt": packaged("cmake/CMakeLists.txt"),
    }


def describe(program: Program, name: str | None) -> dict[str, Any]:
    """The names of the generated class and its members."""
    stem = f"{words(name or program.name, 'model')}_graph"
    dims = Identifiers(RESERVED)
    inputs, outputs = data_ports(program)
    return {
        "name": name or program.name,
        "stem": stem,
        # A word that starts with a digit keeps its underscore, so that other stems give other classes.
        "class_name": "".join(word.capitalize() if word[0].isalpha() else f"_{word}" for word in stem.split("_")),
        "dims": [_Dim(dim, dims.new(dim, "dim"), default) for dim, default in program.dims.items()],
        "inputs": _members(inputs, "input"),
        "outputs": _members(outputs, "output"),
    }


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(values)


def packaged(path: str) -> str:
    return (HERE / path).read_text(encoding="utf-8")


def _members(ports: Iterable[Port], kind: str) -> list[_Port]:
    names = Identifiers(RESERVED)
    return [
        _Port(names.new(p.name, kind), f"{p.dtype}{list(p.shape)}" + (f", {p.pixels.format}" if p.pixels else ""))
        for p in ports
    ]
