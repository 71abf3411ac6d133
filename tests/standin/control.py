"""Sets the stand-in up for a test, and reads what it saw. It needs no pytest, so it also runs under Wine."""

import ctypes
import gc
import json
import threading
import traceback
from collections import Counter
from ctypes import c_bool, c_char_p, c_int32, c_uint32, c_uint64
from functools import cache
from typing import NamedTuple

from dmlc.options import VENDOR_IDS
from dmlc.runtime.directml.queue import CLEANUP_THREAD
from tests.standin.graphs import Host, Violation

E_OUTOFMEMORY = 0x8007000E
E_INVALIDARG = 0x80070057
DEVICE_REMOVED = 0x887A0005
DEVICE_HUNG = 0x887A0006
DEVICE_RESET = 0x887A0007


class Adapter(NamedTuple):
    vendor: str = "nvidia"
    fp16: bool = True
    feature_level: str = "6.4"
    hardware: bool = True
    integrated: bool = False
    compute_only: bool = False


WARP = Adapter("microsoft", hardware=False)


class _AdapterSettings(ctypes.Structure):
    _fields_ = [("description", c_char_p), ("vendor_id", c_uint32), ("feature_level", c_uint32), ("flags", c_bool * 4)]


class _Library:
    """The loaded library, with a callback that lasts as long as its objects may."""

    def __init__(self, path):
        self.exports = ctypes.CDLL(str(path))
        self.exports.standin_report.restype = c_char_p
        self.host = Host()
        self.callback = ctypes.CFUNCTYPE(None, c_char_p, c_char_p)(self._answer)

    def _answer(self, method, arguments):
        try:
            reply = " ".join(map(str, getattr(self.host, method.decode())(*json.loads(arguments)) or ()))
        except Violation as violation:
            reply = f"!{violation}"
        except Exception:
            reply = f"!{traceback.format_exc()}"
        self.exports.standin_reply(reply.encode())


_load = cache(_Library)


class StandIn:
    """A fresh machine. Its adapters are those given, or else one made of the keyword arguments.

    Leaving its `with` block asserts that no rule was broken and that no object leaked. One exists at a time.
    """

    def __init__(self, *adapters, path=None, debug_layers=True, temporary=True, **adapter):
        if path is None:
            from tests.standin.build import library

            path = library()
        self.path = path
        loaded = _load(path)
        self._exports, self._host = loaded.exports, loaded.host
        self._host.compiled.clear()
        settings = [
            _AdapterSettings(
                f"Stand-in {a.vendor}".encode(),
                VENDOR_IDS.get(a.vendor, 0x1414),
                int(a.feature_level.replace(".", ""), 16) << 8,
                (a.fp16, a.hardware, a.integrated, a.compute_only),
            )
            for a in adapters or [Adapter(**adapter)]
        ]
        self._adapters = (_AdapterSettings * len(settings))(*settings)
        self._devices = []
        self._exports.standin_reset(loaded.callback, self._adapters, len(settings), debug_layers, temporary)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        while self._devices:
            self._devices.pop().close()
        # A device that timed out releases its objects only once its queue drains.
        for thread in threading.enumerate():
            if thread.name == CLEANUP_THREAD:
                self.resume()
                thread.join(10)
        if failure and issubclass(failure, Exception) and self.violations:
            print("The stand-in saw:", *self.violations, sep="\n")
        if not failure:
            self.assert_clean()

    def assert_clean(self):
        if self.live:
            gc.collect()
        assert not self.violations, "\n".join(self.violations)
        assert not self.live, f"leaked: {dict(self.live)}"

    @property
    def settings(self):
        """What `open_device("directml", ...)` needs to load the stand-in."""
        return {"library": self.path, "system_library": self.path}

    def device(self, **settings):
        """A `directml` device on the stand-in, closed with it."""
        from dmlc.runtime.devices import open_device

        self._devices.append(open_device("directml", **self.settings, **settings))
        return self._devices[-1]

    def _records(self, kind):
        records = (record.split("\x1f") for record in self._exports.standin_report().decode().split("\x1e"))
        return [(name, int(number)) for found, name, number in records if found == kind]

    @property
    def calls(self):
        """How often each method was called, by names like "ID3D12Device::CreateFence". Subtract two for a span."""
        return Counter(dict(self._records("call")))

    @property
    def live(self):
        return Counter(name for name, _ in self._records("live"))

    @property
    def memory_in_use(self):
        return self._records("memory")[0][1]

    @property
    def compiled(self):
        """For each graph compiled so far, its OperatorDescs as they were received."""
        return self._host.compiled

    @property
    def violations(self):
        return [name for name, _ in self._records("violation")]

    def take_violations(self):
        """The violations so far, which the test expects, as one text."""
        found = "\n".join(self.violations)
        self._exports.standin_clear_violations()
        return found

    def fail(self, method, result=E_OUTOFMEMORY, skip=0):
        """Make one call of `method` fail, after `skip` that succeed."""
        self._exports.standin_inject(method.encode(), skip, c_int32(result), False, False)

    def remove_device(self, reason=DEVICE_HUNG, at=None, skip=0):
        """Remove the D3D12 device now, or at a call of the method `at`."""
        if at:
            self._exports.standin_inject(at.encode(), skip, c_int32(reason), True, False)
        else:
            self._exports.standin_remove(c_int32(reason))

    def hang(self, at=None, skip=0):
        """Stall the queues that exist now, or at a call of the method `at`."""
        if at:
            self._exports.standin_inject(at.encode(), skip, 0, False, True)
        else:
            self._exports.standin_hang(True)

    def resume(self):
        """Let every queue finish its work."""
        self._exports.standin_hang(False)

    def limit_memory(self, size):
        self._exports.standin_limit_memory(c_uint64(size))
