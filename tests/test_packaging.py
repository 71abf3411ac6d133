"""What is built holds all that dmlc needs, and declares what it imports."""

import ast
import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from dmlc.errors import EXTRAS
from tests.support import ROOT, SUPERRES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# PyTorch brings Triton where there is one, and only pytest loads the plugin.
UNDECLARED = {"triton", "pytest"}
# Runs the command line as if no extra were installed.
CORE_ONLY = """
import os, sys
sys.modules.update(dict.fromkeys(["onnx", "google", "av", "torch", "triton", "array_api_compat", "pytest"]))
import dmlc.cli
assert dmlc.__file__.startswith(os.environ["PYTHONPATH"]), dmlc.__file__
dmlc.cli.main()
"""


def names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def build(kind, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder]
    subprocess.run(command, cwd=source, check=True)
    return next(folder.glob("*.whl" if kind == "wheel" else "*.tar.gz"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel that the sdist builds, unpacked."""
    folder = tmp_path_factory.mktemp("package")
    with tarfile.open(build("sdist", ROOT, folder)) as sdist:
        sdist.extractall(folder / "source", filter="data")
    with zipfile.ZipFile(build("wheel", next((folder / "source").iterdir()), folder)) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def installed(site, tmp_path):
    Image.new("RGB", (8, 6), "teal").save(tmp_path / "in.png")

    def run(*arguments, status=0):
        command, environment = [sys.executable, "-c", CORE_ONLY, *arguments], os.environ | {"PYTHONPATH": str(site)}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    return run


def test_the_wheel_holds_the_whole_package_and_nothing_else(site):
    def files(root):
        found = (path for path in (root / "dmlc").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(root).as_posix() for path in found}

    assert files(site) == files(ROOT) >= {"dmlc/py.typed", "dmlc/spec.schema.json"}
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["dmlc"]


def test_the_wheel_does_the_main_jobs_without_extras(installed, tmp_path):
    installed("run", SUPERRES, "-i", "in.png", "-o", "out.png")
    with Image.open(tmp_path / "out.png") as result:
        assert result.size == (16, 12)
    written = installed("compile", SUPERRES, "-o", "generated").stdout.splitlines()
    assert any(name.endswith("dmlc_runtime.h") for name in written)
    installed("explain", SUPERRES, "--html", "page.html")
    assert "<svg" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "passed" in installed("test", SUPERRES, "-k", "one_pixel", "--vendor", "amd").stdout


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("onnx", ["check", "model.onnx"]),
        ("onnx", ["compile", SUPERRES, "-o", "out", "--emit", "onnx"]),
        ("video", ["run", SUPERRES, "-i", "in.png", "-o", "out/clip.mp4"]),
        ("cuda", ["run", SUPERRES, "-i", "in.png", "--device", "cuda"]),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(installed, tmp_path, extra, arguments):
    packages = installed(*arguments, status=2).stderr.partition("pip install ")[2].split()
    assert set(packages) == names(PROJECT["optional-dependencies"][extra])
    assert not (tmp_path / "out").exists()


def imported_modules():
    for path in (ROOT / "dmlc").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(module=module, level=0):
                    yield module
                case ast.Call(func=ast.Name(id="import_extra"), args=[ast.Constant(value=module), _]):
                    yield module


def test_what_is_imported_is_declared_and_the_reverse():
    extras = {name: names(listed) for name, listed in PROJECT["optional-dependencies"].items() if name != "dev"}
    assert extras == {name: set(packages.split()) for name, packages in EXTRAS.items()}
    declared = names(PROJECT["dependencies"]).union(*extras.values())
    modules = {name.partition(".")[0] for name in imported_modules()} - {"dmlc", *sys.stdlib_module_names, *UNDECLARED}
    owners = packages_distributions()
    providers = {module: names(owners.get(module, [module])) & declared for module in modules}
    assert [module for module, found in providers.items() if not found] == []
    assert set().union(*providers.values()) == declared
