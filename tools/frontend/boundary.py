"""What the host does to a model's inputs and outputs, and the error for what cannot run."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, Graph, GraphTensor, TensorType
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.passes.guards import Guard, first_violation
from weftcore.errors import naming
from weftcore.frontend.values import FLOAT_TYPES, QUANTIZED_TYPES, QuantParams, Scaled, stored
from weftcore.golden.spec.arrays import host_array
from weftcore.golden.spec.errors import Error

Dimensions = tuple[int | str, ...]

_HELD_AS = {"bool": np.uint8, "int64": np.int32, "float64": np.float32}
WAY_OUT = "`weftcore run --on-host` (on_host=True in Python) runs such nodes in ONNX Runtime"


class Refusal(Error):
    """`nodes` has the reason for each node by its name, and `tensors` for inputs and outputs."""

    def __init__(
        self,
        message: str,
        nodes: Mapping[str, str] | None = None,
        tensors: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.nodes, self.tensors = dict(nodes or {}), dict(tensors or {})

    def __str__(self) -> str:
        return f"{super().__str__()}\n{WAY_OUT}"


@contextmanager
def without_way_out() -> Generator[None]:
    """A `Refusal` advises the host's ONNX Runtime, which runs no part of a module or a decoder."""
    try:
        yield
    except Refusal as refusal:
        raise Error(refusal.args[0]) from None


def held_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The device's type for one of a model's."""
    if dtype.name not in (*QUANTIZED_TYPES, *FLOAT_TYPES, *_HELD_AS):
        raise Error(f"the device has no tensors of {dtype}")
    return np.dtype(_HELD_AS.get(dtype.name, dtype))


@dataclass(frozen=True)
class Expected:
    """An input's type and shape. A name stands for any size, and no shape for any rank."""

    dtype: np.dtype[Any]
    shape: Dimensions | None

    def fits(self, array: Array) -> bool:
        shape = array.shape if self.shape is None else self.shape
        if array.dtype.name != self.dtype.name or array.ndim != len(shape):
            return False
        return all(isinstance(a, str) or a == b for a, b in zip(shape, array.shape, strict=True))

    def __str__(self) -> str:
        shape = "of any shape" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.dtype.name} {shape}"


def host_inputs(inputs: Mapping[str, Any]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        raise Error(
            f"a model's inputs are a dictionary of arrays by name, not {type(inputs).__name__}"
        )
    return {name: host_array(f"the input {name!r}", value) for name, value in inputs.items()}


def checked_inputs(expected: Mapping[str, Expected], given: Mapping[str, Any]) -> dict[str, Array]:
    wanted = ", ".join(f"{name!r} ({kind})" for name, kind in expected.items())
    if not isinstance(given, Mapping):
        raise Error(f"the inputs must be a dictionary of arrays with the keys {wanted}")
    for name in given:
        if name not in expected:
            raise Error(f"there is no input {name!r}; the model takes {wanted}")
    for name in expected:
        if name not in given:
            raise Error(f"the input {name!r} is missing; the model takes {wanted}")
    arrays = {name: _checked(name, kind, given[name]) for name, kind in expected.items()}

    sizes: dict[str, tuple[int, str]] = {}
    for name, kind in expected.items():
        for symbol, size in zip(kind.shape or (), arrays[name].shape, strict=False):
            if isinstance(symbol, str) and symbol.isidentifier():
                first, where = sizes.setdefault(symbol, (size, name))
                if first != size:
                    raise Error(
                        f"the dimension {symbol!r} is {first} in the input {where!r}, "
                        f"but {size} in {name!r}"
                    )
    return arrays


def _checked(name: str, expected: Expected, given: Any) -> Array:
    if not isinstance(given, np.ndarray | np.generic):
        raise Error(f"the input {name!r} must be a numpy array, not {type(given).__name__}")
    array = np.asarray(given)
    if not expected.fits(array):
        found = Expected(array.dtype, array.shape)
        raise Error(f"the input {name!r} must be {expected}, not {found}")
    return array.astype(expected.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Feed:
    """Where a graph input comes from: an input of the model, which `qparams` may quantize.

    With `picks`, it holds the indices of a look-up, from those places of the flattened input.
    Indices that `may_be_negative` then count from the end.
    """

    source: str
    qparams: QuantParams | None = None
    picks: Array | None = None
    may_be_negative: bool = True

    def convert(self, array: Array, dtype: np.dtype[Any]) -> Array:
        if self.qparams:
            self._refuse(array, np.isnan(array), "no integer stands for that")
            return self.qparams.round(array)
        held = array.astype(dtype, copy=False)
        if not self.may_be_negative:
            is_read = self.picks is None or np.isin(np.arange(array.size), self.picks)
            is_wrong = (is_read & (array.ravel() < 0)).reshape(array.shape)
            self._refuse(array, is_wrong, "these indices count from 0")
        if array.dtype == np.int64:
            self._refuse(array, held != array, "the device's integers have 32 bits")
        return held if self.picks is None else np.asarray(held.ravel()[self.picks])

    def _refuse(self, array: Array, is_wrong: Array, reason: str) -> None:
        if is_wrong.any():
            where = np.argwhere(is_wrong)[0].tolist()
            value = "NaN" if np.isnan(array[*where]) else array[*where]
            raise Error(f"the input {self.source!r} holds {value} at {where}, and {reason}")


@dataclass(frozen=True)
class Result:
    value: Array | GraphTensor | Scaled
    dtype: np.dtype[Any]

    def read(self, outputs: Mapping[str, Array]) -> Array:
        value, held = self.value, stored(self.value)
        array = outputs[held.name] if isinstance(held, GraphTensor) else held
        with np.errstate(over="ignore"):
            return np.array(value.floats(array) if isinstance(value, Scaled) else array, self.dtype)


@dataclass(frozen=True)
class ImportedModel:
    """A graph for inputs of one shape, and the conversions on either side of it.

    Every importer gives one, and it is all that the runtime knows of a model.

    `tensors` maps each quantized tensor of the model to the graph's tensor that holds it.
    `floats` does so for its float tensors, where the graph has them or their integers in any shape.
    `operators` has each node's operator by its name, and `folded` counts those with no layer.
    """

    path: str
    precision: str
    graph: Graph
    input_types: dict[str, TensorType]
    feeds: dict[str, Feed]
    results: dict[str, Result]
    tensors: dict[str, str]
    folded: int
    floats: dict[str, GraphTensor | Scaled]
    guards: list[Guard]
    operators: dict[str, str]
    other_host_work: tuple[str, ...] = field(default=(), kw_only=True)
    match_gpu: bool = field(default=False, kw_only=True)

    @property
    def output_types(self) -> dict[str, TensorType]:
        return {name: TensorType(r.value.shape, r.dtype) for name, r in self.results.items()}

    @property
    def host_work(self) -> list[str]:
        """The lines of the report."""
        work = [f"nodes folded on constants and shapes: {self.folded}"] if self.folded else []
        for name, feed in self.feeds.items():
            if (held := self.graph.types[name].dtype) != self.input_types[feed.source].dtype:
                done = "quantized" if feed.qparams else "converted"
                work.append(f"{done} the input {feed.source!r} to {held}")
        for name, result in self.results.items():
            if isinstance(result.value, Scaled):
                work.append(f"dequantized the output {name!r} to {result.dtype}")
            elif (
                isinstance(result.value, GraphTensor)
                and held_type(result.value.dtype) != result.dtype
            ):
                work.append(f"converted the output {name!r} to {result.dtype}")
        if watched := self.graph.watched:
            work.append(f"tensors whose range is checked after the run: {len(watched)}")
        return list(dict.fromkeys([*work, *self.other_host_work]))

    def prepare(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """From the model's inputs to the graph's."""
        expected = {name: Expected(t.dtype, t.shape) for name, t in self.input_types.items()}
        arrays = host_inputs(inputs)
        with naming(f"{self.path}, as compiled"):
            return self.converted(checked_inputs(expected, arrays))

    def converted(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The graph's inputs that come from these. An importer has none for a decoder's cache."""
        return {
            name: feed.convert(arrays[feed.source], self.graph.types[name].dtype)
            for name, feed in self.feeds.items()
            if feed.source in arrays
        }

    def finish(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """From the graph's inputs and kept tensors to the model's outputs, if every guard holds."""
        golden = cache(lambda: evaluate(self.graph, tensors))
        if violation := first_violation(self.guards, tensors, lambda name: golden()[name]):
            node, reason = violation
            label = f"node {node!r} ({self.operators.get(node, 'input or output')})"
            message = f"{self.path}: the run's result would be wrong at {label}: {reason}"
            raise Refusal(message, {node: reason})
        return {name: result.read(tensors) for name, result in self.results.items()}
