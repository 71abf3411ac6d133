"""COM through ctypes: interfaces are classes, and their methods are declared by vtable slot."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, byref, c_int32, c_uint8, c_uint16, c_uint32, c_void_p
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar, Self
from weakref import WeakSet

from dmlc.errors import DeviceError, Error

WINDOWS = sys.platform == "win32"
_PROTOTYPE = getattr(ctypes, "WINFUNCTYPE" if WINDOWS else "CFUNCTYPE")


class Result(IntEnum):
    E_NOTIMPL = 0x80004001
    E_NOINTERFACE = 0x80004002
    E_POINTER = 0x80004003
    E_FAIL = 0x80004005
    E_UNEXPECTED = 0x8000FFFF
    E_ACCESSDENIED = 0x80070005
    E_OUTOFMEMORY = 0x8007000E
    E_INVALIDARG = 0x80070057
    DXGI_ERROR_INVALID_CALL = 0x887A0001
    DXGI_ERROR_NOT_FOUND = 0x887A0002
    DXGI_ERROR_UNSUPPORTED = 0x887A0004
    DXGI_ERROR_DEVICE_REMOVED = 0x887A0005
    DXGI_ERROR_DEVICE_HUNG = 0x887A0006
    DXGI_ERROR_DEVICE_RESET = 0x887A0007
    DXGI_ERROR_DRIVER_INTERNAL_ERROR = 0x887A0020
    DXGI_ERROR_SDK_COMPONENT_MISSING = 0x887A002D


def result_name(code: int) -> str:
    return next((f"{known.name} ({code:#010x})" for known in Result if known == code), f"HRESULT {code:#010x}")


class CallError(DeviceError):
    """A call gave a failing HRESULT, which is `code`."""

    def __init__(self, function: str, code: int = 0) -> None:
        super().__init__(f"{function} failed with {result_name(code)}")
        self.code = code


def checked(function: str, code: int, *_: Any) -> None:
    if code & 0x8000_0000:
        raise CallError(function, code)


class HRESULT:
    """As a method's result type, raises CallError on failure."""


def fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class GUID(Structure):
    _fields_ = fields(Data1=c_uint32, Data2=c_uint16, Data3=c_uint16, Data4=c_uint8 * 8)


class LUID(Structure):
    _fields_ = fields(LowPart=c_uint32, HighPart=c_int32)

    def __int__(self) -> int:
        return (self.HighPart & 0xFFFF_FFFF) << 32 | self.LowPart


def guid(text: str) -> GUID:
    first, second, third, *rest = text.split("-")
    return GUID(int(first, 16), int(second, 16), int(third, 16), tuple(bytes.fromhex("".join(rest))))


class Method:
    def __init__(self, slot: int, result: Any, *parameters: Any) -> None:
        self.slot, self.result, self.parameters = slot, result, parameters
        self.returns_struct = result is not None and issubclass(result, Structure)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.label = name, f"{owner.__name__}::{name}"

    def __get__(self, instance: IUnknown, owner: type) -> Callable[..., Any]:
        """Bound on first use, and then found in the instance's own dictionary. It does not keep the instance alive."""
        if not instance.address:
            raise DeviceError(f"{self.label} was called on a released object")
        bound = vars(instance)[self.name] = self.bind(instance)
        return bound

    def bind(self, instance: IUnknown) -> Callable[..., Any]:
        this, result = instance.address, self.result
        entry = POINTER(c_void_p).from_address(this)[self.slot]
        if self.returns_struct and WINDOWS:
            # There a method writes its struct, however small, through a pointer that follows `this`.
            fill = _PROTOTYPE(POINTER(result), c_void_p, POINTER(result))(entry)

            def returned() -> Any:
                fill(this, value := result())
                return value

            return returned
        function = _PROTOTYPE(c_uint32 if result is HRESULT else result, c_void_p, *self.parameters)(entry)
        if result is HRESULT:
            function.errcheck = partial(checked, self.label)
        return partial(function, this)


class Creates(Method):
    """A method that ends in `REFIID, void**`. It takes the wanted interface first, and returns the object."""

    def __init__(self, slot: int, *parameters: Any) -> None:
        super().__init__(slot, HRESULT, *parameters, POINTER(GUID), POINTER(c_void_p))

    def bind(self, instance: IUnknown) -> Callable[..., Any]:
        return partial(create, super().bind(instance), instance.family)


def create[Interface: IUnknown](
    function: Callable[..., Any], family: Family, interface: type[Interface], *arguments: Any
) -> Interface:
    address = c_void_p()
    function(*arguments, byref(interface.iid), byref(address))
    return interface(address.value or 0, family)


class IUnknown:
    """Holds one reference, until `release` or until it is dropped."""

    iid: ClassVar[GUID] = guid("00000000-0000-0000-c000-000000000046")
    QueryInterface = Creates(0)
    Release = Method(2, c_uint32)

    def __init__(self, address: int, family: Family) -> None:
        self.address = self._as_parameter_ = address
        self.family = family
        family.add(self)

    @classmethod
    def shared_with(cls, pointer: Any, family: Family) -> Self:
        """A reference of our own to the caller's object, given as an address or any ctypes pointer."""
        is_pointer = type(pointer) is int or isinstance(pointer, c_void_p | ctypes._Pointer)
        if not is_pointer or not (address := ctypes.cast(pointer, c_void_p).value):
            raise Error(f"a pointer to an {cls.__name__} is needed, and this is {pointer!r:.80}")
        borrowed = IUnknown(address, Family())
        borrowed.family = family
        try:
            return borrowed.QueryInterface(cls)
        except CallError:
            raise Error(f"the object is not an {cls.__name__}") from None
        finally:
            borrowed.address = 0

    def release(self) -> None:
        if self.address:
            release = self.Release
            vars(self).clear()  # Its bound methods must not outlive the reference.
            self.address = self._as_parameter_ = 0
            release()

    __del__ = release


class Family(WeakSet[IUnknown]):
    """Objects that were created from one another. A removed device can be replaced only once all are released."""

    def release(self) -> None:
        for member in list(self):
            member.release()


def pointers(objects: Sequence[IUnknown]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(objects))(*[held.address for held in objects])
