"""The builder that an operator's importer gets. Its methods take every kind of value."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Shape
from weftcore.compiler.ir.dequantized import Dequantized, Origin, origin_of
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.move import Broadcast, Copy, building
from weftcore.frontend.boundary import held_type
from weftcore.frontend.operands import along, axis_of, broadcast, constant
from weftcore.frontend.values import Scaled, Unrounded, Value, as_constant, scalar, settled
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import E4M3, E5M2
from weftcore.golden.spec.formulas import Formula

MOST_LAYERS = 200_000
_FP8 = (E4M3.dtype, E5M2.dtype)


class TooLarge(Error):
    """Ends the import at once, as going on would take the time that a limit is to save."""


@dataclass(frozen=True)
class Node(Builder):
    """A node of a model. Its layers take its name, and their tensors that of its first output.

    Reading an attribute is a promise to obey it. Any other must have its default. All nodes of a
    model share `dequantized`, so that no integers become floats twice, and `quantized`, so that
    equal weights are one.
    """

    attributes: Mapping[str, Any] = field(default_factory=dict)
    opset: int = 0
    output_count: int = 1
    dequantized: dict[Scaled, GraphTensor] = field(default_factory=dict)
    quantized: dict[bytes, QuantizedWeights] = field(default_factory=dict)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, *options: Any) -> Any:
        """The attribute's value, which must be one of the options. The first is the default."""
        if (value := self.get(attribute, options[0])) not in options:
            allowed = ", ".join(map(repr, options))
            raise Error(f"its {attribute} must be one of {allowed}, not {value!r}")
        return value

    def listed(self, name: str, value: Value | None) -> list[Any]:
        """An attribute in older opsets, an input in newer ones."""
        if value is None:
            return list(self.get(name, ()))
        return constant(value, name).ravel().tolist()

    def axis(self, x: Value, default: int) -> int:
        """The axis of x that the attribute of that name gives."""
        return axis_of(self.get("axis", default), len(x.shape))

    def with_attributes(self, **attributes: Any) -> Self:
        """The node with these attributes in front of its own."""
        return replace(self, attributes=ChainMap(attributes, cast(Any, self.attributes)))

    def apart(self) -> Self:
        """The same node, for a graph of its own."""
        return replace(self, graph=Graph(), feeds={}, makers={}, dequantized={})

    def plain(self, value: Value) -> GraphTensor | Array:
        """The value with no scale attached: quantized integers become floats."""
        value = settled(value)
        if not isinstance(value, Scaled):
            return value
        if (array := as_constant(value)) is not None:
            return array
        if value not in self.dequantized:
            zero = [value.zero.astype(np.float32)] if value.zero.any() else []
            y = self.lanes("dequantize", [value.integers, value.scale, *zero])
            if value.casts:
                y = self.lanes("cast", [self.lanes("cast", [y], np.float16)])
            self.dequantized[value] = y
        return self.dequantized[value]

    def lanes(
        self,
        formula: str | Formula,
        operands: Sequence[Value],
        dtype: DTypeLike = np.float32,
        **constants: Any,
    ) -> GraphTensor:
        """A formula over operands that broadcast."""
        broadcast(*(operand.shape for operand in operands))
        return apply_formula(self, formula, [self.plain(x) for x in operands], dtype, **constants)

    def plus(self, x: Value, addend: Value | None) -> Value:
        """For an optional input, such as a bias."""
        return x if addend is None else self.lanes("add", [x, addend])

    def times(self, x: Value, factor: float) -> GraphTensor:
        return self.lanes("multiply", [x, scalar(factor)])

    def reduce(
        self, formula: str, operands: Sequence[Value], axes: Iterable[int], **options: Any
    ) -> GraphTensor:
        """A formula that reduces these axes of its first operand. It takes the last one first."""
        rank = len(operands[0].shape)
        from_the_end = sorted((axis % rank - rank for axis in axes), reverse=True)
        return self.lanes(formula, operands, axes=tuple(from_the_end), **options)

    def reshape(self, x: Value, target: Shape) -> Value:
        def move_channels(per_channel: Array) -> Array | None:
            before = math.prod(x.shape[: np.argmax(per_channel.shape)])
            for axis, size in enumerate(target):
                if size == per_channel.size and math.prod(target[:axis]) == before:
                    return along(per_channel, axis, len(target))
            return None

        if target == x.shape:
            return x
        return self.move(x, target, lambda y: building.reshape(self, y, target), move_channels)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        target = tuple(x.shape[axis] for axis in order)
        move = partial(building.transpose, self, axes=order)
        return self.move(x, target, move, move)

    def take_slices(self, x: Value, slices: Mapping[int, slice]) -> Value:
        kept = [range(size)[slices.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
        shape = tuple(map(len, kept))
        if 0 in shape:
            return np.empty(shape, x.dtype)
        if kept == list(map(range, x.shape)):
            return x
        return self.move(x, shape, lambda y: building.take_slices(self, y, slices))

    def select(self, x: Value, index: int, axis: int = 0) -> Value:
        """One place along an axis, without that axis."""
        y = self.take_slices(x, {axis: slice(index, index + 1)})
        return self.reshape(y, x.shape[:axis] + x.shape[axis + 1 :])

    def expand(self, x: Value, shape: Shape) -> Value:
        def move(tensor: GraphTensor | Array) -> GraphTensor | Array:
            if isinstance(tensor, np.ndarray):
                return np.broadcast_to(tensor, shape)
            return self.emit(Broadcast, [tensor], shape=shape)

        if math.prod(shape) == math.prod(x.shape):
            return self.reshape(x, shape)
        return self.move(x, shape, move)

    def pick(self, x: Value, places: Mapping[int, Array]) -> Value:
        """Along each axis that is given, the elements at those places."""
        shape = tuple(len(places.get(axis, range(size))) for axis, size in enumerate(x.shape))
        if 0 in shape:
            return np.empty(shape, x.dtype)
        if all(np.array_equal(own, np.arange(x.shape[axis])) for axis, own in places.items()):
            return x
        return self.move(x, shape, lambda y: building.pick(self, y, places))

    def move(
        self,
        x: Value,
        target: Shape,
        move: Callable[[Any], Any],
        move_channels: Callable[[Array], Array | None] = lambda _: None,
    ) -> Value:
        """Apply `move`, which commutes with rounding, to the tensor or the array behind x.

        `move_channels` moves any scales per channel. Where it gives None, x becomes floats first.
        """

        def move_settled(x: Array | GraphTensor | Scaled) -> Any:
            if isinstance(x, Scaled):
                scale, zero = (move_channels(p) if p.ndim else p for p in (x.scale, x.zero))
                if scale is not None and zero is not None:
                    return Scaled(move(x.integers), scale, zero, x.casts)
            if (origin := origin_of(x)) and origin.is_per_channel:
                is_one, ones = origin.scales.size == 1, (1,) * len(target)
                scales = origin.scales.reshape(ones) if is_one else move_channels(origin.scales)
                if scales is not None:
                    return Dequantized.of(move(np.asarray(x)), Origin(move(origin.values), scales))
            return move(self.plain(x))

        if isinstance(x, Unrounded):
            return Unrounded(
                target, lambda qparams: move(x.rounded(qparams)), lambda: move_settled(x.exact())
            )
        return move_settled(x)

    def as_output(self, name: str, x: GraphTensor) -> GraphTensor:
        """An input that is returned as it is gets memory of its own."""
        if x.name in self.graph.inputs:
            x = self.named(name).emit(Copy, [x])
        if x.name not in self.graph.outputs:
            self.graph.outputs.append(x.name)
        return x

    def emit(
        self,
        kind: type[Layer] | Layer,
        operands: Sequence[GraphTensor | Array],
        dtype: DTypeLike | None = None,
        **fields: Any,
    ) -> GraphTensor:
        """The graph holds the FP8 of a QuantizeLinear as float32, also where it is moved."""
        if dtype is None and isinstance(x := operands[0], GraphTensor) and x.dtype in _FP8:
            return replace(super().emit(kind, operands, np.float32, **fields), dtype=x.dtype)
        return super().emit(kind, operands, dtype, **fields)

    def declare(self, name: str, shape: Shape, dtype: DTypeLike) -> GraphTensor:
        """The graph has the device's type, and the tensor keeps the model's."""
        held = held_type(np.dtype(dtype))
        if 0 in shape:
            raise Error(f"a tensor of shape {list(shape)} is empty")
        return replace(super().declare(name, shape, held), dtype=np.dtype(dtype))

    def constant(self, name: str, value: Any, shape: Shape | None = None) -> GraphTensor:
        if isinstance(value, QuantizedWeights):
            return super().constant(name, value, shape)
        held = value.astype(held_type(value.dtype), copy=False)
        if value.dtype == np.int64 and (lost := value != held).any():
            raise Error(f"its constant {value[lost].flat[0]:,} does not fit the device's int32")
        return replace(super().constant(name, held, shape), dtype=value.dtype)

    def add(self, layer: Layer) -> None:
        if len(self.graph.layers) >= MOST_LAYERS:
            raise TooLarge(f"with it, the model has over {MOST_LAYERS:,} layers")
        super().add(layer)
