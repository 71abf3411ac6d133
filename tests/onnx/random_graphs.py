"""Seeded random ONNX graphs over [batch, channels, height, width] tensors."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ACTIVATIONS = [
    "Relu",
    "Sigmoid",
    "Tanh",
    "LeakyRelu",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "Softplus",
    "Abs",
    "Neg",
    "Erf",
]


class RandomGraph:
    def __init__(self, seed, size=12):
        self.random = np.random.default_rng(seed)
        self.shapes = {"x": (self.pick(1, 2), self.pick(2, 4, 8), self.pick(6, 8, 9), self.pick(6, 7, 8))}
        self.nodes, self.weights = [], []
        makers = [getattr(self, name) for name in vars(RandomGraph) if name.startswith("add_")]
        makers += [self.add_conv, self.add_activation, self.add_constant_arithmetic] * 2
        while len(self.nodes) < size:
            x = self.pick(*self.shapes, *list(self.shapes)[-1:] * 3 * len(self.shapes))
            if 0 < np.prod(self.shapes[x]) < 5000:
                self.pick(*makers)(x, *self.shapes[x][1:])
            else:
                self.add_pool("x", *self.shapes["x"][1:])

    def model(self, free=False):
        shape = ("batch", self.shapes["x"][1], "height", "width") if free else self.shapes["x"]
        read = {name for node in self.nodes for name in node.input}
        outputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.shapes if name not in read
        ]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, values, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape, low=-1.0, high=1.0):
        return self.constant(self.random.uniform(low, high, shape), np.float32)

    def node(self, operator, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        inferred = onnx.shape_inference.infer_shapes(self.model(), strict_mode=True, data_prop=True).graph.value_info
        (info,) = (value.type.tensor_type for value in inferred if value.name == name)
        if info.elem_type == TensorProto.FLOAT and len(info.shape.dim) == 4:
            self.shapes[name] = tuple(dim.dim_value for dim in info.shape.dim)
        return name

    def add_conv(self, x, channels, height, width):
        groups, k = self.pick(1, 1, channels), self.pick(1, 2, 3)
        dilation, count = self.pick(1, 2), groups * self.pick(1, 2) if groups > 1 else self.pick(3, 4, 8)
        pads = [self.pick(0, 1, 2) if min(height, width) > 4 else 2 for _ in range(4)]
        bound = (channels // groups * k * k) ** -0.5
        inputs = [self.weight(count, channels // groups, k, k, low=-bound, high=bound), self.weight(count)]
        fields = {"group": groups, "strides": [self.pick(1, 1, 2)] * 2, "dilations": [dilation] * 2, "pads": pads}
        self.node("Conv", x, *inputs[: self.pick(1, 2)], **fields)

    def add_conv_transpose(self, x, channels, height, width):
        k = self.pick(3, 4)
        fields = {"strides": [2, 2], "pads": [self.pick(0, 1)] * 4, "output_padding": [self.pick(0, 1)] * 2}
        self.node("ConvTranspose", x, self.weight(channels, 4, k, k, low=-0.3, high=0.3), self.weight(4), **fields)

    def add_pool(self, x, channels, height, width):
        operator, fields = self.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": self.pick(0, 1)}))
        self.node(operator, x, kernel_shape=[3, 3], strides=[self.pick(1, 2)] * 2, pads=[1] * 4, **fields)

    def add_activation(self, x, *_):
        self.node(self.pick(*ACTIVATIONS), x)

    def add_clip(self, x, *_):
        self.node("Clip", x, self.constant(self.pick(0, -0.5), np.float32), self.constant(self.pick(1, 6), np.float32))

    def add_constant_arithmetic(self, x, channels, *_):
        operator, shape = self.pick("Add", "Sub", "Mul", "Div", "PRelu"), self.pick((), (channels, 1, 1))
        operands = [x, self.weight(*shape, low=0.5, high=2)]
        self.node(operator, *(operands if operator in ("Div", "PRelu") else self.pick(operands, operands[::-1])))

    def add_arithmetic(self, x, *_):
        fits = [name for name, shape in self.shapes.items() if all(n in (1, m) for n, m in zip(shape, self.shapes[x]))]
        self.node(self.pick("Add", "Sub", "Mul", "Max", "Min"), x, self.pick(*fits))

    def add_batch_norm(self, x, channels, *_):
        self.node("BatchNormalization", x, *(self.weight(channels) for _ in range(3)), self.weight(channels, low=0.5))

    def add_instance_norm(self, x, channels, *_):
        self.node("InstanceNormalization", x, self.weight(channels), self.weight(channels), epsilon=0.1)

    def add_concat(self, x, *_):
        axis = self.pick(1, 1, 2, 3)
        fits = [n for n, shape in self.shapes.items() if np.array_equal(*np.delete([shape, self.shapes[x]], axis, 1))]
        self.node("Concat", x, self.pick(*fits), axis=axis)

    def add_slice(self, x, *_):
        axis = self.pick(1, 2, 3)
        start, end, step = self.pick((1, 2**62, 1), (0, -1, 2), (-1, -(2**62), -1), (-3, 5, 1), (0, 7, 1))
        if len(range(self.shapes[x][axis])[start:end:step]):
            self.node("Slice", x, *(self.constant([n]) for n in (start, end, axis, step)))

    def add_pad(self, x, channels, height, width):
        mode = self.pick("constant", "edge", "reflect" if min(height, width) > 1 else "edge")
        self.node("Pad", x, self.constant([0, 0, 1, self.pick(0, 1), 0, 0, self.pick(0, 1), 1]), mode=mode)

    def add_resize(self, x, channels, height, width):
        scale = self.pick(2, 2, 3, 1.5, 0.5 if min(height, width) > 3 else 2)
        transform = self.pick("half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners")
        mode = "linear" if transform == "align_corners" else self.pick("nearest", "linear")
        fields = {"coordinate_transformation_mode": transform, "nearest_mode": self.pick("floor", "round_prefer_floor")}
        self.node("Resize", x, "", self.constant([1, 1, scale, scale], np.float32), mode=mode, **fields)

    def add_blocks(self, x, channels, height, width):
        if channels % 4 == 0:
            self.node("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD"))
        elif height % 2 == width % 2 == 0:
            self.node("SpaceToDepth", x, blocksize=2)

    def add_transpose(self, x, *_):
        self.node("Transpose", x, perm=self.pick([0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2]))

    def add_reshape(self, x, channels, *_):
        self.node("Reshape", x, self.constant(self.pick([0, 0, -1, 1], [0, 1, -1, 0], [-1, 1, 0, 0])))

    def add_reduce(self, x, *_):
        self.node(self.pick("ReduceMean", "ReduceMax", "ReduceL2"), x, self.constant(self.pick([1], [2, 3], [-1])))

    def add_softmax(self, x, *_):
        self.node(self.pick("Softmax", "LogSoftmax"), x, axis=self.pick(1, 2, -1))

    def add_matmul(self, x, channels, height, width):
        self.node("MatMul", x, self.weight(width, self.pick(4, 7), low=-(width**-0.5), high=width**-0.5))

    def add_gather(self, x, channels, *_):
        self.node("Gather", x, self.constant(self.random.integers(-channels, channels, self.pick(1, 4))), axis=1)
