"""The shipped weights on the shipped picture, which they were not trained on."""

import numpy as np
import pytest
from PIL import Image

from tests.support import GRAPHS, SUPERRES, cli


def psnr(picture, expected):
    return 10 * np.log10(255**2 / np.mean((np.asarray(picture, float) - np.asarray(expected)) ** 2))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("shrink", [Image.Resampling.BICUBIC, Image.Resampling.BOX], ids=lambda shrink: shrink.name)
def test_they_beat_bicubic(shrink, precision, tmp_path):
    whole = Image.open(GRAPHS / "sample.png")
    small = whole.resize((whole.width // 2, whole.height // 2), shrink)
    small.save(tmp_path / "small.png")
    files = "-i", tmp_path / "small.png", "-o", tmp_path / "large.png"
    assert cli("run", SUPERRES, *files, "--precision", precision, "--device", "cpu").exit_code == 0
    bicubic = psnr(small.resize(whole.size, Image.Resampling.BICUBIC), whole)
    assert psnr(Image.open(tmp_path / "large.png"), whole) > bicubic + 0.25
