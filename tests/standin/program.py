"""Runs a C++ program on the stand-in, inside this process, where the stand-in can reach its kernels."""

import ctypes

from tests.standin.build import compiler, library, run


def build_program(sources, output, flags=()):
    """Link `sources`, which define `main`, into the shared library `output`."""
    stand_in = library()
    linking = ["-shared", "-fPIC", "-Wl,--no-undefined", "-Wl,-Bsymbolic", "-fno-gnu-unique"]
    run([*compiler(), "-Wall", "-Wextra", "-Werror", *flags, *linking, *sources, stand_in, "-o", output])
    return output


def run_program(path, *arguments):
    """Call the program's `main`, inside a `with StandIn()` block. pytest's `capfd` gets what it prints."""
    words = [str(word).encode() for word in (path, *arguments)]
    status = ctypes.CDLL(str(path)).main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words))
    ctypes.CDLL(None).fflush(None)
    return status
