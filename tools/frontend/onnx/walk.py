"""One pass over a model's nodes, which finds the value of each tensor or why it has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from weftcore.compiler.ir import Array, TensorType
from weftcore.compiler.ir.dequantized import origin_of
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.passes.weights import NOT_A_MATMUL
from weftcore.frontend.node import Node, TooLarge
from weftcore.frontend.onnx import limits
from weftcore.frontend.onnx.attributes import Attributes
from weftcore.frontend.onnx.folding import can_fold, fold
from weftcore.frontend.onnx.model_file import MALFORMED, read_tensor
from weftcore.frontend.onnx.operators.table import (
    EXPANDED,
    KEEP_QUANTIZED,
    KEEP_SCALES,
    NEVER_FOLDED,
    OPERATORS,
)
from weftcore.frontend.onnx.schemas import check_schema, function_body, inferred_outputs
from weftcore.frontend.onnx.subgraphs import needed
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.operators.float_quantization import through_cast
from weftcore.frontend.operators.quantization import cast_in_place
from weftcore.frontend.values import FLOAT_TYPES, VALUE_TYPES, Scaled, Unrounded, Value, as_constant
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

_UNSUPPORTED = "the device does not have this operator"
# Before this, a reduction's axes are an attribute, and ONNX does not define it by simpler nodes.
_AXES_INPUT_OPSET = 18
# These do no arithmetic, so a float32 that was cast to float64 passes through them unchanged.
_EXACT_IN_FLOAT64 = {*KEEP_SCALES, "Cast", "CastLike", "Shape", "Size"}
# An `Unrounded` value calls those before it, so a long run of them would overflow the stack.
_MOST_DEFERRED = 32

# What the model declares for a tensor of floats. The device holds them all as float32.
_FloatType = np.dtype[Any] | None

_RESULT_ATTRIBUTES = {"Cast": "to", "DequantizeLinear": "output_dtype"}


@dataclass(frozen=True)
class Unknown:
    """What follows a refused node. Later nodes are still checked as far as they can be."""

    constant: bool


Known = Value | list[Value] | Unknown | None


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else str(node.op_type)


class Walk:
    """`operators` has each node's operator by its name, and `problems` why nodes cannot run."""

    def __init__(self, root: Node, inputs: dict[ir.Value, Value]) -> None:
        self.values: dict[ir.Value, Known] = dict(inputs)
        self.operators: dict[str, str] = {}
        self.problems: list[tuple[str, str, str]] = []
        self.float_types = {x: _float_type(x.dtype.numpy()) for x in inputs if x.dtype}
        self.folded = 0
        self.root = root
        # The node whose definition is being walked.
        self._expanding: str | None = None
        self._widened: dict[QuantizedWeights, Array] = {}
        self._budget = limits.FoldingBudget()
        self._deferred: dict[ir.Value | None, int] = {}

    def run(self, graph: ir.Graph, opset: int) -> None:
        for value in graph.initializers.values():
            if value.const_value is not None:
                self.values[value] = array = read_tensor(value.const_value)
                self.float_types[value] = _float_type(array.dtype)
                self._budget.earn(array.nbytes)
        for node in needed(list(graph), graph.outputs):
            if self._expanding is None:
                self._visit(node, opset)
            else:
                self._assign(node, self._expanding, opset)

    def _visit(self, node: ir.Node, opset: int) -> None:
        name = str(node.name or next((output.name for output in node.outputs), ""))
        self.operators[name] = operator_name(node)
        try:
            self._assign(node, name, opset)
        except TooLarge as error:
            raise TooLarge(f"node {name!r} ({operator_name(node)}): {error}") from error
        except (Error, *MALFORMED) as error:
            reason = str(error) if isinstance(error, Error) else f"malformed ({error})"
            self.problems.append((name, operator_name(node), " ".join(reason.split())))
            self.values.update(zip(node.outputs, self._stand_ins(node, opset), strict=True))

    def _assign(self, node: ir.Node, name: str, opset: int) -> None:
        results = [*self._results(node, name, opset), *[None] * len(node.outputs)]
        deferred = 1 + max((self._deferred.get(value, 0) for value in node.inputs), default=0)
        for output, result in zip(node.outputs, results, strict=False):
            if result is None and (output.uses() or output.is_graph_output()):
                raise Error(f"its further output {output.name!r} is not supported")
            if isinstance(result, Unrounded) and deferred > _MOST_DEFERRED:
                result = result.exact()
            self._deferred[output] = deferred * isinstance(result, Unrounded)
            self.values[output] = result
            if isinstance(result, VALUE_TYPES):
                limits.check_growth(node.op_type, result.shape, self._shapes(node))
            if isinstance(result, (*VALUE_TYPES, list)) and output not in self.float_types:
                self.float_types[output] = self._declared(node, result)

    def _declared(self, node: ir.Node, result: Any) -> _FloatType:
        if isinstance(result, np.ndarray) and set(self._float_types(node.inputs)) <= {None}:
            return _float_type(result.dtype)
        is_floats = all(map(is_float, result if isinstance(result, list) else [result]))
        return _result_type(node, self._float_types(node.inputs)) if is_floats else None

    def _float_types(self, values: Sequence[ir.Value | None]) -> list[_FloatType]:
        return [None if value is None else self.float_types.get(value) for value in values]

    def _shapes(self, node: ir.Node) -> list[tuple[int, ...]]:
        return [x.shape for x in map(self._held, node.inputs) if isinstance(x, VALUE_TYPES)]

    def _results(self, node: ir.Node, name: str, opset: int) -> Sequence[Known]:
        return self._applied(node, name, opset, self._inputs(node))

    def _applied(self, node: ir.Node, name: str, opset: int, inputs: list[Any]) -> Sequence[Known]:
        operator = operator_name(node)
        foldable = can_fold(node) and operator not in NEVER_FOLDED and all(map(is_constant, inputs))
        if not (foldable or operator in (*OPERATORS, *EXPANDED, "If")):
            raise Error(_UNSUPPORTED)
        if any(isinstance(value, Unknown) for value in inputs):
            return [Unknown(constant=foldable or operator in ("Shape", "Size"))] * len(node.outputs)
        if operator == "If":
            return self._branch(node, opset, *inputs)
        check_schema(node, opset)
        if operator == "Cast" and (kept := _through_cast(node, inputs[0])) is not None:
            return [kept]
        if foldable and not (
            operator in KEEP_SCALES and any(isinstance(x, Scaled) or origin_of(x) for x in inputs)
        ):
            self.folded += operator != "Constant"
            return self._folded(node, opset, [as_constant(value) for value in inputs])
        works_in = _working_type(self._float_types(node.inputs))
        # ONNX's own definitions use float64 only for a better last bit.
        if works_in == np.float64 and operator not in _EXACT_IN_FLOAT64 and self._expanding is None:
            raise Error("it computes in float64, and the device runs models in float32")
        if operator in limits.PLACED_BY_THE_HOST:
            for kind in filter(None, inferred_outputs(node, opset, inputs)):
                limits.check_growth(operator, kind.shape, self._shapes(node))
        if operator in EXPANDED:
            return self._expanded(node, name, opset, inputs)
        return self._imported(OPERATORS[operator], node, name, opset, inputs)

    def _imported(
        self, importer: Importer, node: ir.Node, name: str, opset: int, inputs: list[Any]
    ) -> Sequence[Known]:
        attributes, works_in = (
            Attributes(node, opset),
            _working_type(self._float_types(node.inputs)),
        )
        output, count = str(node.outputs[0].name), len(node.outputs)
        own = {"attributes": attributes, "opset": opset, "output_count": count}
        build = self.root.named(name, output, float_type=works_in, **own)
        result = importer(build, *inputs)
        attributes.refuse_unread()
        self.folded += isinstance(result, np.ndarray)
        return result if isinstance(result, tuple) else [result]

    def _folded(self, node: ir.Node, opset: int, inputs: list[Array | None]) -> list[Array]:
        """The budget is asked first, wherever the sizes of the results can be foreseen."""
        if node.op_type == "Constant":
            results = fold(node, inputs, opset)
            self._budget.earn(results[0].nbytes)
            return results
        foreseen = self._foresee(node, opset, inputs)
        results = fold(node, inputs, opset)
        others = (x for x, kind in zip(results, foreseen, strict=False) if kind is None)
        self._budget.spend(TensorType(x.shape, x.dtype) for x in others)
        return results

    def _foresee(self, node: ir.Node, opset: int, inputs: Sequence[Any]) -> list[TensorType | None]:
        foreseen = inferred_outputs(node, opset, inputs)
        self._budget.spend(filter(None, foreseen))
        return foreseen

    def _branch(self, node: ir.Node, opset: int, condition: Any) -> list[Known]:
        if not isinstance(condition, np.ndarray):
            raise Error("its condition must be a constant")
        graph = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
        self.folded += 1
        self.run(graph, opset)
        self.float_types.update(zip(node.outputs, self._float_types(graph.outputs), strict=False))
        return [self._held(output) for output in graph.outputs]

    def _expanded(self, node: ir.Node, name: str, opset: int, inputs: list[Any]) -> list[Known]:
        if node.op_type.startswith("Reduce") and opset < _AXES_INPUT_OPSET:
            axes = np.array(node.attributes.get_ints("axes", []), np.int64)
            opset, inputs = _AXES_INPUT_OPSET, [*inputs, axes]
        body = function_body(node, opset, inputs)
        self.values.update(dict.fromkeys(body.inputs))
        self.values.update(zip(body.inputs, inputs, strict=False))
        self.float_types.update(zip(body.inputs, self._float_types(node.inputs), strict=False))
        outer, self._expanding = self._expanding, name
        try:
            self.run(body.graph, body.opset_imports[""])
        finally:
            self._expanding = outer
        results = map(self._held, body.outputs)
        return [next(results) if output.name else None for output in node.outputs]

    def _stand_ins(self, node: ir.Node, opset: int) -> list[Known]:
        """Tensors that nothing makes, so that the nodes after a refused one are checked in full."""
        inputs = [
            value and self.values.get(value, Unknown(constant=False)) for value in node.inputs
        ]
        kinds = inferred_outputs(node, opset, inputs)
        return [
            self.root.declare(str(output.name), kind.shape, kind.dtype)
            if kind and kind.dtype.name in (*BYTES, *FLOAT_TYPES, "bool")
            else Unknown(constant=False)
            for output, kind in zip(node.outputs, kinds, strict=True)
        ]

    def _inputs(self, node: ir.Node) -> list[Known]:
        """Quantized weights stay so for the operators that take them, unless all is constant."""
        place, held = KEEP_QUANTIZED.get(operator_name(node)), [*map(self._held, node.inputs)]
        others = [x for x in held if not isinstance(x, QuantizedWeights)]
        if len(held) > 1 and node.op_type != "Gather" and all(map(is_constant, others)):
            place = None
        return [held[n] if n == place else self.value(x) for n, x in enumerate(node.inputs)]

    def value(self, value: ir.Value | None) -> Known:
        """With quantized weights as their floats."""
        if not isinstance(held := self._held(value), QuantizedWeights):
            return held
        if held not in self._widened:
            self._widened[held] = np.asarray(held)
            self.root.graph.widened[NOT_A_MATMUL] += held.size
        return self._widened[held]

    def _held(self, value: ir.Value | None) -> Known:
        if value is not None and value not in self.values:
            raise Error(f"nothing in the model makes its input {value.name!r}")
        return None if value is None else self.values[value]


def _through_cast(node: ir.Node, x: Known) -> Value | None:
    """Exporters of FP16 models put casts around each QDQ pair. Quantized values pass through."""
    dtype = _result_type(node, [])
    if isinstance(x, Scaled):
        return cast_in_place(x, dtype)
    if isinstance(x, np.ndarray):
        return through_cast(x, dtype)
    return x if isinstance(x, Unrounded) and dtype == np.float16 and _only_quantizes(node) else None


def _only_quantizes(node: ir.Node) -> bool:
    """Whether it is a QuantizeLinear, or a cast to FP16 or FP32 that leads to nothing else."""
    if node.op_type != "Cast":
        return node.op_type == "QuantizeLinear"
    (output,) = node.outputs
    is_inside = not output.is_graph_output() and _result_type(node, []) in (np.float16, FLOAT32)
    return is_inside and all(map(_only_quantizes, output.consumers()))


def is_constant(value: Known) -> bool:
    if isinstance(value, Unknown):
        return value.constant
    return value is None or isinstance(getattr(value, "integers", value), np.ndarray)


def _float_type(dtype: np.dtype[Any]) -> _FloatType:
    return dtype if dtype.name in FLOAT_TYPES else None


def _working_type(inputs: Sequence[_FloatType]) -> np.dtype[Any]:
    """That of a node's arithmetic. Where ONNX lets the types differ, the first operand decides."""
    return next((dtype for dtype in inputs if dtype is not None), FLOAT32)


def _result_type(node: ir.Node, inputs: Sequence[_FloatType]) -> np.dtype[Any]:
    """That of those among the node's results that are floats."""
    if stated := node.attributes.get_int(_RESULT_ATTRIBUTES.get(node.op_type, ""), 0):
        return ir.DataType(stated).numpy()
    return _working_type(inputs[1:] if node.op_type == "CastLike" else inputs)
