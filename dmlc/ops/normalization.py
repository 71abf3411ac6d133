"""DirectML's normalisations and their gradients."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from dmlc.builder import Builder
from dmlc.dims import Shape
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.activations import before_activation
from dmlc.ops.fields import Floats, Ints, expect, expect_same_dtype, expect_same_shape
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.ops.views import broadcast, common_shape, per_channel, with_rank
from dmlc.tensor import DType, TensorType, normalize_axes, normalize_axis


def _broadcast_parameters(x: TensorType, *parameters: TensorType | None) -> TensorType:
    expect_same_dtype(x, *parameters)
    for parameter in filter(None, parameters):
        fits = parameter.rank == x.rank and common_shape([x.shape, parameter.shape]) == x.shape
        expect(fits, f"{list(parameter.shape)} must have the rank of {list(x.shape)} and broadcast to it")
    return x


def _shared_axes(parameter: Shape) -> Ints:
    return tuple(axis for axis, size in enumerate(parameter) if size == 1)


def _summed_to(b: Builder, grad: Term | Value, parameter: Value) -> Value:
    axes = tuple(axis for axis in _shared_axes(parameter.shape) if unwrap(grad).shape[axis] != 1)
    return b.op("reduce", unwrap(grad), function="sum", axes=axes)


class BatchNormalization(Op):
    """scale * (x - mean) / sqrt(variance + epsilon) + bias, with all five as inputs."""

    name = "batch_normalization"
    dml = ("BATCH_NORMALIZATION",)
    spatial: bool = True
    epsilon: float = 1e-5
    fused_activation: Op | None = None

    def infer(self, x: TensorType, *parameters: TensorType) -> TensorType:
        return _broadcast_parameters(x, *parameters)

    def compute(self, xp: Namespace, x: Array, mean: Array, variance: Array, scale: Array, bias: Array) -> Array:
        return (x - mean) * (scale / xp.sqrt(variance + self.epsilon)) + bias

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        """The statistics count as constants."""
        x, *parameters = node.operands
        shape = common_shape([parameter.shape for parameter in parameters])
        alike = [broadcast(b, parameter, shape=shape) for parameter in parameters[:3]]
        grad = before_activation(b, node, grads[0])
        dx, *affine = b.apply_all(BatchNormalizationGrad(epsilon=self.epsilon), x, grad, *alike)
        return [dx, None, None, *(_summed_to(b, grad, parameter) for grad, parameter in zip(affine, parameters[2:]))]


class BatchNormalizationTraining(Op):
    """Normalises by the input's own statistics over the axes where the scale has size 1, and adds `fused_add`.

    Its outputs are the result, the mean and the (biased) variance.
    """

    name = "batch_normalization_training"
    dml = ("BATCH_NORMALIZATION_TRAINING",)
    epsilon: float = 1e-5
    fused_activation: Op | None = None

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType, addend: TensorType | None) -> Any:
        expect_same_shape(scale, bias)
        expect_same_shape(x, addend)
        return _broadcast_parameters(x, scale, bias, addend), scale, scale

    def compute(self, xp: Namespace, x: Array, scale: Array, bias: Array, addend: Array | None) -> Array:
        axes = _shared_axes(scale.shape)
        mean, variance = xp.mean(x, axis=axes, keepdims=True), xp.var(x, axis=axes, keepdims=True)
        y = BatchNormalization(epsilon=self.epsilon).compute(xp, x, mean, variance, scale, bias)
        return y if addend is None else y + addend, mean, variance

    def decompose(self, b: Builder, node: Node) -> Sequence[Value | None]:
        f, (x, scale, bias, *addend) = Terms(b), node.operands
        mean = f.reduce(x, function="average", axes=_shared_axes(scale.shape))
        variance = f.reduce((centred := x - mean) * centred, function="average", axes=_shared_axes(scale.shape))
        y = f.batch_normalization(x, mean, variance, scale, bias, epsilon=self.epsilon).value
        y = b.op("add", y, *addend) if addend else y
        return [b.apply(self.fused_activation, y) if self.fused_activation else y, mean.value, variance.value]

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        if any(grads[1:]):
            raise Unsupported(f"{node.name}: the loss cannot depend on a batch normalisation's statistics")
        x, scale = node.operands[:2]
        grad = before_activation(b, node, grads[0])
        op = BatchNormalizationTrainingGrad(epsilon=self.epsilon)
        return [*b.apply_all(op, x, grad, *node.outputs[1:], scale), node.inputs[3] and grad]


class BatchNormalizationGrad(Op):
    """The gradients of batch_normalization's input, scale and bias."""

    name = "batch_normalization_grad"
    dml = ("BATCH_NORMALIZATION_GRAD",)
    epsilon: float = 1e-5

    def infer(self, x: TensorType, grad: TensorType, *parameters: TensorType) -> tuple[TensorType, ...]:
        expect_same_shape(x, grad)
        expect_same_shape(*parameters)
        return _broadcast_parameters(x, grad, *parameters), parameters[2], parameters[2]

    def compute(self, xp: Namespace, x: Array, grad: Array, mean: Array, variance: Array, scale: Array) -> Array:
        inverse = 1 / xp.sqrt(variance + self.epsilon)
        normal = (x - mean) * inverse
        sums = [xp.sum(terms, axis=_shared_axes(scale.shape), keepdims=True) for terms in (grad * normal, grad)]
        return self._through_statistics(xp, grad, normal, _shared_axes(scale.shape)) * (scale * inverse), *sums

    def _through_statistics(self, xp: Namespace, grad: Array, normal: Array, axes: Ints) -> Array:
        return grad


class BatchNormalizationTrainingGrad(BatchNormalizationGrad):
    """The gradients of batch_normalization_training's input, scale and bias."""

    name = "batch_normalization_training_grad"
    dml = ("BATCH_NORMALIZATION_TRAINING_GRAD",)

    def _through_statistics(self, xp: Namespace, grad: Array, normal: Array, axes: Ints) -> Array:
        return (
            grad - xp.mean(grad, axis=axes, keepdims=True) - normal * xp.mean(grad * normal, axis=axes, keepdims=True)
        )


class MeanVarianceNormalization(Op):
    """Brings x to zero mean and unit variance over `axes`, then applies the optional scale and bias.

    Without `use_mean`, the mean counts as 0: that is RMS normalisation.
    """

    name = "mean_variance_normalization"
    dml = ("MEAN_VARIANCE_NORMALIZATION", "MEAN_VARIANCE_NORMALIZATION1", "MEAN_VARIANCE_NORMALIZATION2")
    undefined = "`use_mean` is not documented. `cpu` follows ONNX Runtime, which turns it off for RMS normalisation."
    axes: Ints
    use_mean: bool = True
    use_variance: bool = True
    epsilon: float = 1e-5
    fused_activation: Op | None = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        x, *parameters = inputs
        fields["axes"] = tuple(sorted(normalize_axes(fields["axes"], x.rank)))
        return b.apply(cls(**fields), x, *(parameter and with_rank(b, parameter, x.rank) for parameter in parameters))

    def infer(self, x: TensorType, *parameters: Any) -> TensorType:
        expect(self.axes, "a normalisation needs at least one axis")
        return _broadcast_parameters(x, *parameters)

    def compute(self, xp: Namespace, x: Array, scale: Array | None, bias: Array | None) -> Array:
        y = x - xp.mean(x, axis=self.axes, keepdims=True) if self.use_mean else x
        if self.use_variance:
            y = y / xp.sqrt(xp.mean(y * y, axis=self.axes, keepdims=True) + self.epsilon)
        y = y if scale is None else y * scale
        return y if bias is None else y + bias

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        if version.endswith("2"):
            return self.struct_attributes(version)
        old = {"use_variance": True, "normalize_variance": self.use_variance}
        if version.endswith("1"):
            return self.struct_attributes(version, **old)
        if node.output.rank != 4 or self.axes not in ((2, 3), (1, 2, 3)):
            return None
        return self.struct_attributes(version, **old, axes=self.defaults["axes"], cross_channel=1 in self.axes)

    def least_level(self, version: str, node: Node) -> str:
        if len(node.operands) == 2:
            return "5.2"
        return "4.0" if version.endswith("1") and self._broadcasts_channels(node) else ""

    def _broadcasts_channels(self, node: Node) -> bool:
        return any(parameter.shape[1:2] != node.output.shape[1:2] for parameter in node.operands[1:])

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        if "CrossChannel" in desc.attributes:
            given["axes"] = (1, 2, 3) if desc.attributes["CrossChannel"] else (2, 3)
        if "NormalizeVariance" in desc.attributes:
            given["use_variance"] = desc.attributes["NormalizeVariance"]
        return super().from_desc(desc, **given)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        f, (x, scale, bias) = Terms(b), node.inputs
        assert x
        if not self.use_mean:
            y = x / self._deviation(f, f(x)) if self.use_variance else f(x)
            y = y * scale if scale else y
            result = unwrap(y + bias if bias else y)
            return b.apply(self.fused_activation, result) if self.fused_activation else result
        if len(node.operands) == 2:
            filler = broadcast(b, b.constant(float(not scale), x.dtype), shape=node.operands[1].shape)
            return b.apply(self, x, scale or filler, bias or filler)
        if self._broadcasts_channels(node):
            full = [broadcast(b, p, shape=(p.shape[0], x.shape[1], *p.shape[2:])) for p in node.operands[1:]]
            return b.apply(self, x, *full)
        return None

    def _mean(self, f: Terms, x: Term) -> Term:
        return f.reduce(x, function="average", axes=self.axes)

    def _deviation(self, f: Terms, centred: Term) -> Term:
        # Squares overflow float16 from 256 on.
        wide = f.cast(centred, dtype=DType.FLOAT32)
        deviation = f.sqrt(self._mean(f, wide * wide), scale_bias=(1.0, self.epsilon))
        return f.cast(deviation, dtype=centred.value.dtype)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f, (x, scale, bias) = Terms(b), node.inputs
        assert x
        grad = f(before_activation(b, node, grads[0]))
        normal = x - self._mean(f, f(x)) if self.use_mean else f(x)
        dx = grad * scale if scale else grad
        if self.use_variance:
            deviation = self._deviation(f, normal)
            normal = normal / deviation
            dx = (dx - normal * self._mean(f, dx * normal)) / deviation
        if self.use_mean:
            dx = dx - self._mean(f, dx)
        return [dx.value, scale and _summed_to(b, grad * normal, scale), bias and _summed_to(b, grad, bias)]


class LpNormalization(Op):
    """x divided by its 1-norm or 2-norm along `axis`, or by epsilon if that is larger."""

    name = "lp_normalization"
    dml = ("LP_NORMALIZATION",)
    undefined = (
        "Where epsilon enters is not documented. `cpu` follows PyTorch; it matters only for a norm near epsilon."
    )
    axis: int = 1
    epsilon: float = 1e-12
    p: int = 2

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        op = cls(**fields)
        return b.apply(op.replace(axis=normalize_axis(op.axis, inputs[0].rank)), *inputs)

    def infer(self, x: TensorType) -> TensorType:
        expect(self.p in (1, 2), f"p must be 1 or 2, not {self.p}")
        return x

    def compute(self, xp: Namespace, x: Array) -> Array:
        norm = xp.sum(xp.abs(x) ** self.p, axis=self.axis, keepdims=True) ** (1 / self.p)
        return x / xp.clip(norm, min=self.epsilon)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f, x, y = Terms(b), node.operands[0], node.output
        norm = f.max(f.reduce(x, function=f"l{self.p}", axes=(self.axis,)), self.epsilon)
        along = f.reduce(f(grads[0]) * y, function="sum", axes=(self.axis,))
        return [unwrap((grads[0] - along * (y if self.p == 2 else f.sign(x))) / norm)]


class ValueScale2D(Op):
    """scale * x + bias, with a bias for each channel."""

    name = "value_scale_2d"
    dml = ("VALUE_SCALE_2D",)
    scale: float = 1.0
    bias: Floats

    def infer(self, x: TensorType) -> TensorType:
        expect(
            x.rank == 4 and int(x.shape[1]) == len(self.bias), "the input must be NCHW, with a bias for each channel"
        )
        return x

    def compute(self, xp: Namespace, x: Array) -> Array:
        return self.scale * x + xp.asarray(self.bias, dtype=x.dtype, device=x.device)[:, None, None]

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self.struct_attributes(version) if len(self.bias) in (1, 3) else None

    def decompose(self, b: Builder, node: Node) -> Value:
        bias = per_channel(b, b.constant(self.bias, node.output.dtype), 4)
        return b.op("add", b.op("affine", node.operands[0], alpha=self.scale), bias)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.op("affine", grads[0], alpha=self.scale)]
