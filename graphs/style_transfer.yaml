# Fast style transfer (Johnson et al., 2016) with instance normalisation. The weights here are seeded, and
# named as in the fast_neural_style network of PyTorch's examples. Sizes that are multiples of 4 are kept.
dmlc: 1
dims: {height: 224, width: 224}
weights: {seed: 0}

inputs:
  image: {shape: [1, 3, height, width], dtype: float32, range: [0, 255]}

blocks:
  reflected:
    params: {channels: int, kernel: 3, stride: 1, edge: kernel // 2}
    nodes:
      pad:    {op: padding, padding_mode: reflection, start_padding: [0, 0, edge, edge], end_padding: [0, 0, edge, edge]}
      conv2d: {op: conv, channels: channels, kernel: kernel, stride: stride}

  residual:
    nodes:
      conv1: {op: reflected, channels: 128}
      in1:   {op: instance_norm}
      act:   {op: relu}
      conv2: {op: reflected, channels: 128}
      in2:   {op: instance_norm}
      sum:   {op: add, in: [in, in2]}

nodes:
  conv1:   {op: reflected, in: image, channels: 32, kernel: 9}
  in1:     {op: instance_norm}
  act1:    {op: relu}
  conv2:   {op: reflected, channels: 64, stride: 2}
  in2:     {op: instance_norm}
  act2:    {op: relu}
  conv3:   {op: reflected, channels: 128, stride: 2}
  in3:     {op: instance_norm}
  act3:    {op: relu}
  res1:    {op: residual}
  res2:    {op: residual}
  res3:    {op: residual}
  res4:    {op: residual}
  res5:    {op: residual}
  up1:     {op: upsample, factor: 2}
  deconv1: {op: reflected, channels: 64}
  in4:     {op: instance_norm}
  act4:    {op: relu}
  up2:     {op: upsample, factor: 2}
  deconv2: {op: reflected, channels: 32}
  in5:     {op: instance_norm}
  act5:    {op: relu}
  deconv3: {op: reflected, channels: 3, kernel: 9}

outputs: {result: deconv3}

tests:
  noise: {dims: {height: 32, width: 40}}
  odd:   {dims: {height: 21, width: 26}}
