"""What a fence can wake: a Win32 event, or on WSL an eventfd."""

import ctypes
import os
import select
import sys

if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.CreateEventW.restype = ctypes.c_void_p

    def open_event() -> int:
        return _kernel32.CreateEventW(None, True, False, None) or _raise_last_error()

    def wait_for_event(event: int, milliseconds: int) -> bool:
        return _kernel32.WaitForSingleObject(ctypes.c_void_p(event), milliseconds) == 0

    def close_event(event: int) -> None:
        _kernel32.CloseHandle(ctypes.c_void_p(event))

    def _raise_last_error() -> int:
        raise ctypes.WinError()

else:

    def open_event() -> int:
        return os.eventfd(0)

    def wait_for_event(event: int, milliseconds: int) -> bool:
        poll = select.poll()
        poll.register(event, select.POLLIN)
        return bool(poll.poll(milliseconds))

    close_event = os.close
