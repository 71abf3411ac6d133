"""Run ONNX's node cases on `cpu` and put the counts in docs/onnx.md: python -m tools.count_onnx_cases"""

import re
from collections import Counter, defaultdict

import onnx

from tests.onnx.node_cases import node_cases, outcome
from tests.support import ROOT

# The first pattern that a refusal matches gives its reason. Any other is quoted.
REASONS = {
    "not float64": "float64",
    "not u?int4": "4-bit tensors",
    "not int64": "int64",
    "no such operator": "no DirectML operator",
    "depends on the values": "the output's shape depends on values",
}


def reason(detail):
    known = (text for pattern, text in REASONS.items() if re.search(pattern, detail))
    return next(known, detail.splitlines()[0].rpartition(": ")[2].removesuffix(" is not supported").rstrip(","))


def report():
    by_operator = defaultdict(list)
    for case in node_cases():
        result = outcome(case)
        by_operator[result.operator].append(result)
    total = Counter(result.verdict for results in by_operator.values() for result in results)
    complete, rows = [], []
    for operator, results in sorted(by_operator.items()):
        others = [result for result in results if result.verdict != "right"]
        if others:
            reasons = "; ".join(dict.fromkeys(reason(result.detail) for result in others))
            rows.append(f"| {operator} | {len(results) - len(others)} of {len(results)} | {reasons} |")
        else:
            complete.append(f"{operator} {len(results)}")
    return "\n".join(
        [
            f"Of {total.total():,} cases in onnx {onnx.__version__}: **{total['right']:,} right**, "
            f"{total['refused']} refused, {total['wrong']} wrong.\n",
            f"All right: {', '.join(complete)}.\n",
            "| operator | right | why the others are refused |\n|---|---|---|",
            *rows,
        ]
    )


if __name__ == "__main__":
    page = ROOT / "docs" / "onnx.md"
    text = page.read_text(encoding="utf-8")
    before, after = text.partition("<!-- counts -->")[0], text.partition("<!-- /counts -->")[2]
    page.write_bytes(f"{before}<!-- counts -->\n{report()}\n\n<!-- /counts -->{after}".encode())
