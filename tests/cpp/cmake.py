"""Runs CMake with the dmlc under test."""

import sysconfig
from pathlib import Path

from tests.standin.build import run
from tests.support import tool


def configure(source, folder, **settings):
    settings |= {"DMLC_EXECUTABLE": Path(sysconfig.get_path("scripts"), "dmlc"), "CMAKE_MAKE_PROGRAM": tool("ninja")}
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run(
        [
            tool("cmake"),
            "-S",
            source,
            "-B",
            folder,
            "-G",
            "Ninja",
            "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
            *definitions,
        ]
    )
    return folder


def build(folder, *options):
    return run([tool("cmake"), "--build", folder, "--parallel", "1", *options])
