"""Asks a compiler, on the real headers, for the value of each expression that abi_facts.py gives."""

import re
from pathlib import Path

from tests.standin.build import Headers, compiler, guid_literal, run


def build_probe(facts, folder, windows):
    """A program that prints each expression's value on a line."""
    # Microsoft's own d3d12.h goes before MinGW's, which predates the compute-only feature levels.
    command = [word.replace("-idirafter", "-I") for word in compiler(True)] + ["-static"] if windows else compiler()
    headers = Headers(command)

    def method(match):
        # The cast chooses among overloads; the compiler accepts it only if the signature is the header's.
        result, _, parameters = next(found for found in headers.methods(match[1]) if found[1] == match[2])
        return f"static_cast<{result} ({match[1]}::*)({', '.join(parameters)})>(&{match[1]}::{match[2]})"

    def in_cpp(expression):
        expression = re.sub(r"METHOD\((\w+), (\w+)\)", method, expression)
        expression = re.sub(r"IID\((\w+)\)", lambda match: guid_literal(headers.iids[match[1]]), expression)
        expression = expression.replace("ENTRY(DXCoreCreate", "(HRESULT (*)(REFIID, void**)) &(DXCoreCreate")
        return re.sub(r"ENTRY\((\w+)\)", r"decltype(&\1)()", expression)

    values = "".join(f"    (unsigned long long)({in_cpp(expression)}),\n" for expression in facts)
    source, program = folder / "probe.cpp", folder / "probe.exe"
    source.write_text(
        f'#include "{Path(__file__).with_name("abi.hpp")}"\n'
        + ("" if windows else "HRESULT DXCoreCreateAdapterFactory(REFIID, void**) { return 0; }\n")
        + f"int main() {{\n  const unsigned long long values[] = {{\n{values}}};\n"
        + '  for (auto value : values) std::printf("%llu\\n", value);\n}\n'
    )
    run([*command, source, "-o", program])
    return program


def disagreements(facts, printed):
    found = zip(facts.items(), map(int, printed.split()), strict=True)
    return [f"{expression} is {value}, not {believed}" for (expression, believed), value in found if value != believed]
