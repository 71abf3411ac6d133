# Sorts a window of a four-channel signal into three kinds. The weights are seeded: `dmlc train` makes real ones.
dmlc: 1
dims: {batch: 1, length: 64}
weights: {seed: 0}

inputs:
  signal: {shape: [batch, 4, length], range: [-2, 2]}

nodes:
  conv:     {op: conv, channels: 16, kernel: 5, padding: 2}
  act:      {op: relu}
  pool:     {op: max_pool, kernel: 4}
  sequence: {op: transpose, axes: [2, 0, 1]}
  lstm:     {op: lstm, hidden: 32, out: [outputs, last]}
  summary:  {op: squeeze, in: last, axes: [0]}
  dense:    {op: linear, features: 3}
  kind:     {op: softmax}

train:
  loss: cross_entropy
  lr: 0.01
  schedule: cosine
  max_gradient_norm: 1
  steps: 300
  batch_size: 32
  validation: 0.2
