# MobileNetV2, an ImageNet classifier. The weights here are seeded, and named as in timm's mobilenetv2_100.
dmlc: 1
dims: {batch: 1}
weights: {seed: 0}

inputs:
  image: {shape: [batch, 3, 224, 224], dtype: float32, range: [-2, 2]}

# `gain` only scales seeded filters, so that activations keep their size from layer to layer.
blocks:
  relu6:
    nodes:
      clip: {op: clip, min: 0, max: 6}

  separable:
    nodes:
      conv_dw:  {op: conv, channels: 32, groups: 32, kernel: 3, padding: 1, bias: false, gain: 2.4}
      bn1:      {op: batch_norm}
      act1:     {op: relu6}
      conv_pw:  {op: conv, channels: 16, kernel: 1, bias: false, gain: 1.7}
      bn2:      {op: batch_norm}

  # The first block of a stage changes shape, and has no shortcut.
  transition:
    params: {before: int, channels: int, stride: 2}
    nodes:
      conv_pw:  {op: conv, channels: 6 * before, kernel: 1, bias: false, gain: 2.4}
      bn1:      {op: batch_norm}
      act1:     {op: relu6}
      conv_dw:  {op: conv, channels: 6 * before, groups: 6 * before, kernel: 3, stride: stride, padding: 1, bias: false, gain: 2.4}
      bn2:      {op: batch_norm}
      act2:     {op: relu6}
      conv_pwl: {op: conv, channels: channels, kernel: 1, bias: false, gain: 1.7}
      bn3:      {op: batch_norm}

  residual:
    params: {channels: int}
    nodes:
      conv_pw:  {op: conv, channels: 6 * channels, kernel: 1, bias: false, gain: 2.4}
      bn1:      {op: batch_norm}
      act1:     {op: relu6}
      conv_dw:  {op: conv, channels: 6 * channels, groups: 6 * channels, kernel: 3, padding: 1, bias: false, gain: 2.4}
      bn2:      {op: batch_norm}
      act2:     {op: relu6}
      conv_pwl: {op: conv, channels: channels, kernel: 1, bias: false}
      bn3:      {op: batch_norm}
      sum:      {op: add, in: [in, bn3]}

nodes:
  conv_stem:  {op: conv, in: image, channels: 32, kernel: 3, stride: 2, padding: 1, bias: false, gain: 1.7}
  bn1:        {op: batch_norm}
  act1:       {op: relu6}
  blocks.0.0: {op: separable}
  blocks.1.0: {op: transition, before: 16, channels: 24}
  blocks.1.1: {op: residual, channels: 24}
  blocks.2.0: {op: transition, before: 24, channels: 32}
  blocks.2.1: {op: residual, channels: 32}
  blocks.2.2: {op: residual, channels: 32}
  blocks.3.0: {op: transition, before: 32, channels: 64}
  blocks.3.1: {op: residual, channels: 64}
  blocks.3.2: {op: residual, channels: 64}
  blocks.3.3: {op: residual, channels: 64}
  blocks.4.0: {op: transition, before: 64, channels: 96, stride: 1}
  blocks.4.1: {op: residual, channels: 96}
  blocks.4.2: {op: residual, channels: 96}
  blocks.5.0: {op: transition, before: 96, channels: 160}
  blocks.5.1: {op: residual, channels: 160}
  blocks.5.2: {op: residual, channels: 160}
  blocks.6.0: {op: transition, before: 160, channels: 320, stride: 1}
  conv_head:  {op: conv, channels: 1280, kernel: 1, bias: false, gain: 2.4}
  bn2:        {op: batch_norm}
  act2:       {op: relu6}
  pool:       {op: global_avg_pool, keep_dims: false}
  classifier: {op: linear, features: 1000}

outputs: {logits: classifier}

tests:
  noise: {seed: 1}
