"""Regenerate docs/operators.md and dmlc/spec.schema.json from the operators: python tools/generate_reference.py"""

import math
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from dmlc.builder import LAYERS
from dmlc.dims import Expr
from dmlc.dml import schema
from dmlc.frontend.spec.json_schema import schema_text, spec_schema
from dmlc.golden.cases import CASE_KEYS
from dmlc.op import OP_BY_DML_TYPE, OPS, REQUIRED, Op
from dmlc.ops import catalog
from dmlc.ops.fields import Data, Parameter
from dmlc.tensor import DType
from dmlc.train import recipe

ROOT = Path(__file__).parents[1]

INTRODUCTION = """\
# Operators

Every name that `op` takes in a spec. Together they cover DirectML's {count} operator structs.
`tools/generate_reference.py` writes this page from the operators' definitions. What it says of DirectML comes from
DirectML's header and documentation, not from running it.

```yaml
nodes:
  best: {{op: top_k, in: scores, k: 5, out: [values, indices]}}
  half: {{op: mul, in: [values, 0.5]}}
```

- `in` lists the inputs in order. One marked `?` may be left out, or be `null` if another follows.
- Element-wise inputs broadcast as in NumPy, and a plain number takes the other input's dtype.
- A `size` may depend on free dimensions. One number stands for a list of one.
- A `weight` is `true` for the default name, another name, inline numbers or, where it is optional, `false`.
- **DirectML** names the structs that can stand for the operator, each with the feature level that introduced it.
  Lowering picks the oldest that fits. An entry without any expands into other operators, or into strides.
- `scale_bias: [s, b]` computes the operator on `s * x + b`.

For completion in an editor with the YAML language server, start a spec with the path to the schema:

```yaml
# yaml-language-server: $schema=../dmlc/spec.schema.json
```
"""

TYPE_NAMES = {int: "int", float: "float", bool: "bool", str: "text", DType: "dtype", Op: "activation"}
TYPE_NAMES |= {int | Expr: "size", int | float: "number", Data: "numbers", Parameter: "weight"}


def type_name(annotation: Any) -> str:
    if annotation in TYPE_NAMES:
        return TYPE_NAMES[annotation]
    kind, arguments = get_origin(annotation), get_args(annotation)
    if kind is Literal:
        return ", ".join(f"`{word}`" for word in arguments)
    if kind in (Union, UnionType):
        options = [int | Expr if option is int and Expr in arguments else option for option in arguments]
        return " or ".join(type_name(option) for option in options if option not in (NoneType, Expr))
    return (
        f"list of {type_name(arguments[0])}" if ... in arguments else f"{len(arguments)} of {type_name(arguments[0])}"
    )


def literal(value: Any) -> str:
    """As a spec writes it."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and math.isinf(value):
        return str(value).replace("inf", ".inf")
    return "null" if value is None else str(value).lower()


def field_row(name: str, info: catalog.FieldInfo) -> str:
    default = "required" if info.default is REQUIRED else f"`{literal(info.default)}`"
    return f"| `{name}` | {type_name(info.annotation)} | {default} |"


def entry(name: str) -> str:
    signature, op = catalog.signature(name), OPS.get(name)
    facts = [f"**Inputs:** {', '.join(f'`{slot}`' for slot in signature.inputs) or 'none'}."]
    if op and op.dml:
        outputs = [schema.snake_case(f.name.replace("Tensor", "")) for f in schema.struct(op.dml[-1]).outputs]
        if len(outputs) > 1 and name not in LAYERS:
            facts.append(f"**Outputs:** {', '.join(f'`{output}`' for output in outputs)}.")
        facts.append(f"**DirectML:** {', '.join(f'`{t}` ({schema.struct(t).level})' for t in op.dml)}.")
    rows = [field_row(key, info) for key, info in signature.fields.items()]
    table = "\n".join(["| field | type | default |", "|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, [f"### {name}", signature.doc, " ".join(facts), table]))


def reference_page() -> str:
    families: dict[str, list[str]] = {}
    for name in catalog.names():
        families.setdefault(catalog.family(name), []).append(name)
    families = {family.replace("_", " ").capitalize(): names for family, names in sorted(families.items())}
    index = [f"| {family} | {', '.join(f'[{n}](#{n})' for n in names)} |" for family, names in families.items()]
    undefined = [f"| [{name}](#{name}) | {op.undefined} |" for name, op in sorted(OPS.items()) if op.undefined]
    parts = [
        INTRODUCTION.format(count=len(OP_BY_DML_TYPE)).rstrip(),
        "## Index",
        "\n".join(["| family | operators |", "|---|---|", *index]),
        "## Where DirectML's documentation leaves the result open",
        "\n".join(["| operator | what is open, and what dmlc does |", "|---|---|", *undefined]),
    ]
    for family, names in families.items():
        parts += [f"## Family: {family.lower()}", *map(entry, names)]
    return "\n\n".join(parts) + "\n"


def generated_files() -> dict[Path, str]:
    return {
        ROOT / "docs" / "operators.md": reference_page(),
        ROOT / "dmlc" / "spec.schema.json": schema_text(spec_schema(CASE_KEYS, recipe.KEYS)),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
