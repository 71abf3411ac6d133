"""dmlc explain"""

import json
from pathlib import Path
from typing import Any

import click

from dmlc.cli.shared import PATH, compile_options, model_argument
from dmlc.compiler import compilation
from dmlc.explain import as_text, graph_after, summarize
from dmlc.files import refuse_overwrite, write_files


@click.command("explain")
@model_argument
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--after", metavar="PASS", help="Print the graph as this pass left it; `input` is the graph as written.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page, with the graphs and buffer lifetimes.")
@click.option("-v", "--verbose", is_flag=True, help="List every note of every pass.")
@compile_options
def command(
    model: Path, as_json: bool, after: str | None, html: Path | None, verbose: bool, settings: dict[str, Any]
) -> None:
    """Show the operators, what each pass did or declined, the resource plan and both binding tables.

    \b
    Examples:
      dmlc explain graphs/superres.yaml --vendor nvidia --precision fp16
      dmlc explain graphs/superres.yaml --after fuse_activations
      dmlc explain graphs/superres.yaml --html superres.html
    """
    if as_json and after:
        raise click.UsageError("--json and --after both print; give one of them")
    compiled = compilation(model, **settings)
    summary = summarize(compiled)
    if after:
        text = str(graph_after(compiled, after))
    else:
        text = json.dumps(summary, indent=2) if as_json else as_text(summary, verbose)
    if html:
        from dmlc.explain.page import as_page

        refuse_overwrite([html], compiled.model.sources)
        write_files({html: as_page(compiled, summary)})
    click.echo(text)
