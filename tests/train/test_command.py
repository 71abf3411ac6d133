import re
import runpy
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file

from dmlc.train.run import TrainingRun
from tests.support import GRAPHS, ROOT, cli, random
from tests.train.models import MLP, spec_of

EXAMPLES = runpy.run_path(str(ROOT / "examples" / "training" / "make_data.py"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.yaml").write_bytes(spec_of(MLP, weights="net.safetensors"))
    x = random(50, 6)
    np.savez("data.npz", x=x, y=np.sin(x[:, :3]))
    return tmp_path


def arguments(*more, output="out.safetensors"):
    return [
        "train",
        "net.yaml",
        "--data",
        "data.npz",
        "--device",
        "cpu",
        "--batch-size",
        "8",
        "-o",
        output,
        *map(str, more),
    ]


def train(*more, **named):
    result = cli(*arguments(*more, **named))
    assert result.exit_code == 0, result.output
    return result


def assert_equal_files(left, right):
    np.testing.assert_equal(load_file(left), load_file(right))


@pytest.mark.parametrize(
    ("name", "source", "target"), [("digits", "pixels", "digit"), ("time_series", "signal", "kind")]
)
def test_the_examples_are_over_97_percent_right_on_samples_they_never_saw(name, source, target):
    data = EXAMPLES[name]()
    unseen = np.arange(len(data[target])) % 5 == 0
    np.savez("seen.npz", **{key: array[~unseen] for key, array in data.items()})
    np.save("unseen.npy", data[source][unseen])
    spec, common = GRAPHS / f"{name}.yaml", ["--device", "cpu", "-o"]
    assert "accuracy" in cli("train", spec, "--data", "seen.npz", *common, "w.safetensors").stdout
    assert cli("run", spec, "--weights", "w.safetensors", "-i", "unseen.npy", *common, "out.npy").exit_code == 0
    assert (np.load("out.npy").argmax(1) == data[target][unseen]).mean() > 0.97


def test_it_writes_the_specs_weights_a_plot_and_nothing_else(folder):
    options = "--loss", "mse", "--optimizer", "adam", "--lr", 0.01, "--steps", 200, "--validation", 0.2
    result = train(*options, "--plot", "loss.svg", "--checkpoint-every", 50, output="net.safetensors")
    losses = [float(x) for x in re.findall(r"validation(?: loss)? ([\d.e-]+)", result.output)]
    assert "training 73 weights from a seed, on 40 samples" in result.stderr
    assert len(losses) == 20 and losses[-1] < losses[0] / 3
    assert {path.name for path in folder.iterdir()} == {"net.yaml", "data.npz", "net.safetensors", "loss.svg"}
    lines = ElementTree.parse("loss.svg").findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [200, 20]
    assert cli("check", "net.yaml").exit_code == 0

    assert "is also an input" in cli(*arguments(*options, output="net.safetensors")).stderr
    train(*options, "--from-scratch")
    assert_equal_files("out.safetensors", "net.safetensors")


@pytest.mark.parametrize("stop_at", [1, 7, 12, 19])
@pytest.mark.parametrize("how", ["ctrl+c", "crash"])
def test_a_stopped_run_resumes_to_the_same_weights(how, stop_at, monkeypatch, folder):
    options = "--steps", 20, "--schedule", "cosine", "--warmup", 3, "--checkpoint-every", 5, "--validation", 0.1
    whole = train(*options, "--plot", "whole.svg", output="whole.safetensors")
    advance = TrainingRun.advance

    def stopping(run):
        if run.steps_done == stop_at and how == "crash":
            raise MemoryError
        if run.steps_done == stop_at:
            signal.raise_signal(signal.SIGINT)
        return advance(run)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingRun, "advance", stopping)
        assert cli(*arguments(*options)).exit_code == (2 if how == "crash" else 130)
    resumed = train(*options, "--plot", "resumed.svg")
    saved = stop_at // 5 * 5 if how == "crash" else stop_at + 1
    assert (f"at step {saved}" in resumed.stderr) == bool(saved)
    assert resumed.stdout.split(":")[1] == whole.stdout.split(":")[1]
    assert_equal_files("out.safetensors", "whole.safetensors")
    assert (folder / "resumed.svg").read_bytes() == (folder / "whole.svg").read_bytes()


def test_a_killed_process_resumes(folder):
    options = "--steps", 600, "--checkpoint-every", 1
    checkpoint = folder / "out.checkpoint.safetensors"
    with subprocess.Popen([sys.executable, "-m", "dmlc", *arguments(*options)], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not checkpoint.exists():
            time.sleep(0.005)
        process.kill()
    assert "resuming" in train("--steps", 600).stderr
    train("--steps", 600, output="whole.safetensors")
    assert_equal_files("out.safetensors", "whole.safetensors")


def test_a_kept_checkpoint_extends_the_same_run_and_no_other():
    kept = "--checkpoint", "kept.safetensors"
    train("--steps", 10, *kept)
    assert "at step 10" in train("--steps", 25, *kept).stderr
    train("--steps", 25, output="whole.safetensors")
    assert_equal_files("out.safetensors", "whole.safetensors")
    assert "past the 20" in cli(*arguments("--steps", 20, *kept)).stderr
    assert "another model, data or settings" in cli(*arguments("--lr", 0.1, *kept)).stderr
    assert "is no checkpoint" in cli(*arguments("--checkpoint", "whole.safetensors")).stderr
    np.savez("data.npz", x=random(50, 6), y=random(50, 3))
    assert "another model, data or settings" in cli(*arguments(*kept)).stderr


def test_a_stream_is_learnt_through_its_state(folder):
    """Each target is the sample before, which only the state can tell."""
    (folder / "net.yaml").write_text("""
        dmlc: 1
        dims: {batch: 1}
        inputs: {x: [1, batch, 1], h: [1, batch, 8]}
        nodes:
          r: {op: rnn, in: [x, h], out: [sequence, next], hidden: 8}
          y: {op: linear, features: 1}
        outputs: [y, next]
        state: {h: next}
    """)
    x = random(1, 2001, 1) / 2
    np.savez("data.npz", x=x[:, 1:], y=x[:, :-1])
    result = train("--steps", 600, "--lr", 0.02, "--validation", 0.2)
    assert float(re.search(r"validation loss (\S+)", result.stdout)[1]) < x.var() / 4


def test_skipped_steps_are_reported():
    y = random(16, 3)
    y[0] = 1e30
    np.savez("data.npz", x=random(16, 6), y=y)
    result = train("--steps", 10)
    assert result.stderr.count("was skipped") == 1 and "5 steps skipped" in result.stdout


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": random(9, 6), "Y": random(9, 3)}, [], "no array is named 'y', for the target"),
        ({"x": random(9, 6), "y": random(8, 3)}, [], "x has 9, y has 8"),
        ({"x": random(0, 6), "y": random(0, 3)}, [], "at least one"),
        ({"x": random(9, 6), "y": random(9, 4)}, [], r"'y' is \[9, 4\], and \[samples, 3\] is needed"),
        ({"x": np.append(random(8, 6), np.full((1, 6), np.inf), 0), "y": random(9, 3)}, [], "NaN or infinity"),
        ({"x": random(9, 6), "y": np.full((9, 3), 1e30)}, [], "nothing was learnt"),
        ({"x": random(1, 6), "y": random(1, 3)}, ["--validation", 0.5], "leaves none"),
        (None, ["--steps", 0], "steps must be more than 0"),
        (None, ["--optimizer", "adm"], "did you mean 'adam'"),
        (None, ["--validation", "absent.npz"], "cannot read absent.npz"),
        (None, ["--plot", "loss.png"], "an .svg file"),
        (None, ["-o", "data.npz"], "written as .safetensors"),
        (None, ["-o", "data.npz/w.safetensors"], "cannot write"),
        (None, ["--checkpoint", "out.safetensors"], "of its own"),
    ],
)
def test_bad_input_writes_nothing(data, options, message, folder):
    if data:
        np.savez("data.npz", **data)
    result = cli(*arguments("--steps", 3, *options))
    assert result.exit_code == 2 and re.search(message, result.stderr), result.stderr
    assert {path.name for path in folder.iterdir()} == {"net.yaml", "data.npz"}
