# ResNet-50, an ImageNet classifier. The weights here are seeded; those of timm's resnet50 or
# torchvision's load as they are, with --weights. The input is normalised by ImageNet's mean and deviation.
dmlc: 1
dims: {batch: 1}
weights: {seed: 0}

inputs:
  image: {shape: [batch, 3, 224, 224], dtype: float32, range: [-2, 2]}

# `gain` only scales seeded filters, so that activations keep their size from layer to layer.
blocks:
  projection:
    params: {channels: int, stride: int}
    nodes:
      "0": {op: conv, channels: channels, kernel: 1, stride: stride, bias: false, gain: 1.7}
      "1": {op: batch_norm}

  residual:
    params: {width: int}
    nodes:
      conv1: {op: conv, channels: width, kernel: 1, bias: false, gain: 2.4}
      bn1:   {op: batch_norm}
      act1:  {op: relu}
      conv2: {op: conv, channels: width, kernel: 3, padding: 1, bias: false, gain: 2.4}
      bn2:   {op: batch_norm}
      act2:  {op: relu}
      conv3: {op: conv, channels: 4 * width, kernel: 1, bias: false}
      bn3:   {op: batch_norm}
      sum:   {op: add, in: [in, bn3]}
      act:   {op: relu}

  # The first block of a stage, whose shortcut changes shape.
  transition:
    params: {width: int, stride: 2}
    nodes:
      conv1: {op: conv, channels: width, kernel: 1, bias: false, gain: 2.4}
      bn1:   {op: batch_norm}
      act1:  {op: relu}
      conv2: {op: conv, channels: width, kernel: 3, stride: stride, padding: 1, bias: false, gain: 2.4}
      bn2:   {op: batch_norm}
      act2:  {op: relu}
      conv3: {op: conv, channels: 4 * width, kernel: 1, bias: false}
      bn3:   {op: batch_norm}
      downsample: {op: projection, in: in, channels: 4 * width, stride: stride}
      sum:   {op: add, in: [downsample, bn3]}
      act:   {op: relu}

nodes:
  conv1:    {op: conv, in: image, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false, gain: 1.7}
  bn1:      {op: batch_norm}
  act1:     {op: relu}
  maxpool:  {op: max_pool, kernel: 3, stride: 2, padding: 1}
  layer1.0: {op: transition, width: 64, stride: 1}
  layer1.1: {op: residual, width: 64}
  layer1.2: {op: residual, width: 64}
  layer2.0: {op: transition, width: 128}
  layer2.1: {op: residual, width: 128}
  layer2.2: {op: residual, width: 128}
  layer2.3: {op: residual, width: 128}
  layer3.0: {op: transition, width: 256}
  layer3.1: {op: residual, width: 256}
  layer3.2: {op: residual, width: 256}
  layer3.3: {op: residual, width: 256}
  layer3.4: {op: residual, width: 256}
  layer3.5: {op: residual, width: 256}
  layer4.0: {op: transition, width: 512}
  layer4.1: {op: residual, width: 512}
  layer4.2: {op: residual, width: 512}
  pool:     {op: global_avg_pool, keep_dims: false}
  fc:       {op: linear, features: 1000}

outputs: {logits: fc}

tests:
  noise: {seed: 1}
