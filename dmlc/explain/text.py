"""A summary as tables, and those as text for a terminal."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from dmlc.explain.summary import Summary

_NOTES_SHOWN = 12


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The headings of the columns that hold numbers.
    numeric: Sequence[str] = ()


def as_text(summary: Summary, every_note: bool = False) -> str:
    sections = {
        "Operators": [*_aligned(operator_table(summary)), work_done(summary)],
        "Passes": list(_passes(summary, every_note)),
        "Resources": list(_aligned(resource_table(summary)))[1:],
        "Bindings": list(_aligned(binding_table(summary))),
    }
    lines = [f"{summary['name']}: {target(summary)}", *overview(summary)]
    for title, body in sections.items():
        lines += ["", title, *(f"  {line}" for line in body)]
    # Names are the model's own, and must not reach a terminal as control codes.
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


def target(variant: Summary) -> str:
    return "vendor {vendor}, {layout}, {precision}, feature level {feature_level}".format_map(variant)


def overview(summary: Summary) -> list[str]:
    facts = {
        "at": ", ".join(f"{name}={size}" for name, size in summary["dims"].items()),
        "assuming": ", ".join(summary["guards"]),
        "inputs": ", ".join("{name} {dtype}{shape}".format_map(port) for port in summary["inputs"]),
        "outputs": ", ".join("{name} {dtype}{shape}".format_map(port) for port in summary["outputs"]),
        "other variants": "; ".join(target(variant) for variant in summary["variants"] if not variant["shown"]),
    }
    return [f"{label}: {text}" for label, text in facts.items() if text]


def work_done(summary: Summary) -> str:
    macs, written, half = summary["macs"], summary["macs_as_written"], summary["fp16_macs"]
    text = f"{len(summary['operators'])} operators, {macs:,} multiply-adds"
    return text + f" ({written:,} as written)" * (written != macs) + (f", {half / macs:.1%} in fp16" if half else "")


def operator_table(summary: Summary) -> Table:
    def row(index: int, operator: Summary) -> list[str]:
        kinds = filter(None, [operator["type"], operator["fused_activation"]])
        return [
            str(index),
            operator["name"],
            "+".join(kind.removeprefix("DML_OPERATOR_").replace("ACTIVATION_", "") for kind in kinds),
            "x".join(map(str, operator["shape"])),
            operator["dtype"],
            operator["layout"],
            f"{operator['macs']:,}" if operator["macs"] else "",
            byte_size(operator["bytes"]),
            short_source(operator["source"]),
        ]

    headings = ["#", "node", "operator", "shape", "dtype", "layout", "multiply-adds", "bytes", "source"]
    return Table(headings, [row(*pair) for pair in enumerate(summary["operators"])], ["#", "multiply-adds", "bytes"])


def resource_table(summary: Summary) -> Table:
    resources, partitions = summary["resources"], summary["partitions"]
    rules = resources["rules"]
    kept = byte_size(resources["resident_weight_bytes"])
    half = sum(partition["allow_half_precision"] for partition in partitions)
    rows = [
        ["weights", byte_size(resources["weight_bytes"]), f"{kept} stay; {rules['weights']}"],
        ["intermediates", byte_size(summary["intermediate_bytes"]), "exact for cpu, an estimate for DirectML and cuda"],
        ["shared", byte_size(resources["shared_bytes"]), "passed from one partition to another"],
        *([name, "at creation", rule] for name, rule in rules.items() if name != "weights"),
        ["partitions", str(len(partitions)), f"{half} with ALLOW_HALF_PRECISION_COMPUTATION"],
    ]
    if on_cpu := summary["cuda_runs_on_cpu"]:
        rows.append(["cuda fallbacks", str(len(on_cpu)), f"copied to the host and run there: {', '.join(on_cpu)}"])
    return Table(["resource", "size", "rule"], rows, ["size"])


def binding_table(summary: Summary) -> Table:
    def bound(entry: Summary) -> str:
        return "NONE" if entry["kind"] == "none" else "{resource} at {offset:,}, {size:,} bytes".format_map(entry)

    rows = [
        [str(first["partition"]), str(first["slot"]), first["name"], bound(first), bound(second)]
        for first, second in zip(summary["bindings"]["initialize"], summary["bindings"]["execute"])
    ]
    return Table(["partition", "slot", "name", "initialize", "execute"], rows, ["partition", "slot"])


def pass_effect(step: Summary) -> str:
    before, after = step["nodes_before"], step["nodes_after"]
    return f"{before} -> {after} nodes" if before != after else f"{after} nodes"


def byte_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{count} B"


def short_source(source: str) -> str:
    """A position without its folder."""
    file, colon, node = source.partition(": node ")
    return PurePath(file).name + colon + node


def _passes(summary: Summary, every_note: bool) -> Iterator[str]:
    for step in summary["passes"]:
        yield f"{step['name']}: {pass_effect(step)}"
        for applied, label in ((True, "did"), (False, "declined")):
            notes = [note for note in step["notes"] if note["applied"] == applied]
            shown = notes if every_note else notes[:_NOTES_SHOWN]
            for note in shown:
                place = (
                    f" ({short_source(note['source'])})" if note["source"] and ": node " not in note["source"] else ""
                )
                yield f"  {label:9}{note['node']}{': ' * bool(note['node'])}{note['text']}{place}"
            if len(shown) < len(notes):
                yield f"  {label:9}and {len(notes) - len(shown)} more, which --verbose lists"


def _aligned(table: Table) -> Iterator[str]:
    rows = [table.headings, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    pads = [str.rjust if heading in table.numeric else str.ljust for heading in table.headings]
    return ("  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths)).rstrip() for row in rows)
