"""Run by Windows Python: the example, built as a DLL, in the process where the stand-in finds its kernels."""

import ctypes
import sys

sys.modules["_wmi"] = None  # The platform module would ask WMI, which can crash Wine 8.
from tests.standin import StandIn  # noqa: E402

standin, example, *arguments = sys.argv[1:]
with StandIn(path=standin) as machine:
    words = (ctypes.c_wchar_p * (len(arguments) + 1))("upscale", *arguments)
    assert ctypes.CDLL(example).wmain(len(words), words) == 0
    # The vendor came through DXGI, and NVIDIA's variant is channels-last.
    assert any(desc.type == "CONVOLUTION" and desc.outputs[0].strides[1] == 1 for desc in machine.compiled[0])
