"""Small specs whose results are easy to work out by hand."""

import io

import numpy as np

import dmlc

AFFINE = b"""
dmlc: 1
dims: {n: 2}
inputs: {x: [n, 3]}
nodes:
  twice: {op: mul, in: [x, 2]}
  y: {op: add, in: [twice, 1]}
outputs: [y]
"""

RUNNING_SUM = b"""
dmlc: 1
dims: {n: 3}
inputs: {x: [n], total: [n]}
nodes:
  sum: {op: add, in: [x, total]}
outputs: {y: sum, next: sum}
state:
  total: {from: next, initial: 10}
"""


AROUND = b"""
dmlc: 1
dims: {n: 4}
inputs: {x: [n, 3]}
nodes:
  scaled: {op: mul, in: [x, 2]}
  turned: {op: transpose}
  parts: {op: order, in: [turned, [1, 2, 3]], descending: true, out: [values, total]}
  back: {op: transpose, in: values}
  y: {op: add, in: [back, scaled]}
outputs: [y, total, scaled]
"""


def order(x, bias, descending):
    return np.sort(x)[:, :: -1 if descending else 1] + bias[:, None], x.sum()


ORDER = dmlc.Function(order, shapes=lambda x, bias, **_: [x, (np.float32, ())])


def copier(inner="image: rgb, range: [0, 1]", outer="", shape="batch, 3, height, width", **settings):
    """Copies `x` to `y`, which have the fields `inner` and `outer`."""
    spec = f"""
dmlc: 1
dims: {{batch: 1, height: 4, width: 6}}
inputs: {{x: {{shape: [{shape}], {inner}}}}}
nodes: {{y: {{op: identity}}}}
outputs: {{y: {{{outer}}}}}
"""
    return dmlc.compile(spec.encode(), **settings)


def saved_bytes(program):
    stream = io.BytesIO()
    program.save(stream)
    return stream.getvalue()


def reloaded(program):
    return dmlc.load(saved_bytes(program))
