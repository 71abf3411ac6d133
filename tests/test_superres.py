"""The sample's network and weights against an output computed in float64 with PyTorch."""

import numpy as np
import pytest
from PIL import Image

import dmlc
from tests.support import SUPERRES, shared


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("ownership", ["dml", "app"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("vendor", ["any", "nvidia", "amd", "intel", "qualcomm"])
@pytest.mark.parametrize("device", ["cpu"])
def test_reproduces_the_expected_crop(device, vendor, precision, tolerance, ownership, optimize):
    data = shared("data/superres")
    image = np.asarray(Image.open(data / "crop.png").convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255
    program = dmlc.compile(
        SUPERRES,
        weights=data / "weights.bin",
        vendor=vendor,
        precision=precision,
        ownership=ownership,
        optimize=optimize,
    )
    result = dmlc.Session(program, device=device).run({"image": image})["result"]
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.load(data / "crop_expected.npy"), rtol=0, atol=tolerance)
