"""A spec's `requires`: conditions on its dimensions that its nodes do not themselves imply."""

import operator
import re
from dataclasses import replace

from dmlc.dims import Size, blame, equal, hint
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.values import Scope, read

_RELATIONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    ">": operator.gt,
    "<": operator.lt,
}


def check_requirements(conditions: Entry, scope: Scope) -> None:
    """Each is a comparison, such as `length <= 512`. Asking it makes it a guard."""
    for entry in conditions.items():
        parts = re.split(f"({'|'.join(_RELATIONS)})", entry.text())
        if len(parts) != 3:
            raise entry.error("expected one comparison here", "write it like `length <= 512`")
        left, right = (read(replace(entry, content=side), Size, scope) for side in parts[::2])
        blame(entry.origin)
        if not _RELATIONS[parts[1]](left, right):
            raise entry.error(
                f"this requires {entry.text()}, and here the two sides are {hint(left)} and {hint(right)}"
            )
