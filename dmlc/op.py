"""The base of every operator: its fields, its types, its meaning and its DirectML descs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from dmlc.dims import Size
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Error
from dmlc.tensor import TensorType

if TYPE_CHECKING:
    from dmlc.builder import Builder
    from dmlc.graph import Node, Value

# A NumPy array or a PyTorch tensor, and the array API namespace that goes with it.
type Array = Any
type Namespace = Any

OPS: dict[str, type[Op]] = {}
OP_BY_DML_TYPE: dict[str, type[Op]] = {}

REQUIRED: Any = inspect.Parameter.empty


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Op:
    """An operator together with its attributes: immutable, and equal when those are.

    A subclass that sets `name` is registered, and so usable from a spec. Its annotated fields are those of
    the newest DirectML struct in snake case, without the counts. Two more may stand for what DirectML reads
    off the output tensor: `output_shape` and `output_dtype`. Inputs and outputs are in the struct's order.
    """

    name: ClassVar[str] = ""
    # The DirectML operators that can stand for this one, oldest first.
    dml: ClassVar[tuple[str, ...]] = ()
    # Set where `compute` needs more than the array API gives; other devices then fall back to the CPU.
    numpy_only: ClassVar[bool] = False
    # Set for a call to Python, which gets a partition of its own.
    runs_on_host: ClassVar[bool] = False
    # What DirectML leaves undefined and what dmlc does about it, for the reference page.
    undefined: ClassVar[str] = ""
    defaults: ClassVar[dict[str, Any]] = {}

    # The output's type, or a tuple with every output's, from the inputs' types (None where absent).
    infer: ClassVar[Callable[..., Any]]
    # `compute(xp, *inputs)` gives the output, or a tuple of them. Inputs arrive in float32 or finer and must
    # not be changed. The caller applies the fused activation and converts to the output's dtype.
    compute: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        # Not dataclasses: generating their methods for every operator would double the start-up time.
        own = [name for name, hint in inspect.get_annotations(cls).items() if "ClassVar" not in str(hint)]
        inherited = [name for base in cls.__mro__[:0:-1] for name in vars(base).get("defaults", ())]
        cls.defaults = {name: getattr(cls, name, REQUIRED) for name in inherited + own}
        if "name" in vars(cls):
            OPS[cls.name] = cls
            OP_BY_DML_TYPE.update(dict.fromkeys(cls.dml, cls))

    def __init__(self, **fields: Any) -> None:
        values = self.defaults | fields
        if len(values) != len(self.defaults) or any(value is REQUIRED for value in values.values()):
            raise TypeError(f"{self.name} has the fields {list(self.defaults)}, and got {list(fields)}")
        vars(self).update({k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, *vars(self).values()))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in self.changed_fields().items())})"

    def changed_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != self.defaults[name]}

    def replace(self, **fields: Any) -> Self:
        return type(self)(**vars(self) | fields)

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        """Add the operator to a graph. An override may broadcast inputs or tidy the fields first."""
        return b.apply_all(cls(**fields), *inputs)

    def output_types(self, inputs: Sequence[TensorType | None]) -> tuple[TensorType, ...]:
        inferred = self.infer(*inputs)
        return (inferred,) if isinstance(inferred, TensorType) else tuple(inferred)

    def run(self, xp: Namespace, inputs: Sequence[Array | None]) -> tuple[Array, ...]:
        """Every output's values, with the fused activation applied."""
        result = self.compute(xp, *inputs)
        first, *rest = result if isinstance(result, tuple | list) else (result,)
        activation = vars(self).get("fused_activation")
        return (activation.compute(xp, first) if activation else first, *rest)

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        """Multiply-adds, for the operators whose cost they describe. The arguments are TensorTypes."""
        return 0

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        """The attributes of the struct `version`, or None if that version cannot say what the fields do."""
        return self.struct_attributes(version)

    def least_level(self, version: str, node: Node) -> str:
        """The feature level that the node needs for reasons besides its dtypes and ranks, if there is one."""
        return ""

    def struct_attributes(self, version: str, **given: Any) -> dict[str, Any] | None:
        """Fill the struct from the fields of the same names. `given` adds fields or overrides them."""
        values = vars(self) | given
        names = {schema.snake_case(field.name): field.name for field in schema.struct(version).attributes}
        for name in values.keys() - names.keys() - {"output_shape", "output_dtype"}:
            if name in self.defaults and values[name] != self.defaults[name]:
                return None
        return {field: _to_attribute(values[name]) for name, field in names.items()}

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        """The inverse of `describe`. An override passes as `given` the fields that an old version implies."""
        values = {schema.snake_case(name): _to_field(value) for name, value in desc.attributes.items()}
        if output := next(filter(None, desc.outputs), None):
            values.update(output_shape=output.sizes, output_dtype=output.dtype)
        return cls(**{name: value for name, value in values.items() if name in cls.defaults} | given)

    def decompose(self, b: Builder, node: Node) -> Value | Sequence[Value | None] | None:
        """The same outputs from simpler operators, for a target that cannot take the node as it is."""
        return None

    def has_gradient(self, node: Node) -> bool:
        """A node that has none is trained through its decomposition."""
        return type(self).gradient is not Op.gradient

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        """The gradient for each input (None if it has none), given one for each output (None if unused)."""
        raise Error(f"{node.name}: {self.name} has no gradient rule, so it cannot be trained through")


def op_from_desc(desc: OperatorDesc) -> Op:
    return OP_BY_DML_TYPE[desc.type].from_desc(desc)


def _to_attribute(value: Any) -> Any:
    if isinstance(value, Op):
        # An activation takes the oldest version that can hold its fields.
        described = ((version, value.struct_attributes(version)) for version in value.dml)
        return next(OperatorDesc(version, (), (), found) for version, found in described if found is not None)
    return tuple(map(_to_attribute, value)) if isinstance(value, tuple) else value


def _to_field(value: Any) -> Any:
    if isinstance(value, OperatorDesc):
        return op_from_desc(value)
    return tuple(map(_to_field, value)) if isinstance(value, tuple) else value
