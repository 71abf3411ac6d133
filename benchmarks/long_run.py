"""Times 10,000 steps of `dmlc train` on the time-series model, and measures how much its memory grows in them.

python -m benchmarks.long_run --device cuda
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest import mock

import click
import numpy as np
import psutil
import torch

from benchmarks.cases import GRAPHS
from benchmarks.peers import table
from dmlc.cli import main as dmlc
from dmlc.train.run import TrainingRun
from dmlc.train.trainer import Step
from examples.training.make_data import time_series

# By then, validation has loaded its own Program too.
_WARM_UP, _STEPS = 2_000, 10_000


@click.command(help=__doc__)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
def main(device: str) -> None:
    readings, advance = [], TrainingRun.advance

    def watched(run: TrainingRun) -> Step:
        step = advance(run)
        if run.steps_done in (_WARM_UP, _WARM_UP + _STEPS):
            readings.append([perf_counter(), psutil.Process().memory_info().rss, torch.cuda.memory_reserved()])
        return step

    with TemporaryDirectory() as folder, mock.patch.object(TrainingRun, "advance", watched):
        data, weights = Path(folder, "data.npz"), Path(folder, "weights.safetensors")
        np.savez(data, allow_pickle=False, **time_series())
        options = ["--data", data, "--output", weights, "--steps", _WARM_UP + _STEPS, "--device", device]
        dmlc.main(list(map(str, ["train", GRAPHS / "time_series.yaml", *options])), standalone_mode=False)
    seconds, host, gpu = np.subtract(*readings[::-1])
    heading = ["a step, ms", "growth of the process, KiB", "growth on the GPU, KiB"]
    table(heading, [[f"{seconds / _STEPS * 1e3:.3f}", f"{host / 1024:.0f}", f"{gpu / 1024:.0f}"]])


if __name__ == "__main__":
    main()
