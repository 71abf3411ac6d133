"""Nothing but dmlc.Error escapes from a parser: on what tools/fuzz.py has found, and on seeded mutations."""

import json
import re
from random import Random

import pytest

from tools.fuzz import PARSERS

TRIALS = 400
WORDS = b'null true [] {} [[1]] "" "x" -1 0 0.5 1e400 NaN 99999999999999999999 \xff'.split()
_TOKEN = re.compile(rb'"[^"]*"|\[[^\[\]]*\]|\{[^{}]*\}|-?[\w.]+')


def mutated(data, rng):
    """A byte changed, the end cut off, or a word, list or mapping replaced so that the syntax still holds."""
    at = rng.randrange(len(data))
    kind, token = rng.randrange(8), _TOKEN.search(data, at)
    if kind == 0:
        return data[:at]
    if kind <= 2 or not token:
        return data[:at] + rng.randbytes(1) + data[at + 1 :]
    word = rng.choice([*WORDS, rng.choice(_TOKEN.findall(data))])
    return data[: token.start()] + word + data[token.end() :]


@pytest.mark.parametrize("name", PARSERS)
def test_mutated_files_are_read_or_refused(name, tmp_path):
    parser, rng = PARSERS[name], Random(name)
    seeds = parser.seeds(tmp_path)
    assert all(parser.accepts(tmp_path, seed) for seed in seeds)
    accepted = sum(parser.accepts(tmp_path, mutated(rng.choice(seeds), rng)) for _ in range(TRIALS))
    assert 0 < accepted < TRIALS


@pytest.mark.parametrize(
    "change",
    [{"sketches": {"x": [1, 2, 3, 4, 5]}}, {"sketches": 0}, {"dims": {"n": 0.5}}, {"dims": {"n": -1}}, {"weights": []}],
)
def test_a_golden_with_a_damaged_manifest_is_refused(change, tmp_path):
    manifest = json.loads(PARSERS["golden"].seeds(tmp_path)[0])
    manifest["cases"]["default"] |= change
    assert not PARSERS["golden"].accepts(tmp_path, json.dumps(manifest).encode())


@pytest.mark.parametrize("offsets", [[[0, 8], [0, 24]], [[-8, 32], [0, 24]], [[0, 8], [8, 2**40]]])
def test_safetensors_may_claim_no_more_than_the_file_holds(offsets, tmp_path):
    shapes = {"y.bias": [2], "y.weight": [2, 3]}
    table = {name: {"dtype": "F32", "shape": shapes[name], "data_offsets": at} for name, at in zip(shapes, offsets)}
    header = json.dumps(table).encode()
    assert not PARSERS["safetensors"].accepts(tmp_path, len(header).to_bytes(8, "little") + header + bytes(24))
