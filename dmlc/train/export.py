"""A training Program for an app, with the map that it needs to find a weight in the packed vectors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dmlc.compiler import ModelSource
from dmlc.dml.program import Program
from dmlc.train.network import Network
from dmlc.train.programs import SETTINGS, STATISTICS, WEIGHTS, compile_training

_MAP_VERSION = 1


def export(model: ModelSource, purpose: str, settings: Mapping[str, Any]) -> tuple[Program, list[Path], str]:
    """The Program, the files that it was made from, and the map as JSON."""
    network = Network(model, **{name: value for name, value in settings.items() if name not in SETTINGS})
    program = compile_training(network, purpose, **{name: settings[name] for name in SETTINGS if name in settings})
    vectors = {
        vector: {name: {"offset": packing.offsets[name], "shape": shape} for name, shape in packing.shapes.items()}
        for vector, packing in ((WEIGHTS, network.trained), (STATISTICS, network.statistics))
    }
    layout = json.dumps({"version": _MAP_VERSION, **vectors}, indent=1)
    return program, list(network.model.sources), layout + "\n"
