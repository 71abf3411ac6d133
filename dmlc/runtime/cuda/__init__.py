"""The `cuda` device: a Program's own descs and strides, on PyTorch and Triton.

`open_device("cuda", torch_device="cpu")` runs the same code on PyTorch's CPU build, for tests.
"""

from importlib.util import find_spec
from typing import Any

from dmlc.errors import DeviceError, install_hint
from dmlc.options import expect_settings
from dmlc.runtime.cuda.support import runs_on_cpu as runs_on_cpu
from dmlc.runtime.device import Device


def open_device(**settings: Any) -> Device:
    """`CudaDevice` lists the settings."""
    if not (find_spec("torch") and find_spec("array_api_compat")):
        raise DeviceError("the cuda device needs PyTorch", hint=install_hint("cuda"))
    from dmlc.runtime.cuda.device import CudaDevice

    expect_settings(settings, CudaDevice)
    return CudaDevice(**settings)
