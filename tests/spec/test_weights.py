"""Weight files, sound and damaged."""

import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

import dmlc
from dmlc.errors import ModelWarning
from tests.support import cli, random, run_nodes, spec_for

X = {"x": random(3, 4)}
NODES = "{fc: {op: linear, features: 2}}"
WEIGHTS = {"fc.weight": random(2, 4, seed=1), "fc.bias": random(2, seed=2)}
EXPECTED = X["x"] @ WEIGHTS["fc.weight"].T + WEIGHTS["fc.bias"]


def save(path, arrays):
    if path.suffix == ".safetensors":
        save_file(arrays, path)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".bin":
        entries = [struct.pack(f"<I{len(k)}sI", len(k), k.encode(), a.size) + a.tobytes() for k, a in arrays.items()]
        path.write_bytes(struct.pack("<i", len(arrays)) + b"".join(entries))
    else:
        path.mkdir()
        for name, array in arrays.items():
            np.save(path / f"{name}.npy", array)
    return path


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "w.bin", "folder"])
def test_each_format_loads(tmp_path, name):
    np.testing.assert_allclose(run_nodes(X, NODES, weights=save(tmp_path / name, WEIGHTS)), EXPECTED, atol=1e-6)


def test_bfloat16_loads(tmp_path):
    import safetensors.torch
    import torch

    rounded = {name: torch.tensor(array).bfloat16() for name, array in WEIGHTS.items()}
    safetensors.torch.save_file(rounded, tmp_path / "w.safetensors")
    expected = torch.nn.functional.linear(torch.tensor(X["x"]), *(tensor.float() for tensor in rounded.values()))
    np.testing.assert_allclose(run_nodes(X, NODES, weights=tmp_path / "w.safetensors"), expected, atol=1e-6)


def test_a_relative_path_may_use_backslashes(tmp_path):
    (tmp_path / "my weights").mkdir()
    save(tmp_path / "my weights" / "w.npz", WEIGHTS)
    (tmp_path / "net.yaml").write_bytes(spec_for(X, NODES, weights="my weights\\w.npz"))
    assert cli("check", tmp_path / "net.yaml").exit_code == 0


@pytest.mark.parametrize(
    ("bias", "message"),
    [
        ({"fc.bais": random(2)}, r"(?s)no weight 'fc.bias'.*did you mean 'fc.bais'"),
        ({"fc.bias": random(3)}, r"'fc.bias'.* has shape \[3\], and shape \[2\]"),
        ({"fc.bias": np.float32([1, np.nan])}, "'fc.bias'.* NaN"),
        ({"fc.bias": np.array([print, 1], object)}, "cannot read"),
    ],
)
def test_a_bad_weight_is_named(tmp_path, bias, message):
    with pytest.raises(dmlc.Error, match=message):
        run_nodes(X, NODES, weights=save(tmp_path / "w.npz", {"fc.weight": WEIGHTS["fc.weight"], **bias}))


def test_unused_tensors_get_a_warning():
    with pytest.warns(ModelWarning, match="spare"):
        run_nodes(X, NODES, weights=WEIGHTS | {"spare": random(1)})


def test_a_pickle_is_refused(tmp_path):
    with pytest.raises(dmlc.Error, match="pickle"):
        run_nodes(X, NODES, weights=tmp_path / "model.pt")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".bin"])
def test_damage_raises_nothing_but_dmlc_errors(tmp_path, suffix):
    sound, rng, refused = save(tmp_path / f"w{suffix}", WEIGHTS).read_bytes(), np.random.default_rng(0), 0
    for trial in range(120):
        data = bytearray(sound[: rng.integers(len(sound))] if trial % 3 == 0 else sound)
        for at in rng.integers(0, len(data), 2) if data else ():
            data[at] = rng.integers(256)
        (tmp_path / f"{trial}{suffix}").write_bytes(data)
        try:
            dmlc.compile(spec_for(X, NODES), weights=tmp_path / f"{trial}{suffix}")
        except dmlc.Error:
            refused += 1
    assert refused > 60
