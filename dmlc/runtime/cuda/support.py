"""Which operators leave the GPU. It does not import PyTorch, so that `explain` can ask cheaply."""

import dmlc.ops  # noqa: F401
from dmlc.dml.desc import OperatorDesc
from dmlc.op import OP_BY_DML_TYPE
from dmlc.tensor import DType

# PyTorch stores these, and has next to no arithmetic for them. The narrower two compute in a wider signed type.
_UNSIGNED = {DType.UINT16, DType.UINT32, DType.UINT64}
# Operators whose definition needs NumPy, and for which library.py has a PyTorch call.
_IN_LIBRARY = {"convolution", "padding"}


def runs_on_cpu(desc: OperatorDesc) -> bool:
    """Whether the `cuda` device copies this operator's tensors to the host and uses the `cpu` kernel."""
    op = OP_BY_DML_TYPE.get(desc.type)
    if op is None:
        return True
    dtypes = {tensor.dtype for tensor in desc.inputs + desc.outputs if tensor}
    if any(dtype.bits == 4 for dtype in dtypes) or DType.UINT64 in dtypes:
        return True
    if "_BIT_" in desc.type and dtypes & _UNSIGNED:
        return True
    return op.numpy_only and op.name not in _IN_LIBRARY
