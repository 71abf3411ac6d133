"""Regenerate dmlc/dml/tables.json: python tools/generate_tables.py CONTRACT_FOLDER

The contract's operators.json lists the structs and enums of DirectML.h (MIT) with the data types and ranks
that DirectML's reference pages give for them. The ABI tests hold the result to the header itself.
"""

import json
import sys
from pathlib import Path
from typing import Any

TABLES = Path(__file__).parents[1] / "dmlc" / "dml" / "tables.json"


def support_row(table: dict[str, Any]) -> list[Any]:
    tensors = {name: [" ".join(tensor["dtypes"] or []), *tensor["rank"]] for name, tensor in table["tensors"].items()}
    return [table["feature_level"], [name.lower() for name in table.get("functions", [])], tensors]


def operator_row(operator: dict[str, Any]) -> dict[str, Any]:
    fields = [
        [f["name"], f["c_type"].removeprefix("const "), f["kind"], f["optional"], f["count_field"]]
        for f in operator["fields"]
    ]
    return {
        "value": operator["value"],
        "enum": operator["enum"],
        "struct": operator["struct"],
        "level": operator["feature_level"],
        "fields": fields,
        "support": [support_row(table) for table in operator["support"]],
        "constraints": {rule: groups for rule, groups in (operator["constraints"] or {}).items() if groups},
        "fusable": operator["fusable_as_activation"],
        "never_owned": operator["owned_by_dml_forbidden"],
    }


def generate(contract: Path) -> str:
    source = json.loads((contract / "operators.json").read_bytes())
    enums = {
        name: {member.removeprefix(f"{name}_").lower(): entry["value"] for member, entry in members.items()}
        for name, members in source["enums"].items()
        if name != "DML_OPERATOR_TYPE"
    }
    operators = {operator["name"]: operator_row(operator) for operator in source["operators"]}

    def one_per_line(rows: dict[str, Any]) -> str:
        return ",\n".join(f'"{name}":{json.dumps(row, separators=(",", ":"))}' for name, row in rows.items())

    return f'{{"enums":{{\n{one_per_line(enums)}\n}},"operators":{{\n{one_per_line(operators)}\n}}}}\n'


if __name__ == "__main__":
    TABLES.write_bytes(generate(Path(sys.argv[1])).encode())
