"""The `directml` device: Microsoft's library on D3D12, through ctypes, on Windows and WSL."""

from dmlc.runtime.directml.device import DirectMLDevice as DirectMLDevice

open_device = DirectMLDevice
