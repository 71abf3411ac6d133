"""dmlc import"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dmlc.cli.shared import PATH, model_argument, model_options
from dmlc.dims import recording_guards
from dmlc.errors import Error, warn
from dmlc.files import refuse_overwrite, replacing
from dmlc.frontend.model import Request
from dmlc.frontend.spec.writer import write_spec


@click.command("import")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, help="The spec to write. Its weights go beside it.")
@model_options
def command(model: Path, output: Path, weights: Path | None, dims: dict[str, Any]) -> None:
    """Turn an ONNX model into an editable spec and a .safetensors file of the same name.

    \b
    Example:
      dmlc import model.onnx -o model.yaml
    """
    from safetensors.numpy import save_file

    from dmlc.frontend.onnx.reader import read_onnx_steps

    if output.suffix.lower() not in (".yaml", ".yml"):
        raise Error(f"{output} cannot name a spec", hint="end it in .yaml")
    with recording_guards() as log:
        imported, steps = read_onnx_steps(Request(model, weights=weights, defines=dims))
    weights_file = output.with_suffix(".safetensors")
    text, arrays = write_spec(imported.graph, steps, log.guards, weights_file.name)
    refuse_overwrite([output, weights_file], imported.sources)
    with replacing(output) as spec:
        spec.write_bytes(text.encode())
        if arrays:
            with replacing(weights_file) as file:
                save_file(arrays, file)
    if fixed := [str(guard) for guard in log.guards if guard.relation == "==" and isinstance(guard.sides()[1], int)]:
        warn(f"the spec holds only where {' and '.join(fixed)}; import with -D name=value for other sizes")
    click.echo(f"wrote {output}" + f" and {weights_file}" * bool(arrays))
