"""Hands a model to the frontend for its format."""

from __future__ import annotations

from dmlc.frontend.model import Model, Request


def load_model(request: Request) -> Model:
    from dmlc.frontend.spec.reader import read_spec

    return read_spec(request)
