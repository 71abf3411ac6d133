"""The models whose training is timed: each spec in graphs/ beside the same model as a PyTorch user would write it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

Batch = dict[str, np.ndarray]


class TimeSeries(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.lstm, self.dense = nn.Conv1d(4, 16, 5, padding=2), nn.LSTM(16, 32), nn.Linear(32, 3)

    def forward(self, signal: torch.Tensor, kind: torch.Tensor) -> torch.Tensor:
        sequence = functional.max_pool1d(self.conv(signal).relu(), 4).permute(2, 0, 1)
        return functional.cross_entropy(self.dense(self.lstm(sequence)[1][0][0]), kind)


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = (
            nn.ModuleDict({"conv": nn.Conv2d(given, made, 3, padding=1, bias=False), "norm": nn.BatchNorm2d(made)})
            for given, made in ((1, 16), (16, 32))
        )
        self.dense = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor, digit: torch.Tensor) -> torch.Tensor:
        for layer in (self.first, self.second):
            x = functional.max_pool2d(layer.norm(layer.conv(x)).relu(), 2)
        return functional.cross_entropy(self.dense(x.flatten(1)), digit)


class SuperResolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = {"conv1": (32, 3, 5), "conv2": (64, 32, 3), "conv3": (64, 64, 3), "conv_up1/conv": (32, 64, 5)}
        layers |= {"conv4": (32, 32, 3), "conv5": (32, 32, 3), "conv6": (3, 32, 3)}
        for name, (made, given, kernel) in layers.items():
            self.register_parameter(f"{name}/weights", nn.Parameter(torch.empty(made, given, kernel, kernel)))
            for part in ("scale", "shift") * (name != "conv6"):
                self.register_parameter(f"{name}/BatchNorm/{part}", nn.Parameter(torch.empty(made)))

    def forward(self, image: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        x = image
        for name in ("conv1", "conv2", "conv3", "conv_up1/conv", "conv4", "conv5"):
            x = functional.interpolate(x, scale_factor=2) if "up" in name else x
            scale, shift = (getattr(self, f"{name}/BatchNorm/{part}")[:, None, None] for part in ("scale", "shift"))
            x = torch.addcmul(
                shift, functional.conv2d(x, getattr(self, f"{name}/weights"), padding="same"), scale
            ).relu()
        detail = functional.conv2d(x, getattr(self, "conv6/weights"), padding="same")
        return functional.l1_loss(functional.interpolate(image, scale_factor=2) + detail, result)


class Case(NamedTuple):
    spec: str
    # Takes a batch's arrays in order, and gives the loss.
    module: Callable[[], nn.Module]
    # By name, an array's shape, or the number of classes of a label for each sample.
    arrays: dict[str, tuple[int, ...] | int]
    batch_size: int = 32

    def batch(self) -> Batch:
        random, size = np.random.default_rng(0), self.batch_size
        return {
            name: random.integers(kind, size=size)
            if isinstance(kind, int)
            else random.random((size, *kind), np.float32)
            for name, kind in self.arrays.items()
        }


CASES = {
    "time-series": Case("time_series.yaml", TimeSeries, {"signal": (4, 64), "kind": 3}),
    "time-series-batch-320": Case("time_series.yaml", TimeSeries, {"signal": (4, 64), "kind": 3}, 320),
    "time-series-length-640": Case("time_series.yaml", TimeSeries, {"signal": (4, 640), "kind": 3}),
    "digits": Case("digits.yaml", Digits, {"pixels": (1, 8, 8), "digit": 10}),
    "digits-batch-320": Case("digits.yaml", Digits, {"pixels": (1, 8, 8), "digit": 10}, 320),
    "superres": Case("superres.yaml", SuperResolution, {"image": (3, 32, 32), "result": (3, 64, 64)}),
}
