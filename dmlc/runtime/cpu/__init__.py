"""The `cpu` device: a Program's own descs and strides, on NumPy."""

from typing import Any

from dmlc.options import expect_settings
from dmlc.runtime.cpu.device import CpuDevice as CpuDevice


def open_device(**settings: Any) -> CpuDevice:
    expect_settings(settings, CpuDevice)
    return CpuDevice(**settings)
