"""What the compiler did to a model: as data, as text and as a page."""

from dmlc.explain.summary import graph_after, summarize
from dmlc.explain.text import as_text

__all__ = ["as_text", "graph_after", "summarize"]
