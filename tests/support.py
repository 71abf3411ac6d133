"""Helpers that tests share."""

import gc
import os
import shutil
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import dmlc
from dmlc.cli import main

ROOT = Path(__file__).parents[1]
GRAPHS = ROOT / "graphs"
SUPERRES = GRAPHS / "superres.yaml"


def unavailable(reason):
    """Skip the test, except in CI, where everything must be present."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        unavailable(f"needs the outside data at ../shared/{relative}")
    return path


def from_hub(repository, name):
    from huggingface_hub import constants, hf_hub_download

    # Its HTTP client overflows on a timeout of many days, which some mirrors ask for.
    try:
        with mock.patch.object(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, 3600)):
            return Path(hf_hub_download(repository, name))
    except OSError as error:
        unavailable(f"needs {repository} from Hugging Face: {error}")


def tool(name):
    return shutil.which(name) or unavailable(f"needs {name}")


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def spec_for(inputs, nodes, **top):
    """A spec, as bytes, whose inputs fit the arrays `inputs`. `nodes` is YAML text or a dict."""
    ports = {name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in inputs.items()}
    nodes = yaml.load(nodes, yaml.BaseLoader) if isinstance(nodes, str) else nodes
    return yaml.safe_dump({"dmlc": 1, "inputs": ports, "nodes": nodes, **top}, sort_keys=False).encode()


def run_nodes(inputs, nodes, outputs=None, device="cpu", **settings):
    """Compile and run `nodes`. Gives the last node's values, or a list if `outputs` names several."""
    program = dmlc.compile(spec_for(inputs, nodes, **({"outputs": outputs} if outputs else {})), **settings)
    results = list(dmlc.Session(program, device=device).run(inputs).values())
    return results if outputs else results[0]


def operator_types(program):
    return [operator.desc.type for operator in program.variants[0].operators]


def growth(work, warm_up, counted):
    """The bytes that `work` leaves behind over `counted`."""
    tracemalloc.start()
    try:
        sizes = []
        for steps in (warm_up, counted):
            for step in steps:
                work(step)
            gc.collect()
            sys._clear_type_cache()  # It holds on to a few thousand of the attribute names that get looked up.
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]
