"""A strict stand-in for the DirectML, D3D12, DXCore and DXGI libraries. See README.md."""

from tests.standin.control import WARP, Adapter, StandIn

__all__ = ["WARP", "Adapter", "StandIn"]
