"""How much a model may ask of the importer. A few bytes of ONNX can describe terabytes."""

import math
from collections.abc import Iterable, Mapping

import onnx

from weftcore.compiler.ir import TensorType
from weftcore.frontend.node import TooLarge

MOST_NODES = 100_000
MOST_ELEMENTS = 1 << 28
# For operators that have the host list a source for each place along an axis.
MOST_PLACES = 1 << 22
PLACED_BY_THE_HOST = ("OneHot", "Pad", "Resize", "Tile", "Upsample")
# Folding may make this many bytes, and so many more for each byte of the model's own constants.
_FOLDED_BYTES, _FOLDED_PER_BYTE = 512 << 20, 16


class FoldingBudget:
    def __init__(self) -> None:
        self._allowed, self._spent = _FOLDED_BYTES, 0

    def earn(self, stored_bytes: int) -> None:
        self._allowed += _FOLDED_PER_BYTE * stored_bytes

    def spend(self, results: Iterable[TensorType]) -> None:
        total = self._spent + sum(math.prod(x.shape) * x.dtype.itemsize for x in results)
        if total > self._allowed:
            raise TooLarge(
                f"with it, the constants that the host folds take {total >> 20:,} MiB, and the "
                f"limit for this model is {self._allowed >> 20:,} MiB"
            )
        self._spent = total


def check_growth(operator: str, shape: tuple[int, ...], inputs: Iterable[tuple[int, ...]]) -> None:
    """A result may always be as large as an input."""
    size, largest = math.prod(shape), max(map(math.prod, inputs), default=0)
    if size > max(MOST_ELEMENTS, largest):
        raise TooLarge(f"its result has {size:,} elements, and the limit is {MOST_ELEMENTS:,}")
    if operator in PLACED_BY_THE_HOST and max(shape, default=0) > max(MOST_PLACES, largest):
        raise TooLarge(f"it makes an axis of {max(shape):,}, and the limit is {MOST_PLACES:,}")


def check_nodes(model: onnx.ModelProto) -> None:
    """Counts the nodes that the model has once its functions are inlined."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    count, pending = 0, [model.graph.node]
    while pending:
        nodes = pending.pop()
        if (count := count + len(nodes)) > MOST_NODES:
            raise TooLarge(f"with its functions inlined, it has over {MOST_NODES:,} nodes")
        pending += [body.node for node in nodes for body in _bodies(node, functions)]


def _bodies(
    node: onnx.NodeProto, functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
) -> list[onnx.GraphProto | onnx.FunctionProto]:
    called = functions.get((node.domain, node.op_type, node.overload))
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [*branches, called] if called else [*branches]
