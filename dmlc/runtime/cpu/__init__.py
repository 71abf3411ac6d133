"""The `cpu` device: a Program's own descs and strides, on NumPy."""

from dmlc.runtime.cpu.device import CpuDevice as CpuDevice

open_device = CpuDevice
