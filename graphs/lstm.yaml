# Labels each step of a stream with a two-layer LSTM. Feed `next_hidden` and `next_cell` back in with the next
# chunk to carry on; start from zeros. The weights here are seeded, and named as PyTorch names them.
dmlc: 1
dims: {batch: 1, steps: 32}
weights: {seed: 0}

inputs:
  samples: {shape: [batch, steps, 16], dtype: float32, range: [-2, 2]}
  hidden:  {shape: [2, batch, 128], dtype: float32, range: [-1, 1]}
  cell:    {shape: [2, batch, 128], dtype: float32, range: [-1, 1]}

blocks:
  classifier:
    params: {classes: int}
    nodes:
      norm:   {op: layer_norm}
      linear: {op: linear, features: classes}
      choice: {op: softmax}

nodes:
  lstm:
    op: lstm
    in: [samples, hidden, cell]
    out: [sequence, next_hidden, next_cell]
    hidden: 128
    layers: 2
    batch_first: true
  probabilities: {op: classifier, in: sequence, classes: 10}

outputs: [probabilities, next_hidden, next_cell]

tests:
  chunk:    {dims: {batch: 2, steps: 12}}
  one_step: {dims: {steps: 1}, inputs: {hidden: 0, cell: 0}}
