"""Finds Microsoft's libraries, and calls their entry points."""

import ctypes
import os
import sys
from ctypes import c_uint32, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

from dmlc.errors import DeviceError
from dmlc.runtime.directml.abi.com import WINDOWS, Family, IUnknown, checked, create

PathLike = str | os.PathLike[str]

REDISTRIBUTABLE = "give the path of DirectML's redistributable (NuGet: Microsoft.AI.DirectML) with --library"

# Each entry point's library, and its parameters before `REFIID, void**`.
ENTRY_POINTS: dict[str, tuple[str, list[Any]]] = {
    "CreateDXGIFactory1": ("dxgi", []),
    "DXCoreCreateAdapterFactory": ("dxcore", []),
    "D3D12GetDebugInterface": ("d3d12", []),
    "D3D12CreateDevice": ("d3d12", [c_void_p, c_uint32]),
    "DMLCreateDevice1": ("directml", [c_void_p, c_uint32, c_uint32]),
}
_SEARCH_SYSTEM32_ONLY = 0x800


class Libraries:
    """`directml` is that library or its folder. `system` is one library that stands for all the others."""

    def __init__(self, directml: PathLike | None = None, system: PathLike | None = None) -> None:
        self._directml, self._system = directml, system

    def create[Interface: IUnknown](
        self, entry_point: str, family: Family, interface: type[Interface], *arguments: Any
    ) -> Interface:
        name, parameters = ENTRY_POINTS[entry_point]
        library = self._load(name)
        if not hasattr(library, entry_point):
            hint = REDISTRIBUTABLE if name == "directml" else ""
            raise DeviceError(f"{library._name} has no {entry_point}: it is too old, or another library", hint=hint)
        function: Any = library[entry_point]
        function.restype, function.argtypes = c_uint32, [*parameters, c_void_p, c_void_p]
        function.errcheck = partial(checked, entry_point)
        return create(function, family, interface, *arguments)

    def _load(self, name: str) -> ctypes.CDLL:
        location = f"{name}.dll" if WINDOWS else f"lib{name}.so"
        given = self._directml if name == "directml" else self._system
        if given:
            path = Path(given).absolute()
            location = str(path / location if path.is_dir() else path)
        try:
            if sys.platform == "win32":
                return ctypes.WinDLL(location, winmode=None if given else _SEARCH_SYSTEM32_ONLY)
            return ctypes.CDLL(location)
        except OSError as error:
            hint = REDISTRIBUTABLE if name == "directml" else "DirectML runs on Windows 10 or later, and in WSL 2"
            raise DeviceError(f"cannot load {location}", hint=f"{error}\n  {hint}") from None
