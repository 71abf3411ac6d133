"""Carries fields between a spec and the custom operators that Python supplies."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from dmlc.builder import Builder
from dmlc.dims import Expr
from dmlc.errors import Error
from dmlc.frontend.spec.document import Entry, parse_document
from dmlc.frontend.spec.nodes import BLOCK_KEYS, Body, Expander, bind_parameters
from dmlc.frontend.spec.values import Scope
from dmlc.graph import Value


def expand_block(
    b: Builder, name: str, definition: str | Mapping[str, Any], inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> tuple[Value, ...]:
    """Its nodes see only built-in operators, so a block may use the one that it replaces."""
    file = f"<custom operator {name}>"
    text = definition if isinstance(definition, str) else yaml.safe_dump(dict(definition), sort_keys=False)
    root = parse_document(text.encode(), file)
    block = root.mapping(BLOCK_KEYS, required=["nodes"])
    names = [item.text() for item in block["inputs"].items()] if "inputs" in block else ["in"]
    if len(inputs) != len(names):
        raise Error(f"the custom operator {name!r} takes the inputs [{', '.join(names)}], and has {len(inputs)}")

    def entry(value: Any) -> Entry:
        content = (
            [*map(entry, value)] if isinstance(value, tuple) else str(int(value) if isinstance(value, Expr) else value)
        )
        return Entry(content, b.origin or root.origin, b.origin or root.origin)

    fields = {key: entry(value) for key, value in attributes.items()}
    scope = bind_parameters(name, block.get("params"), fields, Scope(), root)
    values: dict[str, tuple[Value, ...] | None] = {key: (value,) for key, value in zip(names, inputs)}
    body = Body(scope, values, names if len(names) == 1 else [], prefix=f"{b.scope}.", caller=b.origin)
    return tuple(Expander(b, {}).expand(body, block["nodes"], block.get("outputs")).values())
