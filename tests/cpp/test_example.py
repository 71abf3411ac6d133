"""examples/upscale and the texture copies: on the stand-in, and built by MinGW under Wine."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dmlc
from tests.cpp.app import build_on_standin
from tests.cpp.cmake import build, configure
from tests.standin import StandIn
from tests.standin.build import DIRECTX, MINGW, compiler, library, run
from tests.standin.program import run_program
from tests.support import ROOT, SUPERRES, tool
from tests.windows.wine import python, wine

HERE = Path(__file__).parent
EXAMPLE = ROOT / "examples" / "upscale"
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))


@pytest.fixture
def generated(tmp_path):
    dmlc.generate(SUPERRES, tmp_path, precision="fp16", pixels="rgba8", embed_weights=True)
    return [EXAMPLE / "main.cpp", *tmp_path.glob("*.cpp")]


def assert_upscaled(path):
    image = np.asarray(PICTURE).transpose(2, 0, 1)[None] / 255
    expected = dmlc.Session(dmlc.compile(SUPERRES), device="cpu").run({"image": image})["result"]
    np.testing.assert_allclose(np.asarray(Image.open(path)), 255 * expected[0].transpose(1, 2, 0).clip(0, 1), atol=1.5)


def test_the_example_upscales_on_the_standin(tmp_path, generated):
    program = build_on_standin(tmp_path, [*generated, EXAMPLE / "picture_ppm.cpp"])
    PICTURE.save(tmp_path / "in.ppm")
    with StandIn(vendor="amd"):
        assert run_program(program, tmp_path / "in.ppm", tmp_path / "out.ppm") == 0
        assert run_program(program, tmp_path / "in.ppm", tmp_path / "in.ppm") == 2
        assert run_program(program, SUPERRES, tmp_path / "never.ppm") == 2
    assert_upscaled(tmp_path / "out.ppm")


def test_the_mingw_build_upscales_on_the_standins_dll_under_wine(tmp_path, generated):
    redirect = tmp_path / "redirect.h"
    redirect.write_text(
        '#include <windows.h>\n#define LoadLibraryExA(name, ...) ((void)name, GetModuleHandleA("standin"))\n'
    )
    dll, sources = tmp_path / "upscale.dll", [*generated, EXAMPLE / "picture_wic.cpp"]
    flags = ["-shared", "-static", "-include", redirect, f"-I{tmp_path}"]
    run([*compiler(windows=True), *flags, *sources, "-lole32", "-lwindowscodecs", "-o", dll])
    PICTURE.save(tmp_path / "été 1.png")
    python(
        HERE / "example_on_the_standin.py", library(windows=True), dll, tmp_path / "été 1.png", tmp_path / "été 2.png"
    )
    assert_upscaled(tmp_path / "été 2.png")


def test_the_cmake_build_says_under_wine_that_directml_is_missing(tmp_path):
    shutil.copy(DIRECTX / "directx" / "DirectML.h", tmp_path)
    settings = {"CMAKE_SYSTEM_NAME": "Windows", "CMAKE_CXX_COMPILER": tool(MINGW), "DMLC_DIRECTML_INCLUDE": tmp_path}
    build(configure(EXAMPLE, tmp_path / "my build", **settings))
    PICTURE.save(tmp_path / "in.png")
    ran = wine(tmp_path / "my build" / "upscale.exe", "in.png", "out.png", display=True, check=False, cwd=tmp_path)
    assert ran.returncode == 1 and "superres: no DirectML: DirectML.dll is missing" in ran.stdout + ran.stderr
    assert not (tmp_path / "out.png").exists()


def test_texture_copies_on_the_standin(tmp_path, generated, capfd):
    program = build_on_standin(tmp_path, [HERE / "textures.cpp"])
    with StandIn():
        run_program(program)
    assert capfd.readouterr().out.strip() == "6 passed"


def test_texture_copies_on_wines_own_d3d12(tmp_path, generated):
    run([*compiler(windows=True), "-static", f"-I{tmp_path}", HERE / "textures.cpp", "-o", tmp_path / "textures.exe"])
    assert "6 passed" in wine(tmp_path / "textures.exe", display=True).stdout
