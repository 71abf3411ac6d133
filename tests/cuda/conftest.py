"""These tests use the GPU where there is one, and otherwise PyTorch's CPU build and Triton's interpreter."""

import os
import warnings
from importlib.util import find_spec

import pytest
import torch

from dmlc.runtime.devices import open_device
from tests.support import unavailable

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if TORCH_DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import.


@pytest.fixture
def library():
    return open_device("cuda", torch_device=TORCH_DEVICE, fuse=False)


@pytest.fixture
def fused():
    if not find_spec("triton"):
        unavailable("needs Triton")
    warnings.filterwarnings("error", "running on PyTorch's own kernels")
    return open_device("cuda", torch_device=TORCH_DEVICE, fuse=True)


@pytest.fixture(params=["library", "fused"])
def device(request):
    return request.getfixturevalue(request.param)
