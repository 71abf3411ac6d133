"""Seeded random convolutional graphs, as specs, rich in the patterns that the passes look for."""

import numpy as np

import dmlc
from dmlc.dims import hints, recording_guards
from dmlc.frontend.load import load_model
from dmlc.frontend.model import Request
from tests.support import ROOT, random, spec_for


def _candidates(rng, shape, same_shaped):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    channels = shape[1]
    window = {"kernel": [pick(1, 2, 3, 5), pick(1, 3, 4)], "padding": pick(0, 1, "same", [2, 0, 1, 1])}
    groups = pick(1, 1, 2, channels) if channels % 2 == 0 else 1
    conv = {"op": "conv", "channels": groups * pick(1, 2, 4), "groups": groups, "bias": pick(True, False), **window}
    edges = {"start_padding": [0, 0, pick(0, 1, 2), 1], "end_padding": [0, 0, pick(0, 1), 2]}
    pad = {"op": "padding", "padding_mode": pick("constant", "reflection", "edge", "symmetric"), **edges}
    upsample = {"op": "upsample", "factor": pick(2, 2, 3, [2, 1]), "mode": pick("nearest", "nearest", "linear")}
    scale = pick({"op": "batch_norm"}, {"op": "scale_shift"}, {"op": "affine", "alpha": 0.5, "beta": pick(0, 0.25)})
    activation = {"op": pick("relu", "tanh", "leaky_relu", "gelu", "clip")}
    transposed = {"op": "conv_transpose", "channels": 2 * groups, "groups": groups, "stride": pick(1, 2, 3)}
    return pick(
        [conv | {"stride": pick(1, 1, 2), "dilation": pick(1, 1, 2)}],
        [conv, scale, activation],
        [upsample, conv | {"stride": pick(1, 1, 2), "dilation": pick(1, 1, 2)}, activation],
        [upsample, pad, conv | {"padding": 0}],
        [pad, conv],
        [scale, conv],
        [transposed | {"kernel": pick(2, 3, 4), "padding": pick(0, 1)}, scale],
        [{"op": pick("max_pool", "avg_pool"), "kernel": 3, "stride": pick(1, 2), "padding": pick(0, 1)}],
        [{"op": pick("add", "mul", "sub", "join"), "in": [same_shaped[-1], pick(*same_shaped)]}, activation],
        [{"op": pick("depth_to_space", "space_to_depth"), "block_size": 2}],
        [{"op": "transpose", "axes": [0, 1, 3, 2]}, {"op": "linear", "features": 6}, scale]
        if pick(0, 0, 1)
        else [scale],
    )


def random_spec(seed, height=12):
    """A spec and an input for it. A step whose shapes do not work out is dropped."""
    rng = np.random.default_rng(seed)
    inputs = {"x": random(int(rng.integers(1, 3)), 4, height, 10, seed=seed)}
    nodes, shapes = {}, {"x": inputs["x"].shape}
    while len(nodes) < 9:
        last = list(shapes)[-1]
        steps = _candidates(rng, shapes[last], [name for name in shapes if shapes[name] == shapes[last]])
        trial = nodes | {f"n{len(nodes) + i}": step for i, step in enumerate(steps)}
        try:
            with recording_guards():
                model = load_model(Request(ROOT / "random.yaml", spec_for(inputs, trial), seed=seed))
        except dmlc.Error:
            continue
        shape = hints(next(iter(model.graph.outputs)).shape)
        if np.prod(shape) < 4000 * height:
            nodes, shapes[list(trial)[-1]] = trial, shape
    return spec_for(inputs, nodes), inputs


def random_weights(spec, seed):
    """Unlike seeded initial weights, these give batch norms something to do."""
    rng = np.random.default_rng(seed)
    graph = load_model(Request(ROOT / "random.yaml", spec, seed=seed)).graph
    parameters = [value for value in graph.constants if value.is_parameter]
    return {x.name: (x.data + rng.uniform(0, 0.3, x.data.shape) * (x.rank == 1)).astype(np.float32) for x in parameters}
