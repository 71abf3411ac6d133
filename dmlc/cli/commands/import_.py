"""dmlc import"""

import shutil
from pathlib import Path

import click

from dmlc.cli.shared import PATH, model_argument, model_options
from dmlc.dims import free_dims, recording_guards
from dmlc.errors import Error, warn
from dmlc.files import refuse_overwrite, replacing
from dmlc.frontend.model import Request
from dmlc.frontend.spec.arithmetic import MAX_LENGTH
from dmlc.frontend.spec.writer import write_spec

_ADVICE = "import with -D name=value for other sizes"


@click.command("import")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, help="The spec to write. Its weights go beside it.")
@model_options
def command(model: Path, output: Path, weights: Path | None, dims: dict[str, int]) -> None:
    """Turn an ONNX model into an editable spec and a .safetensors file of the same name.

    \b
    Example:
      dmlc import model.onnx -o model.yaml
    """
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    from dmlc.frontend.onnx.reader import read_onnx_steps

    if output.suffix.lower() not in (".yaml", ".yml"):
        raise Error(f"{output} cannot name a spec", hint="end it in .yaml")
    while True:
        with recording_guards() as log:
            imported, steps = read_onnx_steps(Request(model, weights=weights, defines=dims))
        unwieldy = {name for guard in log.guards if len(str(guard)) > MAX_LENGTH for name in free_dims(guard.size)}
        if not unwieldy:
            break
        fixed = {name: size for name, size in imported.graph.dims.items() if name in unwieldy}
        warn(f"the sizes that follow from {_listed(fixed)} are too involved to stay free; {_ADVICE}")
        dims |= fixed
    weights_file = output.with_suffix(".safetensors")
    text, arrays = write_spec(imported.graph, steps, log.guards, weights_file.name)
    refuse_overwrite([output, weights_file], imported.sources)
    with replacing(output) as spec:
        spec.write_bytes(text.encode())
        if arrays:
            with replacing(weights_file) as file:
                try:
                    save_file(arrays, file)
                except SafetensorError as error:
                    raise Error(f"cannot write {weights_file}: {error}") from error
                shutil.copymode(spec, file)  # The library makes a file that only its owner can read.
    pinned = {str(guard) for guard in log.guards}
    if fixed := {name: size for name, size in imported.graph.dims.items() if f"{name} == {size}" in pinned}:
        warn(f"the spec holds only at {_listed(fixed)}; {_ADVICE}")
    click.echo(f"wrote {output}" + f" and {weights_file}" * bool(arrays))


def _listed(dims: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in dims.items())
