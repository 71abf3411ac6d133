"""Compiles the stand-in, once for each state of its sources."""

import hashlib
import os
import re
import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

from filelock import FileLock

from dmlc.dml import schema
from tests.support import tool, unavailable

SOURCES = Path(__file__).with_name("src")
DIRECTX = Path(os.environ.get("DIRECTX_HEADERS", "/usr/include"))
MINGW = "x86_64-w64-mingw32-g++-posix"
WSL_FLAGS = [f"-isystem{DIRECTX / folder}" for folder in ("wsl/stubs", "directx")] + [f"-idirafter{DIRECTX}"]
# MinGW's own headers come first; the DirectX headers supply only DirectML.h.
WINDOWS_FLAGS = [f"-idirafter{DIRECTX / 'directx'}", "-DWIDL_EXPLICIT_AGGREGATE_RETURNS"]

_INTERFACES = """ID3D12Device ID3D12Resource ID3D12DescriptorHeap ID3D12CommandAllocator ID3D12GraphicsCommandList
    ID3D12CommandQueue ID3D12Fence ID3D12Debug ID3D12InfoQueue IDMLDevice1 IDMLOperator IDMLCompiledOperator
    IDMLOperatorInitializer IDMLBindingTable IDMLCommandRecorder"""
_ADAPTER_INTERFACES = {
    False: "IDXCoreAdapterFactory IDXCoreAdapterList IDXCoreAdapter",
    True: "IDXGIFactory6 IDXGIAdapter1",
}


def compiler(windows=False):
    """The command that compiles C++ on the real headers."""
    if not (DIRECTX / "directx" / "DirectML.h").exists():
        unavailable("needs DirectML.h, from directx-headers-dev 1.614 or newer")
    return [tool(MINGW), "-std=c++17", *WINDOWS_FLAGS] if windows else [tool("g++"), "-std=c++17", *WSL_FLAGS]


def run(command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def library(windows=False):
    """The path of libstandin.so, or of standin.dll."""
    command = compiler(windows)
    inputs = [*sorted(SOURCES.iterdir()), Path(__file__), Path(schema.__file__).with_name("tables.json")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:16]
    folder = Path(tempfile.gettempdir()) / f"dmlc-standin-{digest}-{'windows' if windows else 'wsl'}"
    folder.mkdir(exist_ok=True)
    target = folder / ("standin.dll" if windows else "libstandin.so")
    with FileLock(folder / "lock"):
        if not target.exists():
            headers = Headers(command)
            names = f"{_INTERFACES} {_ADAPTER_INTERFACES[windows]}".split()
            (folder / "interfaces.inc").write_text("".join(_shim(headers, name) for name in names))
            (folder / "operators.inc").write_text("".join(map(_operator_case, schema.OPERATOR_TYPES)))
            linking = ["-static", "-Wa,-mbig-obj", "-O1"] if windows else ["-fPIC", "-Wl,-Bsymbolic"]
            flags = ["-Wall", "-Wextra", "-Werror", "-shared", *linking, f"-I{folder}"]
            partial = folder / "partial" / target.name  # A DLL remembers the name that it was linked under.
            partial.parent.mkdir(exist_ok=True)
            run([*command, *flags, SOURCES / "library.cpp", "-o", partial])
            partial.replace(target)
    return target


class Headers:
    """The interfaces that the real headers declare."""

    def __init__(self, command):
        text = run([*command, "-E", SOURCES / "sdk.hpp"])
        files = set(re.findall(r'^# \d+ "(/[^"]*(?:d3d12|dxgi|dxcore|DirectML)[^"/]*)"', text, re.M))
        raw = "".join(Path(file).read_text(errors="replace") for file in files)
        self.iids = {name: iid for iid, name in re.findall(r'INTERFACE\("([-\w]{36})"\)\s*(\w+)', raw)}
        self.iids["IUnknown"] = "00000000-0000-0000-c000-000000000046"
        text = re.sub(r"^#.*|__attribute__ ?\(\(\w*\)\)", "", text, flags=re.M)
        found = re.findall(r"struct\s+(I[DU]\w+)\s*(?::\s*(?:public\s+)?(\w+))?\s*\{(.*?)\n\s*\};", text, re.S)
        self.declarations = {name: (base, body) for name, base, body in found}

    def lineage(self, name):
        return [*self.lineage(self.declarations[name][0]), name] if name else []

    def methods(self, name):
        """Each method's result type, name and parameters, in the order of the vtable."""
        for ancestor in self.lineage(name):
            pattern = r"virtual\s+([^;(]*?)\s*(\w+)\s*\(([^;]*?)\)\s*=\s*0;"
            for result, method, parameters in re.findall(pattern, self.declarations[ancestor][1]):
                parts = [" ".join(part.split()) for part in parameters.split(",")]
                yield result, method, [part for part in parts if part not in ("", "void")]


def guid_literal(text):
    value = uuid.UUID(text)
    return f"GUID{{{', '.join(map(hex, value.fields[:3]))}, {{{', '.join(map(hex, value.bytes[8:]))}}}}}"


def _shim(headers, interface):
    # IDMLDevice1's calls are logged as IDMLDevice's, and so on.
    label = interface.rstrip("123456789")
    known = " || ".join(f"asked == {guid_literal(headers.iids[name])}" for name in headers.lineage(interface))
    lines = [
        f"template <> struct Shim<{interface}> : {interface}, Object {{",
        f"static constexpr GUID iid = {guid_literal(headers.iids[interface])};",
        f'Shim() : Object("{label}", static_cast<{interface}*>(this)) {{}}',
        f"static bool implements(REFIID asked) {{ return {known}; }}",
    ]
    for result, method, parameters in headers.methods(interface):
        names = [re.search(r"(\w+)\s*(\[.*\])?$", parameter)[1] for parameter in parameters]
        returned = names[0] if names[:1] in (["RetVal"], ["__ret"]) else None
        first = 1 if returned else 0
        forward = f'call(this, "{label}::{method}", [&] {{ return On{method}({", ".join(names[first:])}); }})'
        body = f"*{returned} = {forward}; return {returned};" if returned else f"return {forward};"
        unused = ", ".join(f"[[maybe_unused]] {parameter}" for parameter in parameters[first:])
        lines.append(f"{result} {method}({', '.join(parameters)}) final {{ {body} }}")
        lines.append(
            f"virtual {result.rstrip('* ') if returned else result} On{method}({unused}) {{ unimplemented(); }}"
        )
    return "\n".join([*lines, "};\n"])


def _operator_case(operator_type):
    struct = schema.struct(operator_type)
    values = [f"json(d.{f.name}, d.{f.count_field})" if f.count_field else f"json(d.{f.name})" for f in struct.fields]
    return (
        f"case {struct.enum}: {{ auto& d = *static_cast<const {struct.c_name}*>(desc.Desc); "
        f'return text("[\\"{operator_type}\\",", list({{{", ".join(values)}}}), "]"); }}\n'
    )
