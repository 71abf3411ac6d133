"""Pixels in and out, against NumPy, Pillow, FFmpeg and outputs recorded from Windows ML."""

import av
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import dmlc
from dmlc import Frame
from tests.sessions.models import copier, reloaded
from tests.support import SUPERRES, operator_types, random, shared

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
ALPHA = np.full((6, 10, 1), 255, np.uint8)
LUMA = np.array([0.2126, 0.7152, 0.0722])
IN_FORMAT = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "rgba8": np.dstack([RGB, ALPHA]),
    "bgra8": np.dstack([RGB[..., ::-1], ALPHA]),
    "bgrx8": np.dstack([RGB[..., ::-1], ALPHA]),
    "rgba16f": (np.dstack([RGB, ALPHA]) / 255).astype(np.float16),
}
UNIT = "image: rgb, range: [0, 1]"


def planes(pixels):
    return np.atleast_3d(pixels).transpose(2, 0, 1)[None].astype(np.float64)


def padded(pixels, pitch):
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    return np.pad(rows, [(0, 0), (0, pitch - rows.shape[1])], constant_values=77)


def tensor_of(value, program=None, device="cpu"):
    return dmlc.Session(program or copier("image: rgb"), device).run({"x": value})["y"]


@pytest.mark.parametrize("keep", [lambda program: program, reloaded], ids=["in-graph", "saved"])
def test_every_format_goes_in_and_comes_out_with_any_pitch(device, keep):
    session = dmlc.Session(keep(copier(UNIT, UNIT)), device)
    for name, pixels in IN_FORMAT.items():
        rows = padded(pixels, 96)
        geometry = {"width": 10, "height": 6, "pitch": 96}
        for frame in (
            Frame(pixels, name),
            Frame(rows.tobytes(), name, **geometry),
            Frame(session.upload(rows), name, **geometry),
        ):
            tensor = session.run({"x": frame}, pixels=False)["y"]
            assert_allclose(tensor, planes(RGB) / 255, atol=3e-4 if name == "rgba16f" else 1e-7)
            assert_array_equal(session.run({"x": frame})["y"], pixels)
        host, remote = np.full_like(rows, 77), session.allocate(rows.shape, "uint8")
        for target in (host, remote):
            session.run({"x": planes(RGB) / 255}, {"y": Frame(target, name, **geometry)})
        assert_array_equal(host, rows)
        assert_array_equal(remote.download()[:, : pixels[0].nbytes], rows[:, : pixels[0].nbytes])


def test_a_picture_is_converted_inside_the_one_graph(standin):
    session = dmlc.Session(copier(UNIT, UNIT), standin.device())
    assert_array_equal(session.run({"x": Image.fromarray(RGB)})["y"], RGB)
    assert len(standin.compiled) == 1


def test_pictures_still_work_once_the_spec_is_gone(tmp_path):
    (tmp_path / "net.yaml").write_text("{dmlc: 1, inputs: {x: [1, 3, 6, 10]}, nodes: {y: {op: neg}}}")
    program = dmlc.compile(tmp_path / "net.yaml")
    (tmp_path / "net.yaml").unlink()
    assert_array_equal(tensor_of(RGB, program), -planes(RGB[..., ::-1]))


def test_photos_of_many_sizes_share_one_loaded_classifier(standin):
    session = dmlc.Session(copier(shape="1, 3, 2, 2"), standin.device())
    for width in range(3, 8):
        session.run({"x": RGB[:, :width]})
    assert len(standin.compiled) == 1 + 5


def test_pixels_are_a_compile_option_and_tensors_the_default(device):
    assert [(str(x.dtype), x.pixels) for x in copier(UNIT, UNIT).inputs] == [("float32", None)]
    program = copier(UNIT, UNIT, pixels="bgra8,align=256")
    assert str(program.inputs[0].shape) == "(batch, height, 256*((width+63)//64))"
    assert "HOST" not in operator_types(program)
    session = dmlc.Session(program, device)
    for given, dims in [(Image.fromarray(RGB), None), (padded(IN_FORMAT["bgra8"], 256)[None], {"width": 10})]:
        rows = session.run({"x": given}, dims=dims)["y"]
        assert rows.shape == (1, 6, 256)
        assert_array_equal(rows[0, :, :40].reshape(6, 10, 4), IN_FORMAT["bgra8"])


@pytest.mark.parametrize(
    ("mark", "expected"),
    [
        ("", planes(RGB[..., ::-1])),
        ("image: bgr, range: [-1, 1]", planes(RGB[..., ::-1]) / 127.5 - 1),
        (
            f"{UNIT}, mean: [0.4, 0.5, 0.6], std: [0.2, 0.3, 0.4]",
            planes((RGB / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]),
        ),
        ("image: rgb, dtype: float16", planes(RGB)),
    ],
)
def test_ranges_and_orders_both_ways(device, mark, expected):
    session = dmlc.Session(copier(mark, mark), device)
    assert_allclose(session.run({"x": RGB}, pixels=False)["y"], expected, atol=1e-6)
    assert_array_equal(session.run({"x": expected}, pixels="rgb8")["y"], RGB)


def test_gray_both_ways(device):
    gray = dmlc.Session(copier("image: gray", "image: gray", "batch, 1, height, width"), device)
    assert_allclose(gray.run({"x": RGB}, pixels=False)["y"], planes(RGB @ LUMA), atol=1e-4)
    assert_array_equal(gray.run({"x": RGB[..., 0]})["y"], RGB[..., 0])
    assert_array_equal(gray.run({"x": RGB[..., 0]}, pixels="rgb8")["y"], RGB[..., [0, 0, 0]])
    colour = dmlc.Session(copier("image: rgb"), device)
    assert_array_equal(colour.run({"x": RGB[..., 0]})["y"], planes(RGB[..., [0, 0, 0]]))
    assert_array_equal(colour.run({"x": planes(RGB[..., ::-1])}, pixels="gray8")["y"], np.floor(RGB @ LUMA + 0.5))


def test_output_bytes_round_half_up_and_saturate(device):
    values = np.array([-9, 0.49, 0.5, 1.5, 254.49, 254.5, 300, np.inf]).reshape(1, 1, 1, 8)
    session = dmlc.Session(copier("", "", "batch, 1, height, width"), device)
    assert session.run({"x": values}, pixels="gray8")["y"].tolist() == [[0, 0, 1, 2, 254, 255, 255, 255]]


@pytest.mark.parametrize(("matrix", "name"), [("bt709", "ITU709"), ("bt601", "ITU601")])
def test_nv12_agrees_with_ffmpeg(device, matrix, name):
    # Chroma varies only from frame to frame, since FFmpeg interpolates it and dmlc repeats it.
    for chroma in ([90, 200], [170, 60]):
        nv12 = np.vstack([np.clip(np.tile(RGB[..., 0], (2, 2))[:8, :16], 16, 235), np.tile(np.uint8(chroma), (4, 8))])
        expected = av.VideoFrame.from_ndarray(nv12, "nv12").to_ndarray(format="rgb48le", src_colorspace=name) / 256
        frame = Frame(padded(nv12, 32), "nv12", width=16, height=8, pitch=32, matrix=matrix)
        assert_allclose(tensor_of(frame, device=device), planes(expected), atol=1)


def test_nv12_chroma_covers_its_own_four_pixels():
    nv12 = np.full((6, 4), 128, np.uint8)
    nv12[5, 1] = 240
    red = tensor_of(Frame(nv12, "nv12"))[0, 0] > 200
    assert np.argwhere(red).tolist() == [[2, 0], [2, 1], [3, 0], [3, 1]]


def test_another_size_is_cropped_in_the_centre_and_scaled(device):
    def resized(pixels, size):
        return torch.nn.functional.interpolate(torch.tensor(planes(pixels)), size, mode="bilinear").numpy()

    for size in (6, 4, 9):
        program = copier("image: rgb", shape=f"1, 3, {size}, {size}")
        assert_allclose(tensor_of(RGB, program, device), resized(RGB[:, 2:8], size), atol=1e-3)
    assert_allclose(tensor_of(Frame(RGB, bounds=(1, 2, 5, 3)), program, device), resized(RGB[2:5, 1:6], 9), atol=1e-3)
    assert_array_equal(tensor_of(Frame(RGB, bounds=np.array([1, 2, 5, 3])), device=device), planes(RGB[2:5, 1:6]))
    means = planes(RGB[:, 2:8]).reshape(1, 3, 2, 3, 2, 3).mean((3, 5))
    assert_allclose(tensor_of(RGB, copier("image: rgb", shape="1, 3, 2, 2"), device), means, atol=1e-4)


def test_batches_of_frames(device):
    session = dmlc.Session(copier(UNIT, UNIT), device)
    batch = np.stack([RGB, 255 - RGB])
    for given in (batch, [RGB, Image.fromarray(255 - RGB)], [RGB, (255 - RGB).repeat(2, 0).repeat(2, 1)]):
        assert_array_equal(session.run({"x": given})["y"], batch)


def test_files_as_people_have_them(tmp_path):
    def read(image, name, **options):
        image.save(tmp_path / name, **options)
        return tensor_of(tmp_path / name)

    indexed = Image.frombytes("P", (10, 6), bytes(range(60)))
    indexed.putpalette(RGB.tobytes())
    image, gray = Image.fromarray(RGB), planes(RGB[..., [0, 0, 0]])
    assert_array_equal(read(indexed, "palette.png", transparency=bytes(range(60))), planes(RGB))
    assert_array_equal(read(Image.fromarray(RGB[..., 0].astype(np.uint16) * 257), "deep.png"), gray)
    assert_array_equal(
        read(Image.fromarray(np.dstack([255 - RGB, 0 * ALPHA])).convert("RGBA"), "clear.png"), 255 - planes(RGB)
    )
    assert_array_equal(
        read(Image.frombytes("CMYK", (10, 6), np.dstack([255 - RGB, 0 * ALPHA]).tobytes()), "ink.tif"), planes(RGB)
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_array_equal(read(image, "turned.png", exif=exif), planes(np.rot90(RGB, -1)))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Frame(bytes(64), "yuy2", width=4, height=4), "unknown pixel format 'yuy2'"),
        (lambda: Frame(bytes(63), "bgra8", width=4, height=4), "needs 64 bytes here, and has 63"),
        (lambda: Frame(bytes(64), "bgra8", width=4, height=4, pitch=15), "cannot hold rows of 16 bytes"),
        (lambda: Frame(RGB, "bgra8"), "is not a frame of bgra8"),
        (lambda: Frame(__file__), "cannot read"),
        (lambda: tensor_of(Frame(RGB, bounds=(8, 0, 3, 3))), "reach outside a 10x6 frame"),
        (lambda: tensor_of(RGB / 255), "a picture must be uint8"),
        (lambda: tensor_of([RGB, RGB], copier(shape="1, 3, 6, 10")), "does not fit 2 frame"),
        (lambda: tensor_of(Image.fromarray(RGB), copier("", shape="1, 5, 6, 10")), "images are floats of shape"),
        (lambda: copier(outer=UNIT, pixels="nv12"), "for inputs only"),
        (lambda: copier("image: gray"), r"model:4:\d+: .*gray images are \[N, 1, H, W\]"),
        (lambda: copier("image: rgb, mean: 0.5"), "need `image`, and the `range`"),
    ],
)
def test_bad_images_are_refused(attempt, message):
    with pytest.raises(dmlc.Error, match=message):
        attempt()


def test_marks_can_be_given_when_compiling():
    assert_allclose(
        tensor_of(RGB, copier("", images={"x": "rgb,0..1,mean=0.5,std=0.25"})), planes(RGB / 255 - 0.5) * 4, atol=1e-6
    )
    assert tensor_of(random(1, 3, 2, 2), copier("", images="rgb")).dtype == np.float32


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.501), ("fp16", 1.5)])
def test_superres_from_a_file_to_bytes(device, precision, tolerance):
    data = shared("data/superres")
    session = dmlc.Session(dmlc.compile(SUPERRES, weights=data / "weights.bin", precision=precision), device)
    expected = np.clip(np.load(data / "crop_expected.npy") * 255, 0, 255)
    assert_allclose(planes(session.run({"image": data / "crop.png"})["result"]), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("model", "picture", "recorded", "tolerance"),
    [
        ("SqueezeNet_fp16.onnx", "fish.png", "Squeezenet_fp16_fish_input_GPU.csv", 3e-3),
        ("mnist.onnx", "mnist_28.png", "Mnist_8_input_GPU.csv", 3),
    ],
)
def test_classifiers_match_windows_ml(device, model, picture, recorded, tolerance):
    data = shared("data/winml")
    session = dmlc.Session(dmlc.compile(data / model), device)
    (scores,) = session.run(dict.fromkeys(session.inputs, data / picture)).values()
    assert_allclose(
        scores.ravel(), np.loadtxt(data / recorded, delimiter=",", skiprows=1)[:, 1], rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("name", ["Bgr8_SRGB_0_1", "Bgr8_SRGB_1_1", "Rgb8_SRGB_0_255"])
def test_the_add_models_return_their_input(name):
    data = shared("data/winml")
    session = dmlc.Session(dmlc.compile(data / f"Add_ImageNet1920WithImageMetadata{name}.onnx"), "cpu")
    result = session.run({"input_39": data / "1080.jpg", "input_40": np.zeros((1, 3, 1080, 1920), np.float32)})["add_3"]
    assert np.array_equal(result, Image.open(data / "1080.jpg"))
