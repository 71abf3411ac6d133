"""Times one training step of graphs/time_series.yaml beside PyTorch's.

    python -m benchmarks.training --device cuda

Every side starts from the same weights, and their losses are compared first. A step is timed from host to host:
it takes a batch from NumPy, updates the weights with Adam under a limit on the gradient's norm, and returns the loss.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

import dmlc
from dmlc.runtime.timing import measure

SPEC = Path(__file__).parents[1] / "graphs" / "time_series.yaml"
_COMPARED_STEPS = 5

Batch = Mapping[str, np.ndarray]
StepFunction = Callable[[Batch], float]


class TimeSeries(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.lstm, self.dense = nn.Conv1d(4, 16, 5, padding=2), nn.LSTM(16, 32), nn.Linear(32, 3)

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        sequence = nn.functional.max_pool1d(self.conv(signal).relu(), 4).permute(2, 0, 1)
        return self.dense(self.lstm(sequence)[1][0][0])


def pytorch(weights: Batch, lr: float, example: Batch, device: str, graphed: bool) -> StepFunction:
    """With its fastest Adam, the fused one."""
    model = TimeSeries().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True, capturable=graphed)
    signal, kind = (torch.tensor(example[name], device=device) for name in ("signal", "kind"))

    def update() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(signal), kind)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    run = _captured(update) if graphed else update
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    for state in optimizer.state.values():
        for tensor in state.values():
            tensor.zero_()

    def step(batch: Batch) -> float:
        signal.copy_(torch.from_numpy(batch["signal"]), non_blocking=True)
        kind.copy_(torch.from_numpy(batch["kind"]), non_blocking=True)
        return run().item()

    return step


def _captured(update: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            update()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = update()

    # The graph holds only addresses. `update` keeps the weights and the moments behind them alive.
    def replay(owner: object = update) -> torch.Tensor:
        graph.replay()
        return loss

    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2.0)
    arguments = parser.parse_args()
    random, size = np.random.default_rng(0), arguments.batch_size
    batch = {"signal": random.standard_normal((size, 4, 64), np.float32), "kind": random.integers(3, size=size)}

    trainer = dmlc.Trainer(SPEC, arguments.device, batch_size=size)
    peer = trainer.weights(), trainer.lr, batch, arguments.device
    sides = {"dmlc": lambda batch: trainer.step(batch).loss, "PyTorch, eager": pytorch(*peer, graphed=False)}
    if arguments.device == "cuda":
        sides["PyTorch, CUDA graph"] = pytorch(*peer, graphed=True)
    losses = [[step(batch) for _ in range(_COMPARED_STEPS)] for step in sides.values()]
    # cuDNN rounds to TF32 by default, and PyTorch is left at its defaults.
    np.testing.assert_allclose(losses[1:], losses[:1] * (len(sides) - 1), rtol=2e-3)

    print(f"{trainer.session.device.description}; PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for name, step in sides.items():
        times = measure(lambda runs, step=step: [step(batch) for _ in range(runs)], arguments.seconds)
        print(f"{name:22}{times.median * 1e3:7.3f} ms  ({times.least * 1e3:.3f} to {times.most * 1e3:.3f})")


if __name__ == "__main__":
    main()
