"""The reference page and the JSON Schema."""

import json

import pytest
import yaml
from jsonschema import Draft7Validator

from dmlc.ops import catalog
from tests.support import GRAPHS, ROOT
from tools.generate_reference import generated_files

VALIDATOR = Draft7Validator(json.loads((ROOT / "dmlc" / "spec.schema.json").read_bytes()))


def test_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated_files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python tools/generate_reference.py"


def test_every_name_says_what_it_does():
    assert [name for name in catalog.names() if not catalog.signature(name).doc] == []


def test_the_schema_is_one():
    Draft7Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("path", sorted(GRAPHS.glob("*.yaml")), ids=lambda path: path.stem)
def test_examples_validate(path):
    VALIDATOR.validate(yaml.safe_load(path.read_bytes()))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"op": "conv", "channels": 1, "kernel": 3, "strid": 2}, "'strid' was unexpected"),
        ({"op": "top_k"}, "'k' is a required property"),
        ({"op": "top_k", "k": [1]}, "is not of type"),
    ],
)
def test_mistakes_are_flagged(node, message):
    (error,) = VALIDATOR.iter_errors({"dmlc": 1, "nodes": {"y": node}})
    assert message in error.message
