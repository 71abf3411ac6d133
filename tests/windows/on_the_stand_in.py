"""Run by Windows Python: the whole device, with DXGI, Win32 events and the Windows ABI, on the stand-in's DLL."""

import sys
from pathlib import Path

import numpy as np

from dmlc.errors import DeviceError
from dmlc.golden import assert_golden
from dmlc.selftest.checks import all_checks
from dmlc.selftest.report import summary
from tests.standin import WARP, Adapter, StandIn

library, model = map(Path, sys.argv[1:])
adapters = Adapter("intel", integrated=True), Adapter("nvidia"), WARP

with StandIn(*adapters, path=library) as machine:
    wanted = None, "low-power", "default", "warp", 1, "luid:100001000"
    print(*(machine.device(adapter=adapter).capabilities.vendor for adapter in wanted))
    for vendor, adapter in ("intel", 0), ("nvidia", 1):
        assert_golden(model, device=machine.device(adapter=adapter), vendor=vendor)

with StandIn(path=library) as machine:
    device = machine.device(debug_layer=True)
    print(summary([outcome for check in all_checks([]) if (outcome := check.run(device))]))

with StandIn(path=library) as machine:
    device = machine.device(timeout=0.05)
    machine.hang()
    device.upload(device.allocate(4), np.zeros(4, np.uint8))
    try:
        device.wait(device.submit())
    except DeviceError as error:
        print(device.description, error.message)
