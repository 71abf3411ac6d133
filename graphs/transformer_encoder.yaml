# A transformer encoder. The weights here are seeded; a state dict of PyTorch's TransformerEncoder loads as it is.
dmlc: 1
dims: {batch: 1, length: 128}
weights: {seed: 0}

inputs:
  embeddings: {shape: [batch, length, 256], dtype: float32, range: [-2, 2]}

blocks:
  encoder_layer:
    params: {width: int, heads: int}
    nodes:
      self_attn: {op: self_attention, heads: heads}
      attended:  {op: add, in: [in, self_attn]}
      norm1:     {op: layer_norm}
      linear1:   {op: linear, features: 4 * width}
      act:       {op: gelu}
      linear2:   {op: linear, features: width}
      mixed:     {op: add, in: [norm1, linear2]}
      norm2:     {op: layer_norm}

nodes:
  layers: {op: encoder_layer, in: embeddings, width: 256, heads: 8, repeat: 4}

outputs: {encoded: layers}

tests:
  pair: {dims: {batch: 2, length: 9}}
