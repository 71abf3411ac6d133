"""Every DirectML operator and the example models, against the `cpu` device."""

import numpy as np
import pytest
import torch

import dmlc
from dmlc.selftest.checks import all_checks
from tests.passes.random_graphs import random_spec, random_weights
from tests.support import GRAPHS, SUPERRES, shared

SHARES = 8


@pytest.mark.parametrize("share", range(SHARES))
def test_operators_match_cpu(share, device):
    outcomes = list(filter(None, (check.run(device) for check in all_checks([])[share::SHARES])))
    assert len(outcomes) > 20
    assert [outcome for outcome in outcomes if outcome.status != "passed"] == []


@pytest.mark.parametrize("model", ["lstm", "style_transfer", "transformer_encoder"])
def test_models_match_cpu(model, device):
    nchw_fp32, _, nhwc_fp16, _ = all_checks([GRAPHS / f"{model}.yaml"])[-4:]
    for check in (nchw_fp32, nhwc_fp16):
        outcome = check.run(device)
        assert outcome.status == "passed", outcome


CROP_CASES = [
    (kernels, *target, *accuracy, optimize)
    for kernels in ("library", "fused")
    for target in [("nvidia", "dml"), ("amd", "app")]
    for accuracy in [("fp32", 1e-4), ("fp16", 1e-2)]
    for optimize in (True, False)
    # Triton's interpreter is slow, so without a GPU it runs the main case alone.
    if kernels == "library"
    or torch.cuda.is_available()
    or (target[0], accuracy[0], optimize) == ("nvidia", "fp16", True)
]


@pytest.mark.parametrize(
    ("device", "vendor", "ownership", "precision", "tolerance", "optimize"), CROP_CASES, indirect=["device"]
)
def test_superres_gives_the_expected_crop(device, vendor, ownership, precision, tolerance, optimize):
    folder = shared("data/superres")
    settings = {"vendor": vendor, "ownership": ownership, "precision": precision, "optimize": optimize}
    session = dmlc.Session(dmlc.compile(SUPERRES, weights=folder / "weights.bin", **settings), device)
    result = session.run({"image": folder / "crop.png"}, pixels=False)["result"]
    expected = np.load(folder / "crop_expected.npy")
    assert np.abs(result - expected.reshape(result.shape)).max() < tolerance


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_match_cpu(seed, device):
    spec, inputs = random_spec(seed)
    program = dmlc.compile(spec, weights=random_weights(spec, seed), vendor=("nvidia", "amd")[seed % 2])
    found = dmlc.Session(program, device).run(inputs)
    for name, expected in dmlc.Session(program, "cpu").run(inputs).items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=1e-4 * np.abs(expected).max())
