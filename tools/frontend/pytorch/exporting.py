"""PyTorch's own export of a module, and what the exported program takes and gives."""

import inspect
import io
import logging
import sys
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from weftcore.frontend.pytorch.arguments import as_mapping, leaves, named_outputs
from weftcore.frontend.pytorch.tensors import as_torch
from weftcore.golden.spec.arrays import host_array, is_array
from weftcore.golden.spec.errors import Error

CALL_EVAL = "call the module's eval() first"
_WRAPPED = "weftcore_module"


class _TensorOutputs(torch.nn.Module):
    """Keeps the tensors among a module's outputs. PyTorch cannot export others, like a cache."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.add_module(_WRAPPED, module)

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        module = self.get_submodule(_WRAPPED)
        bound = _bound(module, inputs)
        outputs = named_outputs(module(*bound.args, **bound.kwargs))
        return {name: x for name, x in outputs.items() if isinstance(x, torch.Tensor)}


def export_module(module: torch.nn.Module, inputs: Mapping[str, Any]) -> ExportedProgram:
    """`inputs` are the arguments of `forward` by name. The program shares the module's weights."""
    _bound(module, as_mapping(inputs))
    for path, weights in (*module.named_parameters(), *module.named_buffers()):
        check_on_host(path, weights)
    examples = {name: _example(name, value) for name, value in inputs.items()}
    with explained("torch.export cannot trace it with these inputs"), _no_dumps(), torch.no_grad():
        try:
            return torch.export.export(_TensorOutputs(module), (), examples, strict=False)
        except GuardOnDataDependentSymNode as error:
            raise Error(
                f"its control flow or a shape depends on a tensor's values, in {_origin(error)}"
            ) from error


@contextmanager
def _no_dumps() -> Generator[None]:
    """PyTorch logs a traceback and prints the graph before it raises, which buries the error."""
    level, printed = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with redirect_stderr(printed):
            yield
    finally:
        logging.disable(level)
    sys.stderr.write(printed.getvalue())


def _origin(error: Exception) -> str:
    """The innermost function that is not PyTorch's."""
    *_, origin = (
        f"{frame.f_code.co_qualname} ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] != "torch"
    )
    return origin


def decomposed(program: ExportedProgram, keeps: Callable[[Any], bool]) -> ExportedProgram:
    """With no operator that works in place, and simpler ones for those that it does not keep."""
    table = torch.export.default_decompositions()
    for operator in list(filter(keeps, table.keys())):
        del table[operator]
    # PyTorch warns here of what it uses itself.
    quiet = warnings.catch_warnings(action="ignore", category=FutureWarning)
    with explained("PyTorch cannot decompose its operators"), quiet:
        return program.run_decompositions(table)


@contextmanager
def explained(failure: str) -> Generator[None]:
    """The block runs the user's code and PyTorch's, which may raise anything."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"{failure}: {type(error).__name__}: {reason}") from error


def check_on_host(path: str, weights: torch.Tensor) -> None:
    if weights.device.type != "cpu":
        raise Error(
            f"its weight {path!r} is on the device {str(weights.device)!r}, and weftcore reads the "
            "host's memory: load the weights there, as the module's cpu() does"
        )


def own_path(path: str) -> str:
    """That of a submodule or a parameter, as the user's module has it."""
    return path.removeprefix(_WRAPPED).removeprefix(".")


def user_inputs(program: ExportedProgram) -> dict[str, torch.fx.Node]:
    """The placeholders of the arguments of `forward`, by name."""
    kinds = zip(placeholders_of(program), program.graph_signature.input_specs, strict=True)
    nodes = [node for node, spec in kinds if spec.kind == InputKind.USER_INPUT]
    positional, keywords = _unflattened(program.call_spec.in_spec, nodes)
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or [node.name for node in nodes]
    return dict(leaves(dict(zip(names, positional, strict=False)) | keywords))


def stored_tensors(program: ExportedProgram) -> dict[torch.fx.Node, tuple[str, Any]]:
    """The path and the value of each parameter, buffer and constant, by its placeholder."""
    values = {**program.state_dict, **program.constants}
    return {
        node: (own_path(spec.target), values[spec.target])
        for node, spec in zip(
            placeholders_of(program), program.graph_signature.input_specs, strict=True
        )
        if spec.kind != InputKind.USER_INPUT and spec.target is not None
    }


def user_outputs(program: ExportedProgram) -> dict[str, torch.fx.Node]:
    """The nodes whose tensors `forward` returns, by name."""
    (results,) = program.graph.output_node().args
    assert isinstance(results, list | tuple)
    returned = []
    for result, spec in zip(results, program.graph_signature.output_specs, strict=True):
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            raise Error(
                f"it changes its own {own_path(str(spec.target))!r}, and the device keeps no state "
                f"between runs; if it is in training mode, {CALL_EVAL}"
            )
        if spec.kind == OutputKind.USER_OUTPUT:
            returned.append(result)
    outputs = named_outputs(_unflattened(program.call_spec.out_spec, returned))
    return {
        name: node
        for name, node in outputs.items()
        if isinstance(node, torch.fx.Node) and isinstance(node.meta.get("val"), torch.Tensor)
    }


def placeholders_of(program: ExportedProgram) -> list[torch.fx.Node]:
    return [node for node in program.graph.nodes if node.op == "placeholder"]


def _unflattened(spec: Any, nodes: list[Any]) -> Any:
    """The nodes in the containers of `forward`, whose classes may be the user's."""
    with explained("the containers of its inputs or outputs cannot be rebuilt"):
        return spec.unflatten(nodes)


def _bound(module: torch.nn.Module, inputs: Mapping[str, Any]) -> inspect.BoundArguments:
    """Leading arguments go by position, as hooks expect them. A list stands for `*args`."""
    signature = inspect.signature(module.forward)
    named = {
        name: inputs[name]
        for name, parameter in signature.parameters.items()
        if name in inputs and parameter.kind != parameter.VAR_KEYWORD
    }
    own = inspect.BoundArguments(signature, OrderedDict(named))
    others = {name: value for name, value in inputs.items() if name not in named}
    try:
        return signature.bind(*own.args, **own.kwargs, **others)
    except TypeError as error:
        taken = ", ".join(map(repr, signature.parameters)) or "no argument"
        given = ", ".join(map(repr, inputs)) or "none"
        raise Error(f"its forward takes {taken}, and was given {given}: {error}") from error


def _example(name: str, value: Any) -> Any:
    """Arrays become tensors of their own in C order, so that the trace serves any like them."""
    if is_array(value):
        return as_torch(host_array(f"the input {name!r}", value).copy())
    if isinstance(value, Mapping):
        return {key: _example(f"{name}.{key}", item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_example(f"{name}.{place}", item) for place, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    return value
