"""The cost of one call: a ReLU through `Session.run` on `cpu`, beside ONNX Runtime on one thread."""

import time
import timeit
from functools import partial

import numpy as np
import onnx.parser
import onnxruntime

import dmlc

MODEL = '<ir_version: 8, opset_import: ["": 17]> relu (float[N] x) => (float[N] y) { y = Relu(x) }'


def main():
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    session = dmlc.Session(dmlc.compile(model), "cpu")
    print("elements      dmlc µs  ONNX Runtime µs  ratio")
    for size, calls in [(5, 5000), (1000, 5000), (150_528, 200), (6_220_800, 5)]:
        inputs = {"x": np.random.default_rng(0).standard_normal(size, np.float32)}
        runs = [partial(session.run, inputs), partial(peer.run, None, inputs)]
        np.testing.assert_array_equal(runs[0]()["y"], runs[1]()[0])
        # CPU time, best of alternating rounds.
        rounds = [[timeit.timeit(run, timer=time.process_time, number=calls) for run in runs] for _ in range(9)]
        ours, theirs = np.min(rounds, axis=0) / calls * 1e6
        print(f"{size:>9,} {ours:>11.1f} {theirs:>16.1f} {ours / theirs:>6.2f}")


if __name__ == "__main__":
    main()
