"""Super-resolution from 540p bytes on the host to 1080p bytes on the host, in frames per second.

dmlc's `cuda` device, with several frames in flight, beside the same job written plainly in PyTorch with
torch.compile. Both compute in fp16 with the same weights, and their bytes are compared.

    python benchmarks/pipeline.py
    python benchmarks/pipeline.py --torch-device cpu --size 64x36 --frames 8 --rounds 1 --modes eager
"""

import argparse
import json
import statistics
import time
from collections import deque
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import dmlc
from dmlc.compiler import compilation

SPEC = Path(__file__).parents[1] / "graphs" / "superres.yaml"
IN_FLIGHT = 4


def plain_pytorch(weights, device, mode):
    """A function from a frame to a frame. Channels-last, folded batch norm and conversion inside the compiled graph."""

    def parameters(name):
        kernel = torch.tensor(weights[f"{name}/weights"])
        scale, shift = (weights.get(f"{name}/BatchNorm/{part}") for part in ("scale", "shift"))
        kernel = kernel if scale is None else kernel * torch.tensor(scale).reshape(-1, 1, 1, 1)
        bias = None if shift is None else torch.tensor(shift).flatten().to(device, torch.half)
        return kernel.to(device, torch.half, memory_format=torch.channels_last), bias

    layers = [parameters(name) for name in ("conv1", "conv2", "conv3", "conv_up1/conv", "conv4", "conv5", "conv6")]

    def network(pixels):
        x = image = pixels[None].permute(0, 3, 1, 2).half() / 255
        for index, (kernel, bias) in enumerate(layers):
            x = functional.interpolate(x, scale_factor=2) if index == 3 else x
            x = functional.conv2d(x, kernel, bias, padding=kernel.shape[-1] // 2)
            x = x if bias is None else x.relu()
        x = (x + functional.interpolate(image, scale_factor=2)).float()
        return (x * 255 + 0.5).clamp(0, 255).byte()[0].permute(1, 2, 0).contiguous()

    compiled = network if mode == "eager" else torch.compile(network, mode=mode)

    def process(frames):
        with torch.inference_mode():
            for frame in frames:
                yield compiled(torch.from_numpy(frame).to(device)).cpu().numpy()

    return process


def dmlc_session(session, in_flight):
    def process(frames):
        pending = deque()
        for frame in frames:
            pending.append(session.run_async({"image": frame}))
            if len(pending) == in_flight:
                yield pending.popleft().result()["result"]
        yield from (run.result()["result"] for run in pending)

    return process


def frames_per_second(process, frames):
    start = time.perf_counter()
    return sum(1 for _ in process(frames)) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--size", default="960x540")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--modes", nargs="+", default=["default", "max-autotune"], help="of torch.compile, or eager")
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    compiled = compilation(SPEC, weights=arguments.weights, precision="fp16")
    weights = {x.name: np.asarray(x.data, np.float32) for x in compiled.model.graph.constants}
    session = dmlc.Session(compiled.program, "cuda", torch_device=arguments.torch_device)
    sides = {"dmlc, pipelined": dmlc_session(session, IN_FLIGHT), "dmlc, one frame at a time": dmlc_session(session, 1)}
    peers = {f"PyTorch, {mode}": plain_pytorch(weights, arguments.torch_device, mode) for mode in arguments.modes}
    sides |= peers

    width, height = map(int, arguments.size.split("x"))
    distinct = list(np.random.default_rng(0).integers(0, 256, (2 * IN_FLIGHT, height, width, 3), np.uint8))
    outputs = {name: np.stack(list(process(distinct))).astype(np.int16) for name, process in sides.items()}
    differences = {name: int(abs(x - outputs[next(iter(peers))]).max()) for name, x in outputs.items()}
    if max(differences.values()) > 3:
        raise SystemExit(f"the outputs differ by more than fp16 explains: {differences}")

    frames = [distinct[index % len(distinct)] for index in range(arguments.frames)]
    rounds = [{name: frames_per_second(x, frames) for name, x in sides.items()} for _ in range(arguments.rounds)]
    rates = {name: statistics.median(found[name] for found in rounds) for name in sides}
    report = {
        "device": session.device.description,
        "frames_per_second": {name: round(rate, 1) for name, rate in rates.items()},
        "largest_byte_difference": differences,
        "pipelined_over_fastest_peer": round(rates["dmlc, pipelined"] / max(rates[name] for name in peers), 2),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
