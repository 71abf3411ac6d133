# 2x super-resolution: the network of Microsoft's DirectMLSuperResolution sample.
# The weights here are dmlc's own. The sample's weights.bin loads with --weights.
dmlc: 1
dims: {height: 540, width: 960}
weights: superres.safetensors

inputs:
  image: {shape: [1, 3, height, width], dtype: float32, image: rgb, range: [0, 1]}

blocks:
  layer:
    params: {name: str, channels: int, kernel: 3}
    nodes:
      conv: {op: conv, channels: channels, kernel: kernel, padding: same, filter: $name/weights, bias: false}
      norm: {op: scale_shift, scale: $name/BatchNorm/scale, shift: $name/BatchNorm/shift}
      act:  {op: relu}

nodes:
  conv1:  {op: layer, in: image, name: conv1, channels: 32, kernel: 5}
  conv2:  {op: layer, name: conv2, channels: 64}
  conv3:  {op: layer, name: conv3, channels: 64}
  up:     {op: upsample, factor: 2}
  up1:    {op: layer, name: conv_up1/conv, channels: 32, kernel: 5}
  conv4:  {op: layer, name: conv4, channels: 32}
  conv5:  {op: layer, name: conv5, channels: 32}
  detail: {op: conv, channels: 3, kernel: 3, padding: same, filter: conv6/weights, bias: false}
  base:   {op: upsample, in: image, factor: 2}
  result: {op: add, in: [base, detail]}

outputs:
  result: {image: rgb, range: [0, 1]}

train: {loss: l1, lr: 0.0005, schedule: cosine, warmup: 200, steps: 6000, batch_size: 32, validation: 0.01}

tests:
  noise:     {dims: {height: 19, width: 34}}
  one_pixel: {dims: {height: 1, width: 1}}
