"""One pass over an exported graph, which finds the value of each node or why it has none."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from weftcore.compiler.ir import GraphTensor, TensorType
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.frontend.node import TooLarge
from weftcore.frontend.pytorch.exporting import explained, own_path
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.positions import PositionTerm
from weftcore.frontend.pytorch.sizes import Sizes
from weftcore.frontend.pytorch.tensors import as_torch, torch_type
from weftcore.frontend.values import VALUE_TYPES
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.errors import Error

Handlers = Mapping[str, Callable[..., Any]]
# It takes an operator, with its arguments and its keywords, all constant.
Fold = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

UNSUPPORTED = "the device does not have this operator"
# The result's type is in the node, and the compiler chooses where and how a tensor lies.
_DROPPED_KEYWORDS = ("dtype", "device", "layout", "memory_format", "pin_memory", "non_blocking")
_CONSTANTS = (
    *(torch.Tensor, torch.dtype, torch.device, torch.layout, torch.memory_format),
    *(int, float, complex, str, type(None)),
)
# These read only the shape and the type of the argument at this place.
_READS_NO_VALUES = {
    **dict.fromkeys(["sym_size", "sym_numel", "empty_like", "full_like", "ones_like"], 0),
    **dict.fromkeys(["zeros_like", "new_empty", "new_full", "new_ones", "new_zeros"], 0),
    **dict.fromkeys(["fill", "zero", "copy"], 0),
    **dict.fromkeys(["expand_as", "reshape_as", "type_as", "view_as"], 1),
}
# What follows a refused node, where no tensor can stand in for it.
UNKNOWN = object()


def evaluated(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return operator(*arguments, **keywords)


def operator_name(target: Any) -> str:
    """As "aten.add", for all its overloads."""
    packet = getattr(target, "overloadpacket", None)
    return str(packet) if packet else str(getattr(target, "__name__", target))


def handler_of(target: Any, handlers: Handlers) -> Callable[..., Any] | None:
    return handlers.get(str(target)) or handlers.get(operator_name(target))


def works_in_place(node: fx.Node) -> bool:
    return (schema := getattr(node.target, "_schema", None)) is not None and schema.is_mutable


def calls(module: torch.nn.Module) -> Iterator[fx.Node]:
    """In an exported graph, and in those that it calls."""
    graphs = (part.graph for part in module.modules() if isinstance(part, fx.GraphModule))
    return (node for graph in graphs for node in graph.nodes if node.op == "call_function")


def module_path(node: fx.Node) -> str:
    *_, (path, _) = ("", None), *node.meta.get("nn_module_stack", {}).values()
    return own_path(path)


class Walk:
    """A value is a tensor of the graph, a constant tensor of PyTorch's, a list, or a plain object.

    `operators` has each node's operator by the name of its layers, and `tensors` its result.
    `problems` says why nodes cannot run. The walk `lacks_handlers` if simpler operators might solve
    one of those, whose reason is `unsupported`.
    """

    def __init__(
        self,
        root: AtenNode,
        module: fx.GraphModule,
        sizes: Sizes,
        handlers: Handlers,
        fold: Fold,
        unsupported: str,
    ) -> None:
        self.values: dict[fx.Node, Any] = {}
        self.tensors: dict[str, GraphTensor] = {}
        self.operators: dict[str, str] = {}
        self.problems: list[tuple[str, str, str]] = []
        self.lacks_handlers = False
        self.folded = 0
        self._root, self._sizes, self._handlers, self._fold = root, sizes, handlers, fold
        self._unsupported = unsupported
        self._calls_in = Counter(map(module_path, filter(_does_work, calls(module))))

    def run(self, module: fx.GraphModule, results: Sequence[fx.Node]) -> None:
        """Its placeholders have their values. Nodes on which no result depends are left out."""
        needed = set(results)
        for node in reversed(module.graph.nodes):
            if node in needed or works_in_place(node):
                needed.update([node, *node.all_input_nodes])
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = getattr(module, str(node.target))
            elif node.op == "call_function" and node in needed:
                self.values[node] = self._visit(node)

    def _visit(self, node: fx.Node) -> Any:
        path, operator = module_path(node), operator_name(node.target)
        is_alone = path and _does_work(node) and self._calls_in[path] == 1
        name = path if is_alone else f"{path}/{node.name}".lstrip("/")
        self.operators[name] = operator
        try:
            value = self._result(node, name)
        except TooLarge as error:
            raise TooLarge(f"node {name!r} ({operator}): {error}") from error
        except Error as error:
            self.problems.append((name, operator, " ".join(str(error).split())))
            return self._stand_in(node.meta.get("val"), name)
        if isinstance(value, GraphTensor):
            self.tensors[name] = value
        return value

    def _result(self, node: fx.Node, name: str) -> Any:
        target: Any = node.target
        operator = operator_name(target)
        arguments: list[Any] = list(fx.map_arg(node.args, self.values.__getitem__))
        keywords = dict(fx.map_arg(node.kwargs, self.values.__getitem__))
        if (place := _READS_NO_VALUES.get(operator.removeprefix("aten."))) is not None:
            arguments[place] = _zeros_like(arguments[place])
        given = list(_flat([*arguments, *keywords.values()]))
        if operator == "getitem" and not isinstance(arguments[0], PositionTerm):
            return _item(*arguments)
        if (inlined := _inlined(operator, arguments)) is not None:
            return self._call(*inlined)

        is_constant = all(isinstance(x, (*_CONSTANTS, PositionTerm)) or x is UNKNOWN for x in given)
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        is_folded = is_constant and not is_random and not works_in_place(node)
        handler = handler_of(target, self._handlers)
        if not (is_folded or handler):
            self.lacks_handlers = True
            raise Error(self._unsupported)
        if any(value is UNKNOWN for value in given):
            return UNKNOWN
        if is_folded:
            self.folded += 1
            if position := next((x for x in given if isinstance(x, PositionTerm)), None):
                return position.through(self._fold, target, arguments, keywords)
            with explained("it fails on its constants"), torch.no_grad():
                value = self._fold(target, arguments, keywords)
            self._sizes.note(node.meta.get("val"), value)
            return value
        if operator == "aten.index" and all(isinstance(x, _CONSTANTS) for x in given[1:]):
            # PyTorch leaves the size open that a mask gives, even a constant one.
            with explained("it fails on its indices"):
                self._sizes.note(node.meta["val"], target(_zeros_like(given[0]), arguments[1]))
        assert handler is not None
        return self._handled(handler, node, name, *by_schema(target, arguments, keywords))

    def _handled(
        self,
        handler: Callable[..., Any],
        node: fx.Node,
        name: str,
        arguments: list[Any],
        keywords: dict[str, Any],
    ) -> Any:
        declared = node.meta.get("val")
        is_single = not isinstance(declared, list | tuple)
        fakes = [declared] if is_single else declared
        types = [self._sizes.type_of(x) for x in fakes if isinstance(x, torch.Tensor)]
        if is_single and types and 0 in types[0].shape:
            return torch.empty(types[0].shape, dtype=torch_type(types[0].dtype))
        tables = self._root.named(f"{name} by position")
        arguments, keywords = as_arrays(arguments, tables), as_arrays(keywords, tables)
        float_type = _float_type(arguments, types)
        build = self._root.named(name, source=node, results=tuple(types), float_type=float_type)
        try:
            inspect.signature(handler).bind(build, *arguments, **keywords)
        except TypeError:
            raise Error(f"the device does not have its form {node.target}") from None

        start = len(build.graph.layers)
        result = handler(build, *arguments, **keywords)
        if not types or not isinstance(result, (*VALUE_TYPES, list, tuple)):
            return result
        own = build.graph.layers[start:] if is_single else []
        results: Any = [result] if is_single else result
        pairs = zip(results, types, strict=True)
        values = [_finished(build, value, kind, own) for value, kind in pairs]
        return values[0] if is_single else values

    def _call(self, module: fx.GraphModule, arguments: Sequence[Any]) -> Any:
        self.values.update(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        output = module.graph.output_node()
        self.run(module, output.all_input_nodes)
        return fx.map_arg(output.args[0], self.values.__getitem__)

    def _stand_in(self, declared: Any, name: str) -> Any:
        """A tensor that nothing makes, so that the nodes after a refused one are checked too."""
        if isinstance(declared, list | tuple):
            return [self._stand_in(part, name) for part in declared]
        if not isinstance(declared, torch.Tensor):
            return UNKNOWN
        try:
            kind = self._sizes.type_of(declared)
            is_held = kind.dtype != np.float64
            return self._root.declare(name, kind.shape, kind.dtype) if is_held else UNKNOWN
        except Error:
            return UNKNOWN


def _does_work(node: fx.Node) -> bool:
    """Whether it is an ATen operator that has a result, and no view."""
    schema = getattr(node.target, "_schema", None)
    is_view = getattr(node.target, "is_view", False)
    return schema is not None and bool(schema.returns) and not is_view


def _flat(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if isinstance(value, list | tuple) else [value]


def _item(values: Any, place: int) -> Any:
    if values is not UNKNOWN and values[place] is None:
        raise Error(f"the device does not give result {place} of the operator before it")
    return values if values is UNKNOWN else values[place]


def _inlined(operator: str, arguments: list[Any]) -> tuple[Any, list[Any]] | None:
    """The graph and the arguments of a block that only turns gradients or autocast off or on."""
    if operator == "wrap_with_set_grad_enabled":
        return arguments[1], arguments[2:]
    if operator == "wrap_with_autocast" and not arguments[2]:
        return arguments[4], arguments[5:]
    return None


def _zeros_like(value: Any) -> Any:
    if not isinstance(value, GraphTensor):
        return value
    return torch.zeros((), dtype=torch_type(value.dtype)).expand(value.shape)


def by_schema(
    target: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Every positional argument in its place, however it was passed."""
    later = [x for x in target._schema.arguments[len(arguments) :] if not x.kwarg_only]
    named = {x.name for x in later}.union(_DROPPED_KEYWORDS)
    positional = [*arguments, *(keywords.get(x.name, x.default_value) for x in later)]
    return positional, {name: value for name, value in keywords.items() if name not in named}


def as_arrays(value: Any, tables: AtenNode) -> Any:
    if isinstance(value, PositionTerm):
        return value.tensor(tables)
    if isinstance(value, dict):
        return {key: as_arrays(item, tables) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_arrays(item, tables) for item in value]
    return as_numpy("its constant", value) if isinstance(value, torch.Tensor) else value


def _float_type(arguments: Sequence[Any], results: Sequence[TensorType]) -> np.dtype[Any]:
    """That of the node's arithmetic. A float64 input may only be narrowed."""
    read = [x.dtype for x in arguments if isinstance(x, GraphTensor)]
    made = [kind.dtype for kind in results if is_float(kind)]
    if np.float64 in (made or read):
        raise Error("it computes in float64, and the device runs models in float32")
    return made[0] if made else FLOAT32


def _finished(build: AtenNode, value: Any, kind: TensorType, own: Sequence[Any]) -> Any:
    if value is None:
        return None
    if value.shape != kind.shape:
        raise Error(f"it would give {list(value.shape)}, and PyTorch gives {list(kind.shape)}")
    value = build.plain(build.rounded(build.plain(value), kind.dtype, own))
    return as_torch(value) if isinstance(value, np.ndarray) else value
