"""dmlc run"""

from fractions import Fraction

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.sessions.models import AFFINE, RUNNING_SUM
from tests.support import SUPERRES, cli, random, shared, spec_for

DOUBLE = b"""
dmlc: 1
dims: {height: 4, width: 4}
inputs: {x: {shape: [1, 3, height, width], image: rgb, range: [0, 1]}}
nodes: {y: {op: upsample, factor: 2}}
outputs: {y: {image: rgb, range: [0, 1]}}
"""


def picture(seed):
    return np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def run(*arguments, status=0):
    result = cli("run", *arguments, "--device", "cpu")
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "affine.yaml").write_bytes(AFFINE)
    (tmp_path / "double.yaml").write_bytes(DOUBLE)
    (tmp_path / "frames").mkdir()
    for index in (1, 2, 10):
        Image.fromarray(picture(index)).save(f"frames/f{index}.png")
    np.save("x.npy", random(5, 3))
    return tmp_path


def test_arrays_with_and_without_names(folder):
    run("affine.yaml", "-i", "x.npy", "-o", "y=new/a=b.NPY")
    assert_array_equal(np.load("new/a=b.NPY"), 2 * random(5, 3) + 1)
    inputs = {"a": random(3), "b": random(3, seed=1)}
    (folder / "two.yaml").write_bytes(
        spec_for(inputs, "{file: {op: add, in: [a, b]}, n: {op: neg}}", outputs=["file", "n"])
    )
    np.savez("in.npz", **inputs)
    run("two.yaml", "-i", "in.npz", "-o", "out.npz")
    with np.load("out.npz") as results:
        assert_array_equal([results["file"], -results["n"]], [inputs["a"] + inputs["b"]] * 2)
    assert "say which input" in run("two.yaml", "-i", "x.npy", status=2).stderr


def test_a_picture_gives_a_picture_or_its_unclamped_tensor():
    data = shared("data/superres")
    for output in ("big.png", "big.npy"):
        run(SUPERRES, "--weights", data / "weights.bin", "-i", data / "crop.png", "-o", output)
    expected = np.load(data / "crop_expected.npy")
    assert_allclose(np.load("big.npy"), expected, atol=1e-4)
    assert_allclose(Image.open("big.png"), np.clip(expected[0].transpose(1, 2, 0) * 255, 0, 255), atol=0.501)


def test_candy_matches_windows_ml():
    data = shared("data/winml")
    run(data / "fns-candy.onnx", "-i", data / "fish_720.png", "-o", "candy.png")
    difference = np.asarray(Image.open("candy.png"), int) - np.asarray(Image.open(data / "bm_fish_720.jpg"))
    assert (abs(difference) > 20).mean() < 0.01


@pytest.mark.parametrize("pixels", [[], ["--pixels", "bgra8"]])
def test_a_saved_program(pixels):
    assert cli("compile", "double.yaml", "--emit", "program", "-o", ".", *pixels).exit_code == 0
    run("double.dmlc", "-i", "frames/f1.png", "-o", "big.bmp")
    assert_array_equal(Image.open("big.bmp"), doubled(picture(1)))


def test_without_outputs_it_prints_a_summary():
    np.save("x.npy", [[0, 1, 2.0]])
    assert run("affine.yaml", "-i", "x.npy").stdout == "y float32[1, 3]: [1. 3. 5.]\n"


def test_a_folder_runs_in_counting_order_with_state_carried(folder):
    run("double.yaml", "-i", "frames", "-o", "big")
    for index in (1, 2, 10):
        assert_array_equal(Image.open(f"big/f{index}.png"), doubled(picture(index)))
        np.save(f"big/step{index}.npy", np.full(2, index, np.float32))
        (folder / f"big/f{index}.png").unlink()
    (folder / "sum.yaml").write_bytes(RUNNING_SUM)
    run("sum.yaml", "-i", "big", "-o", "sums")
    assert [np.load(f"sums/step{index}.npy")[0] for index in (1, 2, 10)] == [11, 13, 23]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_video_keeps_its_colours_times_and_sound(suffix):
    colours = [(200, 10 * index, 40) for index in range(12)]
    with av.open("in.mp4", "w") as container:
        stream, sound = (
            container.add_stream("libx264", 24, width=32, height=16),
            container.add_stream("aac", 8000, layout="mono"),
        )
        for colour in colours:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 32, 3), colour, np.uint8), "rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode() + stream.encode())
    run("double.yaml", "-i", "in.mp4", "-o", f"out.{suffix}")
    with av.open(f"out.{suffix}") as container:
        assert len(container.streams.audio) == 1
        frames = list(container.decode(video=0))
    assert_allclose(np.diff([frame.time for frame in frames]), [1 / 24] * 11, atol=1e-3)
    pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
    assert pixels.shape == (12, 32, 64, 3)
    # Two lossy encodings. The wrong colour matrix would be off by over 15.
    assert_allclose(pixels.mean((1, 2)), colours, atol=9)


def test_a_phones_video_is_turned_upright_and_may_have_an_odd_size(folder):
    top_is_white = np.zeros((16, 32, 3), np.uint8)
    top_is_white[:8] = 255
    with av.open("phone.mp4", "w") as container:
        stream = container.add_stream("libx264", 24, width=32, height=16)
        stream.set_display_rotation(90)  # Anticlockwise.
        container.mux(stream.encode(av.VideoFrame.from_ndarray(top_is_white, "rgb24")) + stream.encode())
    (folder / "copy.yaml").write_bytes(DOUBLE.replace(b"upsample, factor: 2", b"identity"))
    run("copy.yaml", "-i", "phone.mp4", "-o", "upright")
    assert_allclose(Image.open("upright/000000.png"), np.rot90(top_is_white), atol=8)
    run("copy.yaml", "-i", "frames", "-o", "odd.mp4")
    with av.open("odd.mp4") as container:
        assert [(frame.width, frame.height) for frame in container.decode()] == [(7, 5)] * 3


def test_frames_to_a_video_and_back(folder):
    run("double.yaml", "-i", "frames", "-o", "clip.mp4", "--fps", "12.5")
    with av.open("clip.mp4") as container:
        assert container.streams.video[0].average_rate == Fraction(25, 2)
    run("double.yaml", "-i", "clip.mp4", "-o", "again")
    assert [Image.open(path).size for path in (folder / "again").iterdir()] == [(28, 20)] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("affine.yaml -i x.npy -o x.npy", "would be overwritten"),
        ("affine.yaml -i x.npy -o affine.yaml", "would be overwritten"),
        ("double.yaml -i frames -o frames", "would be overwritten"),
        ("affine.yaml -i missing.npy -o y.npy", "cannot read missing.npy"),
        ("affine.yaml -i xx=x.npy -o y.npy", "did you mean 'x'"),
        ("affine.yaml -i x.npy -i x=x.npy -o y.npy", "given twice"),
        ("affine.yaml -o y.npy", "is missing"),
        ("affine.yaml -i x.npy -o y.txt", "suffix is unknown"),
        ("affine.yaml -i x.npy -o y.png", "images are floats"),
        ("affine.yaml -i x.npy -o y.npy -o y.npy", "both be written"),
        ("double.yaml -i x.npy -o y.npy", "must have shape"),
        ("double.yaml -i affine.yaml -o y.npy", "cannot read affine.yaml"),
        ("double.yaml -i frames -o y.png", "give a folder or a video"),
        ("double.yaml -i frames -o new/big", "cannot read frames"),
        ("double.yaml -i frames -o old.mp4", "cannot read frames"),
        ("double.yaml -i old.mp4 -o big", "cannot read old.mp4"),
    ],
)
def test_bad_input_exits_2_and_changes_no_file(folder, arguments, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    for name in ("y.npy", "old.mp4", "frames/f99.png"):
        (folder / name).write_bytes(b"earlier")
    before = contents()
    assert message in run(*arguments.split(), status=2).stderr
    assert contents() == before


def test_a_picture_that_is_black_for_want_of_a_range_says_so(tmp_path):
    (tmp_path / "unmarked.yaml").write_bytes(spec_for({"x": random(1, 3, 5, 7)}, "{y: {op: sigmoid}}"))
    assert "the picture is black" in run("unmarked.yaml", "-i", "frames/f1.png", "-o", "out.png").output
