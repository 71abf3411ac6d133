"""What holds for every command: help, streams, refusals, and that a failure loses nothing."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner
from PIL import Image

import dmlc
from dmlc.cli import main
from tests.support import cli, random

SPEC = """\
dmlc: 1
dims: {h: 8, w: 8}
weights: w
inputs: {x: {shape: [1, 3, h, w], image: rgb}}
nodes: {y: {op: conv, channels: 3, kernel: 1}}
outputs: {y: {image: rgb}}
tests: {a: {inputs: x.npy}}
"""
ONNX = '<ir_version: 10, opset_import: ["": 18]> g (float[9] x) => (float[9] y) { y = MatMul(x, w) }'
RUN = "run m.yaml --device cpu"
TRAIN = "--data d.npz --steps 1 --loss mse --device cpu"
# What each command needs besides a model.
ARGUMENTS = {
    "bench": "--device cpu",
    "check": "",
    "compile": "-o new/deep",
    "explain": "--html new/page.html",
    "import": "-o new/m.yaml",
    "run": "-i x.npy -o new/y.npy",
    "test": "--junit new/results.xml",
    "train": f"{TRAIN} -o new/w.safetensors",
}
MISTAKES = {
    f"{RUN} -i x.npy -o nowhere/../x.npy": "is also an input",
    f"{RUN} -i x.npy -o w/y.bias.npy": "is also an input",
    f"{RUN} -i x.npy -o p.png --precision fp16 --calibration p.png": "is also an input",
    "compile m.yaml -o new --depfile nowhere/../m.yaml": "is also an input",
    "explain m.yaml --html w/y.bias.npy": "is also an input",
    "test m.yaml --junit x.npy": "is also an input",
    "compile m.yaml -o new/deep --depfile goldens": "it is a folder",
    "compile m.yaml -o m.yaml": "m.yaml is not a folder",
    "selftest m.yaml --device cpu -o w": "it is a folder",
    f"{RUN} -i x.npy -o {'n' * 300}.png": "cannot write",
    f"{RUN} -i x.npy -o new/deep/y.xbm": "cannot write",
    f"{RUN} -i x.npy -o y.mp4 --fps nan": "not a number",
    "bench m.yaml --seconds nan": "not a number",
    "check m.yaml --weights empty.bin": "it is empty",
    "check m.yaml --weights lfs.safetensors": "git lfs pull",
    "check m.yaml --weights picture.npz": "not a zip file",
}
WRITERS = [
    f"{RUN} -i x.npy -o {{}}/y.npy",
    f"{RUN} -i x.npy -o {{}}/y.npz",
    f"{RUN} -i x.npy -o {{}}/y.png",
    f"{RUN} -i x.npy -o {{}}/y.mp4",
    "compile m.yaml -o {}",
    "compile m.yaml -o {} --emit program",
    "explain m.yaml --html {}/page.html",
    "import m.onnx -o {}/m.yaml",
    "test m.yaml --junit {}/results.xml",
    f"train m.yaml {TRAIN} -o {{}}/w.safetensors",
]

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.yaml").write_text(SPEC)
    Path("w").mkdir()
    for name, array in {"w/y.weight": random(3, 3, 1, 1), "w/y.bias": random(3), "x": random(1, 3, 16, 16)}.items():
        np.save(name, array)
    np.savez("d.npz", x=random(4, 3, 8, 8), y=random(4, 3, 8, 8))
    model = onnx.parser.parse_model(ONNX)
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(9, 9), "w"))
    onnx.save(model, "m.onnx")
    for name in ("p.png", "picture.npz"):
        Image.new("RGB", (8, 8)).save(name, "PNG")
    Path("empty.bin").touch()
    Path("lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    assert cli("test", "m.yaml", "--update").exit_code == 0


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(command):
    before = everything()
    result = cli(*shlex.split(command))
    assert result.exit_code == 2, result.output
    assert sum(line.lower().startswith("error: ") for line in result.stderr.splitlines()) == 1
    assert everything() == before
    return result


def start(command, **settings):
    return subprocess.Popen([sys.executable, "-m", "dmlc", *shlex.split(command)], stderr=subprocess.PIPE, **settings)


@pytest.mark.parametrize("name", main.list_commands(None))
def test_help_has_examples_that_use_the_commands_own_options(name):
    examples = [line for line in cli(name, "--help").stdout.splitlines() if line.lstrip().startswith(f"dmlc {name}")]
    assert examples
    for example in examples:
        main.get_command(None, name).make_context(name, shlex.split(example)[2:])


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("model", ["missing.yaml", "p.png", "empty.bin", "m.yaml/inside"])
def test_what_is_no_model_is_refused_by_name(name, model):
    result = refusal(f"{name} {model} {ARGUMENTS[name]}")
    assert str(Path(model)) in result.stderr and not result.stdout


@pytest.mark.parametrize("command", MISTAKES, ids=lambda command: command[:70])
def test_a_mistake_gets_one_message_and_changes_nothing(command):
    assert MISTAKES[command] in refusal(command).stderr


@posix
@pytest.mark.parametrize("command", WRITERS)
def test_a_full_disk_leaves_earlier_files_whole_and_nothing_new(command):
    import resource

    assert cli(*command.format("old").split()).exit_code == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # An import's spec fits, so that its weights are what fails.
    room = 300 if command.startswith("import") else 100
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        messages = [refusal(command.format(folder)).stderr for folder in ("old", "new/deep")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all("cannot write" in message for message in messages)


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(stop):
    Path("frames").mkdir()
    for number in range(3000):
        os.link("p.png", f"frames/{number}.png")
    process = start(f"{RUN} -i frames -o new/deep", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while process.poll() is None and not any(Path("new/deep").glob(".*")):
        time.sleep(0.01)
    process.send_signal(stop)
    assert process.communicate()[1] == b"interrupted\n"
    assert process.returncode == 130 and not Path("new").exists()


def test_any_name_can_be_printed_in_a_legacy_code_page():
    Path("m.yaml").rename("模型é.yaml")
    process = start("check 模型é.yaml", stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.communicate()[0].decode("cp1252").startswith(r"\u6a21\u578bé.yaml: ok")


@posix
def test_a_closed_pipe_is_quiet():
    process = start("explain m.yaml", stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.communicate()[1] == b""


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_is_obeyed(no_color, coloured):
    result = CliRunner().invoke(main, ["test", "m.yaml", "-k", "none"], color=True, env={"NO_COLOR": no_color})
    assert "FAIL" in result.stdout and ("\x1b[" in result.stdout) == coloured


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("did you mean 'precision'", lambda: dmlc.compile("m.yaml", precison="fp16")),
        ("did you mean 'weights'", lambda: dmlc.generate("m.yaml", "new", weight="w")),
        ("did you mean 'accumulate'", lambda: dmlc.Session(dmlc.compile("m.yaml"), "cpu", acumulate="fp16")),
        ("a spec's text as bytes", lambda: dmlc.compile(SPEC)),
        ("did you mean 'adapter'", lambda: dmlc.open_device("directml", adaptor=0)),
        ("by their inputs' names", lambda: dmlc.compile("m.yaml", precision="fp16", calibration=random(1, 3, 8, 8))),
        ("not NoneType", lambda: dmlc.compile(None)),
        ("not list", lambda: dmlc.compile("m.yaml", weights=[random(3)])),
        ("sizes by name", lambda: dmlc.compile("m.yaml", dims=(8, 8))),
        ("a whole number", lambda: dmlc.compile("m.yaml", dims={"h": "8"})),
    ],
)
def test_the_api_explains_wrong_arguments(message, call):
    with pytest.raises(dmlc.Error, match=message):
        call()


def test_a_dimension_may_be_a_numpy_integer():
    program = dmlc.compile("m.yaml", dims={"h": np.int64(5)}, defaults={"w": np.int32(7)})
    assert program.inputs[0].shape[2] == 5 and program.dims == {"w": 7}
