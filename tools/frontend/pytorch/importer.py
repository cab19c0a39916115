"""Import of a PyTorch module or an exported program, for inputs of given shapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch
from torch.export import ExportedProgram

from weftcore.compiler.collector import collector_paused
from weftcore.compiler.ir import Array, Graph, GraphTensor, TensorType
from weftcore.compiler.ir.needs import Precision
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.passes import casts, prepare_model, rotary
from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.errors import naming
from weftcore.frontend.boundary import (
    Expected,
    Feed,
    Result,
    checked_inputs,
    host_inputs,
    without_way_out,
)
from weftcore.frontend.pytorch import exporting
from weftcore.frontend.pytorch.arguments import leaves, tensor_inputs
from weftcore.frontend.pytorch.conditions import check_conditions
from weftcore.frontend.pytorch.eager import folding, options
from weftcore.frontend.pytorch.eager import table as eager
from weftcore.frontend.pytorch.imported import ImportedModule
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators.table import HANDLERS
from weftcore.frontend.pytorch.program_file import load_program
from weftcore.frontend.pytorch.sizes import Sizes, expected_of
from weftcore.frontend.pytorch.tensors import as_torch
from weftcore.frontend.pytorch.walk import (
    UNKNOWN,
    UNSUPPORTED,
    Handlers,
    Walk,
    calls,
    evaluated,
    handler_of,
    works_in_place,
)
from weftcore.frontend.refusals import refuse
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.eager.rules import no_rule
from weftcore.golden.spec.errors import Error

Source = torch.nn.Module | ExportedProgram | str | PathLike[str]
# By the name of an input, a buffer or a parameter, what makes the value that stands for it.
Placeholders = Mapping[str, Callable[[AtenNode], Any]]


def expected_inputs(program: ExportedProgram) -> dict[str, Expected]:
    declared = {name: x.meta.get("val") for name, x in exporting.user_inputs(program).items()}
    return {name: expected_of(x) for name, x in declared.items() if isinstance(x, torch.Tensor)}


def declared_inputs(path: str | PathLike[str]) -> dict[str, Expected]:
    program = load_program(path)
    with naming(path):
        return expected_inputs(program)


def import_module(
    source: Source,
    inputs: Mapping[str, Any],
    precision: str | None = None,
    config: Config | None = None,
    *,
    passes: Sequence[Callable[[Graph], None]] = (),
    quantizer: WeightQuantizer | None = None,
    match_gpu: bool = False,
    handlers: Handlers | None = None,
    placeholders: Placeholders | None = None,
) -> ImportedModule:
    """The result serves any inputs of the same shapes. `trace` describes the last keywords.

    `passes` get the graph as the handlers built it. The error lists every operator that cannot
    run, on `config` if one is given.
    """
    Precision.of(precision, config)
    if match_gpu:
        options.check(config, quantizer)
    title = str(source) if isinstance(source, str | PathLike) else type(source).__name__
    program = load_program(source) if isinstance(source, str | PathLike) else source
    with naming(title):
        if isinstance(program, torch.nn.Module):
            program = exporting.export_module(program, inputs)
        traced = trace(
            program, inputs, match_gpu=match_gpu, handlers=handlers, placeholders=placeholders
        )
        for change in passes:
            change(traced.graph)
        return traced.prepared(title, precision, config, quantizer)


@dataclass(frozen=True)
class Traced:
    """A program's graph before `prepare_model`. `fixed` has the arguments that are no tensors."""

    graph: Graph
    arrays: dict[str, Array]
    fixed: dict[str, Any]
    feeds: dict[str, Feed]
    results: dict[str, Result]
    walk: Walk
    match_gpu: bool

    @collector_paused()
    def prepared(
        self,
        title: str,
        precision: str | None,
        config: Config | None,
        quantizer: WeightQuantizer | None = None,
    ) -> ImportedModule:
        graph, walk, is_exact = self.graph, self.walk, self.match_gpu
        # A GPU multiplies in the model's own types, whichever the configuration has.
        formats = Precision.of(None, None) if is_exact else Precision.of(precision, config)
        guards, wrong = prepare_model(graph, formats, quantizer=quantizer, is_exact=is_exact)
        with without_way_out():
            refuse(graph, config, walk.operators, walk.problems, wrong, {})
        if is_exact:
            options.check_precision(precision, formats.name_in(graph))
        if not any(math.prod(result.value.shape) for result in self.results.values()):
            raise Error("it returns no tensor with elements, so there is nothing to run")
        imported = ImportedModule(
            path=title,
            precision=formats.name_in(graph),
            graph=graph,
            input_types={name: TensorType(x.shape, x.dtype) for name, x in self.arrays.items()},
            feeds={name: self.feeds[name] for name in graph.inputs},
            results=self.results,
            tensors={},
            folded=walk.folded,
            floats={name: x for name, x in walk.tensors.items() if x.name in graph.types},
            guards=guards,
            operators=walk.operators,
            fixed=self.fixed,
            match_gpu=is_exact,
        )
        imported.converted(self.arrays)
        return imported


@collector_paused()
def trace(
    program: ExportedProgram,
    inputs: Mapping[str, Any],
    *,
    match_gpu: bool = False,
    handlers: Handlers | None = None,
    placeholders: Placeholders | None = None,
) -> Traced:
    """`handlers` are for operators that are not ATen's.

    Operators that have no handler are replaced by PyTorch's simpler ones, except with `match_gpu`,
    as those round otherwise. That traces the program again, and so does removing operators that
    work in place.
    """
    known = {**(eager.HANDLERS if match_gpu else HANDLERS), **(handlers or {})}

    def walked(form: ExportedProgram) -> Traced:
        traced = _walked(form, inputs, known, placeholders or {}, match_gpu)
        given = traced.arrays | traced.fixed
        check_conditions(program, {name: given[name] for name in exporting.user_inputs(program)})
        return traced

    def keeps(operator: Any) -> bool:
        return match_gpu or handler_of(operator, known) is not None

    in_place = filter(works_in_place, calls(program.graph_module))
    if all(handler_of(node.target, known) for node in in_place):
        traced = walked(program)
        if match_gpu or not traced.walk.lacks_handlers:
            return traced
    return walked(exporting.decomposed(program, keeps))


def _walked(
    program: ExportedProgram,
    inputs: Mapping[str, Any],
    handlers: Handlers,
    placeholders: Placeholders,
    match_gpu: bool,
) -> Traced:
    sizes = Sizes(program.range_constraints)
    root = AtenNode(sizes=sizes)
    fold, unsupported = (
        (folding.folded, str(no_rule("it"))) if match_gpu else (evaluated, UNSUPPORTED)
    )
    walk = Walk(root, program.graph_module, sizes, handlers, fold, unsupported)
    for node, (path, value) in exporting.stored_tensors(program).items():
        if isinstance(value, torch.Tensor) and path not in placeholders:
            exporting.check_on_host(path, value)
            value = value.detach()
            root.paths.setdefault(value.data_ptr(), path)
        walk.values[node] = placeholders[path](root.named(path)) if path in placeholders else value

    arguments, expected = exporting.user_inputs(program), expected_inputs(program)
    fixed = _fixed({name: x for name, x in arguments.items() if name not in expected}, inputs)
    arrays = checked_inputs(expected, host_inputs(tensor_inputs(inputs, fixed)))
    for name, node in arguments.items():
        with naming(f"the input {name!r}"):
            sizes.note(node.meta.get("val"), (arrays | fixed)[name])
            if name in placeholders:
                walk.values[node] = placeholders[name](root.named(name))
            else:
                walk.values[node] = (
                    fixed[name] if name in fixed else _input(root, name, arrays[name])
                )

    outputs = exporting.user_outputs(program)
    walk.run(program.graph_module, list(outputs.values()))
    values = {name: walk.values[node] for name, node in outputs.items()}
    results = {name: _result(root, name, x) for name, x in values.items() if x is not UNKNOWN}
    if walk.problems:
        # Every layer so far is checked, though some lead to no output.
        root.graph.outputs = [layer.output for layer in root.graph.layers]
    rewrite(root.graph, casts.read_narrow, rotary.in_one_pass)
    return Traced(root.graph, arrays, fixed, root.feeds, results, walk, match_gpu)


def _fixed(arguments: Mapping[str, torch.fx.Node], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A number that the program leaves open is fixed at the one that is given."""
    given, fixed = dict(leaves(inputs)), {}
    for name, node in arguments.items():
        fixed[name] = node.meta.get("val")
        if isinstance(fixed[name], torch.SymInt):
            if not isinstance(given.get(name), int):
                raise Error(f"the argument {name!r} must be given, as an int")
            fixed[name] = given[name]
    return fixed


def _input(root: AtenNode, name: str, array: Array) -> GraphTensor | torch.Tensor:
    return root.input(name, array.shape, array.dtype, Feed(name)) if array.size else as_torch(array)


def _result(root: AtenNode, name: str, value: GraphTensor | torch.Tensor) -> Result:
    if isinstance(value, GraphTensor):
        return Result(root.as_output(name, value), value.dtype)
    array = as_numpy(f"the output {name!r}", value)
    return Result(array, array.dtype)
