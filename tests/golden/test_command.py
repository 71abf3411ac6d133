import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch.nn import functional

from dmlc.golden import Suite, assert_golden
from dmlc.runtime.devices import open_device
from tests.support import cli, random


def by_pytorch(weights, image):
    def conv(x, name, padding):
        filters, bias = (torch.tensor(weights[f"{name}.{part}"]).double() for part in ("weight", "bias"))
        return functional.conv2d(x, filters, bias, padding=padding)

    hidden = functional.leaky_relu(conv(torch.tensor(image).double(), "first", 1), 0.1)
    return conv(conv(hidden, "second", 1).tanh().abs(), "result", 0).numpy()


def test_records_in_high_precision_and_tries_each_distinct_target(recorded):
    (golden,) = Suite(recorded.spec).goldens()
    assert golden.dims == {"height": 9, "width": 12}
    np.testing.assert_array_max_ulp(
        golden.expected["result"], np.float32(by_pytorch(recorded.weights, golden.inputs["image"]))
    )
    printed = recorded.test("-v")
    assert "8 passed" in printed and "[cpu amd,intel,qualcomm fp16 app]" in printed
    assert "1 passed" in recorded.test("--vendor", "amd", "--precision", "fp32", "--ownership", "app")
    assert not Path("dmlc-report.html").exists()


def test_seeded_inputs_never_change(project):
    inputs = Suite(project.spec).sample(Suite(project.spec).cases[0]).inputs
    assert inputs["image"].ravel()[:3].tolist() == pytest.approx([0.71851029, 0.1284379, 0.41869189])


def test_a_spec_without_cases_gets_a_small_one(project):
    project.write_tests("")
    assert "default: recorded" in project.test("--update")
    assert Suite(project.spec).goldens()[0].dims == {"height": 50, "width": 37}
    project.test()


def test_a_missing_golden_or_no_case_fails(project, tmp_path):
    assert "has no golden for result" in project.test(status=1)
    assert "no case was found" in project.test("-k", "other", status=1)
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "ci.yml").write_text("jobs: {}")
    assert [cli("test", "empty", *extra).exit_code for extra in ([], ["--update"])] == [1, 1]
    assert cli("test", "nowhere").exit_code == 2


def test_update_says_what_changed(recorded):
    before = recorded.golden.stat().st_mtime_ns
    assert "small: unchanged" in recorded.test("--update") and recorded.golden.stat().st_mtime_ns == before
    recorded.weights["result.bias"] += 0.25
    recorded.save_weights()
    assert "small: weights changed (result.bias), result moved by up to 0.25" in recorded.test("--update")
    recorded.edit("small", "tiny")
    printed = recorded.test("--update")
    assert "small: removed" in printed and "tiny: recorded" in printed
    recorded.test()


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_an_interrupted_update_leaves_the_old_goldens_whole(recorded, monkeypatch, step):
    def interrupt(path, *_):
        with path.open("wb") as file:
            file.write(b"half a file")
        raise KeyboardInterrupt

    before = recorded.golden.read_bytes()
    recorded.edit("0.1", "0.2")
    monkeypatch.setattr(Path, step, interrupt)
    recorded.test("--update", status=130)
    assert recorded.golden.read_bytes() == before and list(recorded.golden.parent.iterdir()) == [recorded.golden]


def test_expected_outputs_from_elsewhere_are_used_and_left_alone(project):
    pixels = np.random.default_rng(0).integers(256, size=(7, 11, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("in.png")
    expected = by_pytorch(project.weights, pixels.transpose(2, 0, 1)[None] / 255)
    np.save("out.npy", expected)
    Image.fromarray(np.uint8(np.clip(expected[0], 0, 1).transpose(1, 2, 0) * 255 + 0.5)).save("out.png")
    project.write_tests("{array: {inputs: in.png, expected: out.npy}, picture: {inputs: in.png, expected: out.png}}")
    project.edit("outputs: [result]", "outputs: {result: {from: result, image: rgb, range: [0, 1]}}")
    assert "16 passed" in project.test()
    np.save("out.npy", expected + 0.01)
    assert "left alone" in project.test("--update") and not project.golden.exists()
    assert "the graph as written already differs" in project.test(status=1)


def test_a_picture_is_scaled_to_the_dims_of_its_case(project):
    Image.new("RGB", (64, 48), (255, 0, 51)).save("in.png")
    project.write_tests("{photo: {inputs: in.png, dims: {height: 5, width: 6}}}")
    project.test("--update")
    image = Suite(project.spec).goldens()[0].inputs["image"]
    np.testing.assert_allclose(image, np.broadcast_to(np.reshape([1, 0, 0.2], (3, 1, 1)), (1, 3, 5, 6)), atol=1e-6)


def test_an_onnx_model_is_held_to_the_test_data_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2, 3] x) => (float[2, 3] y) { y = Tanh(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    Path("test_data_set_0").mkdir()
    x = random(2, 3)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), "test_data_set_0/input_0.pb")
    for y, status in ((np.tanh(x), 0), (np.sin(x), 1)):
        onnx.save_tensor(onnx.numpy_helper.from_array(y), "test_data_set_0/output_0.pb")
        assert cli("test", ".").exit_code == status


def test_tolerances_may_differ_by_precision_and_output(recorded):
    recorded.edit("{dims", "{tolerance: {fp16: {psnr: 200}}, dims")
    assert "4 passed, 4 failed" in recorded.test(status=1)
    recorded.edit("{fp16: {psnr: 200}}", "{atol: 0, outputs: {result: {psnr: 40}}}")
    recorded.test()
    recorded.edit("{tolerance", "{precision: fp32, tolerance")
    assert "4 passed" in recorded.test()


def test_junit_lists_every_target(recorded):
    recorded.edit("{dims", "{tolerance: {fp16: {atol: 0}}, dims")
    recorded.test("--junit", "out/results.xml", status=1)
    root = ElementTree.parse("out/results.xml").getroot()
    assert (root.get("tests"), root.get("failures"), len(root.findall("*/testcase/failure"))) == ("8", "4", 4)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("[{seed: 1}]", "each case needs a name"),
        ("{a: {sead: 1}}", "did you mean 'seed'"),
        ("{a: {dims: {hight: 3}}}", "did you mean 'height'"),
        ("{a: {dims: {height: 0}}}", "at least 1"),
        ("{a: {inputs: {picture: 1}}}", "unknown field 'picture'"),
        ("{a: {inputs: absent.npy}}", "cannot read"),
        ("{a: {inputs: absent.png}}", "cannot read"),
        ("{a: {inputs: [1, 2]}}", "has shape [2]"),
        ("{a: {tolerance: {atol: -1}}}", "atol must be from 0"),
        ("{a: {precision: fp8}}", "unknown precision"),
    ],
)
@pytest.mark.parametrize("arguments", [[], ["--update"]])
def test_a_bad_case_is_bad_input(project, section, message, arguments):
    project.write_tests(section)
    printed = project.test(*arguments, status=2)
    assert message in printed and "net.yaml:14:" in printed and not project.golden.exists()


def test_nan_is_never_recorded(project):
    project.edit("op: abs", "op: sqrt")
    assert "first appears in size" in project.test("--update", status=2)


def test_a_golden_file_that_is_damaged_or_newer_is_refused(recorded):
    np.savez(recorded.golden, manifest=np.frombuffer(json.dumps({"version": 2}).encode(), np.uint8))
    assert "has version 2" in recorded.test(status=2)
    recorded.golden.write_bytes(b"PK")
    assert "cannot read" in recorded.test(status=2)


def test_a_report_never_replaces_an_input(recorded):
    recorded.edit("0.1", "0.2")
    assert "would be overwritten" in recorded.test("--report", "net.yaml", status=2)


def test_runs_on_other_devices(recorded, directml_device):
    assert_golden(recorded.spec, device=directml_device)
    assert_golden(recorded.spec, device=open_device("cuda", torch_device="cpu"), vendor="nvidia")
    assert "2 passed" in recorded.test("--fp16-accumulation", "--precision", "fp16", "--vendor", "amd")
    assert "add --device directml" in recorded.test("--adapter", "warp", "--device", "cpu", status=2)


def test_state_is_set_and_checked_like_any_port(tmp_path):
    spec = tmp_path / "counter.yaml"
    spec.write_text(
        """
        dmlc: 1
        inputs: {step: [2], total: [2]}
        nodes: {next: {op: add, in: [step, total]}, half: {op: mul, in: [next, 0.5]}}
        outputs: [next, half]
        state: {total: next}
        tests: {known: {inputs: {step: [1, 2], total: 10}, expected: {next: [11, 12], half: [5.5, 6]}}}
        """
    )
    assert "4 passed" in cli("test", tmp_path).output
