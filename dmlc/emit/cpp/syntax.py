"""C++ literals and names."""

import math
import re
from collections.abc import Iterable

import numpy as np

from dmlc.tensor import DType

_LONGEST_STRING = 400

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq"""
# The lower-case macros of the Windows SDK, MinGW and glibc.
_MACROS = """abnormal_termination cdecl environ errno exception_code exception_info far finitef fstat64 h_addr h_errno
    hyper i386 interface isascii iscsym iscsymf isnanf linux math_errhandling matherr midl_user_allocate midl_user_free
    near onexit_t pascal pclose popen rpc_binding_handle_t rpc_binding_vector_t s_addr s_host s_imp s_impno s_lh s_net
    small stat64 stderr stdin stdout strcasecmp strncasecmp sys_errlist sys_nerr toascii unix uuid_t uuid_vector_t
    wpopen wsprintf wvsprintf ua_tcscpy ua_lstrcmp ua_lstrcmpi ua_lstrlen lstrcat lstrcmp lstrcmpi lstrcpy lstrcpyn
    lstrlen wcswcs"""
_DIALOG_CONTROLS = "chx cmb ctl edt frm grp ico lst psh rad rct scr stc"
RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split()) | {
    f"{control}{number}" for control in _DIALOG_CONTROLS.split() for number in range(1, 33)
}


def braces(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def string_literal(text: str) -> str:
    encoded = text[:_LONGEST_STRING].encode(errors="replace")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], encoded).decode() + '"'


def float_literal(value: float, dtype: DType = DType.FLOAT32) -> str:
    with np.errstate(over="ignore"):
        rounded = dtype.numpy.type(value)
    if not math.isfinite(rounded):
        return "not_a_number" if math.isnan(rounded) else "infinity" if rounded > 0 else "-infinity"
    return str(rounded) + ("f" if dtype == DType.FLOAT32 else "")
