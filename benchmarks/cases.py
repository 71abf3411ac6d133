"""The models that are timed, with their sizes and inputs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmlc.compiler import Compilation, compilation
from dmlc.samples import read_sample

GRAPHS = Path(__file__).parents[1] / "graphs"


class Case(NamedTuple):
    # A spec in graphs/, or an ONNX file in the folder of outside models.
    file: str
    dims: dict[str, int]
    # By input, the range of its values, where the model does not say.
    ranges: dict[str, tuple[int, int]] = {}

    def path(self, models: Path) -> Path:
        return (GRAPHS if self.file.endswith(".yaml") else models) / self.file

    def compile(self, models: Path, **settings: Any) -> Compilation:
        return compilation(self.path(models), dims=self.dims, vendor="nvidia", **settings)

    def inputs(self, compiled: Compilation) -> dict[str, np.ndarray]:
        inputs = dict(read_sample(compiled.model, {}).inputs)
        for name, (low, high) in self.ranges.items():
            values = np.random.default_rng(0).integers(low, high, inputs[name].shape, endpoint=True)
            inputs[name] = values.astype(inputs[name].dtype)
        return inputs


CASES = {
    "superres-270p": Case("superres.yaml", {"height": 270, "width": 480}),
    "superres-540p": Case("superres.yaml", {"height": 540, "width": 960}),
    "superres-1080p": Case("superres.yaml", {"height": 1080, "width": 1920}),
    "candy": Case("fns-candy.onnx", {"batch": 1}, {"inputImage": (0, 255)}),
    "squeezenet": Case("SqueezeNet_fp16.onnx", {}, {"data_0": (0, 255)}),
    "resnet50-1": Case("resnet50.yaml", {"batch": 1}),
    "resnet50-32": Case("resnet50.yaml", {"batch": 32}),
    "mobilenet-v2": Case("mobilenet_v2.yaml", {"batch": 1}),
    "minilm": Case(
        "all-MiniLM-L6-v2.onnx",
        {"batch_size": 1, "sequence_length": 128},
        {"input_ids": (1000, 30000), "attention_mask": (1, 1)},
    ),
}
