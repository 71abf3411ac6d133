"""Models that are known to break in plain fp16, held to their own results in fp32."""

import numpy as np
import pytest
from PIL import Image

import dmlc
from dmlc.compiler import compilation
from dmlc.explain import summarize
from dmlc.runtime.devices import open_device
from tests.support import SUPERRES, from_hub, shared


def planes(path):
    return np.asarray(Image.open(path).convert("RGB"), np.float32).transpose(2, 0, 1)[None]


def in_both_precisions(model, inputs, **settings):
    full, half = (compilation(model, vendor="nvidia", precision=name, **settings) for name in ("fp32", "fp16"))
    summary = summarize(half)
    assert summary["fp16_macs"] >= 0.9 * summary["macs"]
    return [next(iter(dmlc.Session(x.program, device="cpu").run(inputs).values())) for x in (full, half)]


def test_minilm_keeps_its_embeddings_with_padded_inputs():
    model = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    mask = (np.arange(128) < np.array([[128], [40], [9], [3]])).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 20000, mask.shape) * mask
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
    states = in_both_precisions(model, inputs, defaults={"batch_size": 4, "sequence_length": 128})
    full, half = ((x * mask[..., None]).sum(axis=1) for x in states)
    assert (np.vecdot(full, half) / np.linalg.norm(full, axis=1) / np.linalg.norm(half, axis=1)).min() >= 0.999


def test_candy_stays_above_40_db():
    data = shared("data/winml")
    full, half = in_both_precisions(data / "fns-candy.onnx", {"inputImage": planes(data / "fish_720.png")[:, ::-1]})
    assert 20 * np.log10(255 / np.sqrt(np.mean((full - half) ** 2))) > 40


def test_superres_may_accumulate_in_fp16():
    data = shared("data/superres")
    program = dmlc.compile(SUPERRES, weights=data / "weights.bin", vendor="amd", precision="fp16")
    assert program.variants[0].partitions[0].allow_half_precision
    session = dmlc.Session(program, device=open_device("cpu", accumulate="fp16"))
    result = session.run({"image": planes(data / "crop.png") / 255})["result"]
    assert result == pytest.approx(np.load(data / "crop_expected.npy"), abs=1e-2)
