# Classifies 8x8 pictures of digits, such as scikit-learn's. The weights are seeded: `dmlc train` makes real ones.
dmlc: 1
dims: {batch: 1}
weights: {seed: 0}

inputs:
  pixels: {shape: [batch, 1, 8, 8], range: [0, 1]}

blocks:
  layer:
    params: {channels: int}
    nodes:
      conv: {op: conv, channels: channels, kernel: 3, padding: 1, bias: false}
      norm: {op: batch_norm}
      act:  {op: relu}
      pool: {op: max_pool, kernel: 2}

nodes:
  first:    {op: layer, channels: 16}
  second:   {op: layer, channels: 32}
  features: {op: flatten}
  dense:    {op: linear, features: 10}
  digit:    {op: softmax}

train:
  loss: cross_entropy
  optimizer: adamw
  lr: 0.01
  schedule: cosine
  steps: 500
  batch_size: 32
  validation: 0.2
