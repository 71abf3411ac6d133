"""Work that cannot fit in memory is refused before the operating system has to step in."""

import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import dmlc
from dmlc import host
from tests.support import SUPERRES, cli

HEAD = "dmlc: 1\ninputs: {x: [1, 1, 1, 1]}\n"
GROWING = f"{HEAD}nodes: {{up: {{op: upsample, factor: 4000}}, y: {{op: sin}}}}"
MIB = 2**20

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants memory that it does not have")


@pytest.fixture
def small_container(tmp_path, monkeypatch):
    """The files of a control group with a limit of 300 MiB, of which 200 are in use."""
    (tmp_path / "memory.max").write_text(f"{300 * MIB}\n")
    (tmp_path / "memory.stat").write_text(f"anon {200 * MIB}\nfile {90 * MIB}\nanon_thp {MIB}\n")
    monkeypatch.setattr(host, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])


@linux
def test_free_memory_is_the_least_of_the_machines_and_the_containers(small_container, tmp_path):
    assert host.free_bytes() == 100 * MIB
    (tmp_path / "memory.max").write_text("max\n")
    assert host.free_bytes() > 100 * MIB


@linux
@pytest.mark.parametrize(
    ("message", "rest"),
    [
        ("seeding y.weight", "weights: {seed: 0}\nnodes: {y: {op: linear, features: 20000000}}"),
        ("the weight needs", "nodes: {y: {op: linear, features: 20000000, weight: 0.5, bias: false}}"),
    ],
)
def test_weights_that_cannot_fit_are_refused(small_container, message, rest):
    with pytest.raises(dmlc.DeviceError, match=f"model:.*out of memory: {message}"):
        dmlc.compile(f"{HEAD}{rest}".encode())


@linux
def test_a_run_that_cannot_fit_is_refused_and_a_smaller_one_still_works(small_container):
    session = dmlc.Session(dmlc.compile(SUPERRES), device="cpu")
    with pytest.raises(dmlc.DeviceError, match=r"out of memory: this run needs .* MiB, and 36 MiB is free"):
        session.run({"image": np.zeros((1, 3, 540, 960), np.float32)})
    assert session.run({"image": np.zeros((1, 3, 4, 4), np.float32)})["result"].shape == (1, 3, 8, 8)


@linux
def test_a_golden_an_archive_and_a_picture_that_cannot_fit_are_refused(small_container, tmp_path):
    (tmp_path / "net.yaml").write_text(GROWING)
    np.savez_compressed(tmp_path / "w.npz", zeros=np.zeros(40 * MIB, np.uint8))
    Image.new("1", (3000, 3000)).save(tmp_path / "in.png")
    assert "out of memory: evaluating up" in cli("test", tmp_path / "net.yaml", "--update").stderr
    assert "out of memory: unpacking" in cli("check", SUPERRES, "--weights", tmp_path / "w.npz").stderr
    assert "out of memory: reading" in cli("run", SUPERRES, "-i", tmp_path / "in.png", "--device", "cpu").stderr


def test_an_allocation_that_fails_while_compiling_is_a_dmlc_error():
    vast = np.broadcast_to(np.float32(1), (2**31, 2**20))

    class Weights(dict):
        def __getitem__(self, name):
            return vast.copy()

    with pytest.raises(dmlc.DeviceError, match="out of memory: Unable to allocate"):
        dmlc.compile(f"{HEAD}nodes: {{y: {{op: linear, features: 1}}}}".encode(), weights=Weights({"y.weight": None}))


def test_too_many_seeded_values_are_refused():
    with pytest.raises(dmlc.Error, match="at most 536,870,912 seeded values"):
        dmlc.compile(f"{HEAD}weights: {{seed: 0}}\nnodes: {{y: {{op: linear, features: 600000000}}}}".encode())


def test_a_picture_that_claims_too_many_pixels_is_refused(tmp_path):
    path = tmp_path / "in.png"
    Image.new("1", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "at most 178,956,970 pixels" in cli("run", SUPERRES, "-i", path, "--device", "cpu").stderr
