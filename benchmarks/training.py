"""Times a training step beside PyTorch's.

    python -m benchmarks.training --device cuda

Every side starts from the same weights, and their losses are compared first. A step is timed from host to host:
it takes a batch from NumPy, updates the weights as the spec's `train:` section says, and returns the loss.
"""

from collections.abc import Callable
from time import perf_counter

import click
import numpy as np
import torch

import dmlc
from benchmarks.cases import GRAPHS
from benchmarks.peers import table
from benchmarks.training_cases import CASES, Batch, Case
from dmlc.runtime.timing import measure

_COMPARED_STEPS = 5

StepFunction = Callable[[Batch], float]


def pytorch(case: Case, trainer: dmlc.Trainer, device: str, graphed: bool) -> StepFunction:
    """From the trainer's weights and by its recipe, with PyTorch's fastest Adam, the fused one."""
    model, recipe = case.module().to(device), trainer.network.recipe
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[recipe.optimizer]
    optimizer = kind(model.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True, capturable=graphed)
    tensors = {name: torch.tensor(array, device=device) for name, array in case.batch().items()}

    def update() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(*tensors.values())
        loss.backward()
        if recipe.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.max_gradient_norm)
        optimizer.step()
        return loss.detach()

    weights = {name: torch.tensor(array) for name, array in trainer.weights().items()}
    model.load_state_dict(weights)
    run = _captured(update) if graphed else update
    # Warming up for the capture has taken steps.
    model.load_state_dict(weights)
    for state in optimizer.state.values():
        for tensor in state.values():
            tensor.zero_()

    def step(batch: Batch) -> float:
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(batch[name]), non_blocking=True)
        return run().item()

    return step


def _captured(update: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    torch.cuda.synchronize()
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


def compete(case: Case, device: str, seconds: float) -> dict[str, str]:
    """A row of the table."""
    batch = case.batch()
    with dmlc.Trainer(GRAPHS / case.spec, device, batch_size=case.batch_size) as trainer:
        peers = {"PyTorch": False} | ({"PyTorch, CUDA graph": True} if device == "cuda" else {})
        sides: dict[str, StepFunction] = {"dmlc": lambda batch: trainer.step(batch).loss}
        sides |= {name: pytorch(case, trainer, device, graphed) for name, graphed in peers.items()}
        start = perf_counter()
        expected = [sides["dmlc"](batch) for _ in range(_COMPARED_STEPS)]
        loading = perf_counter() - start
        for name in peers:
            # cuDNN rounds to TF32 by default, and PyTorch is left at its defaults.
            np.testing.assert_allclose([sides[name](batch) for _ in expected], expected, rtol=2e-3, err_msg=name)
        times = dict.fromkeys(sides, np.inf)
        for name, step in [*sides.items()] * 2:
            found = measure(lambda runs, step=step: [step(batch) for _ in range(runs)], seconds / 2)
            times[name] = min(times[name], found.median)
    row = {f"{name}, ms": f"{time * 1e3:.3f}" for name, time in times.items()}
    row |= {f"against {name}": f"{times[name] / times['dmlc']:.2f}x" for name in peers}
    return row | {"dmlc's first steps, s": f"{loading:.1f}"}


@click.command(help=__doc__)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option("--case", "names", type=click.Choice(list(CASES)), multiple=True, help="By default, all.")
@click.option("--seconds", default=2.0, help="How long to time each side for.")
def main(device: str, names: tuple[str, ...], seconds: float) -> None:
    torch.backends.cudnn.benchmark = True
    rows = {name: compete(CASES[name], device, seconds) for name in names or CASES}
    click.echo(f"{dmlc.open_device(device).description}; PyTorch {torch.__version__}\n")
    table(["case", *next(iter(rows.values()))], [[name, *row.values()] for name, row in rows.items()])


if __name__ == "__main__":
    main()
