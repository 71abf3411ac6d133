"""A compilation as one self-contained HTML page."""

from dmlc.compiler import Compilation
from dmlc.explain import text
from dmlc.explain.drawing import ROW_HEIGHT, draw
from dmlc.explain.summary import Summary, shown_variant
from dmlc.pages import render


def as_page(compilation: Compilation, summary: Summary) -> str:
    stages = shown_variant(compilation)[1]
    drawings = {"As written": draw(stages[0].graph), "As compiled": draw(stages[-1].graph)}
    return render("explain.html", summary=summary, text=text, drawings=drawings, row_height=ROW_HEIGHT)
