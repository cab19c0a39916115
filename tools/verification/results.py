"""Compiled graphs and operators against the golden operators."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore import golden
from weftcore.compiler.backend.memory_planning import ALIGNMENT
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.network import compile_graph
from weftcore.compiler.optimisations import enabled
from weftcore.golden.mma import Sparse24
from weftcore.golden.spec.formats import is_packed
from weftcore.runtime.operators import Operators
from weftcore.testbench import assert_equal
from weftcore.verification.execution import FIRST_ADDRESS, Target, check_program

Arrays = Mapping[str, NDArray[Any]]

_GUARD_BYTES = 64


@dataclass(frozen=True)
class Call:
    """The host packs the operands that `constants` names. The device reads the others in place."""

    operator: str
    arguments: dict[str, Any]
    constants: frozenset[str] = frozenset()


def check_call(target: Target, call: Call) -> None:
    """The operator must give what the golden operator gives, and pass `check_graph`."""
    found = getattr(_CheckedOperators(target, call.constants), call.operator)(**call.arguments)
    reference = getattr(golden, call.operator)
    gpu = {"gpu": target.config.gpu} if "gpu" in inspect.signature(reference).parameters else {}
    assert_equal(found, reference(**call.arguments, **gpu), call.operator)


def check_graph(
    target: Target,
    graph: Graph,
    inputs: Arrays,
    without: Iterable[str] = (),
    *,
    shares_memory: bool = False,
) -> Arrays:
    """Run a graph in a memory of random bytes, with its inputs unaligned and their strides kept.

    Every tensor that reaches memory must be the golden one. No byte may change outside what the
    compiler allocated for results: not in the inputs, the constants or the guards between them.
    """
    layout = _Layout(seed=sum(array.size for array in inputs.values()))
    views = {name: layout.place(array) for name, array in inputs.items()}
    compiled = compile_graph(
        graph, target.config, views, layout.allocate, enabled(without), shares_memory=shares_memory
    )
    given = [(views[name], array) for name, array in inputs.items()]
    given += [(View.dense(at, array.shape, array.dtype), array) for at, array in compiled.constants]

    before, is_kept = layout.random_bytes(), layout.outside_allocations()
    for view, array in given:
        _window(before, view)[...] = array
        is_kept[slice(*view.bounds)] = True
    program = compiled.program_for(inputs.__getitem__)
    arguments = compiled.arguments_for(inputs.__getitem__)
    after = check_program(replace(target, layers=compiled.layers), program, before, arguments)

    expected = evaluate(graph, inputs, target.config.gpu)
    found = {name: _window(after, view) for name, view in compiled.views.items()}
    for name in (layer.output for layer in graph.layers if layer.output in found):
        assert_equal(found[name], expected[name], name)
    assert_equal(np.where(is_kept, after, before), before, "memory outside the results")
    return {name: found[name] for name in graph.outputs}


class _CheckedOperators(Operators):
    def __init__(self, target: Target, constants: frozenset[str]) -> None:
        self.config, self._target, self._constants = target.config, target, constants

    def _execute(self, graph: Graph, operands: dict[str, Any]) -> NDArray[Any]:
        arrays = graph.constants | {name: operands[name] for name in graph.inputs}
        packed = self._constants | {name for name, x in arrays.items() if _needs_packing(x)}
        inputs = {name: array for name, array in arrays.items() if name not in packed}
        constants = {name: array for name, array in arrays.items() if name not in inputs}
        graph = replace(graph, inputs=list(inputs), constants=constants)
        return check_graph(self._target, graph, inputs)[graph.outputs[0]]


def _needs_packing(operand: Any) -> bool:
    return isinstance(operand, Sparse24) or is_packed(operand.dtype)


class _Layout:
    """Hands out memory with guard bytes on both sides."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._end = FIRST_ADDRESS + _GUARD_BYTES + int(self._random.integers(4096))
        self._allocations: list[slice] = []

    def place(self, array: NDArray[Any]) -> View:
        view = View(0, array.shape, array.strides, array.dtype)
        low, high = view.bounds
        start = self._end + int(self._random.integers(_GUARD_BYTES))
        self._end = start + high - low + _GUARD_BYTES
        return replace(view, address=start - low)

    def allocate(self, nbytes: int) -> int:
        start = self._end + -self._end % ALIGNMENT
        self._allocations.append(slice(start, start + nbytes))
        self._end = start + nbytes + _GUARD_BYTES
        return start

    def random_bytes(self) -> NDArray[np.uint8]:
        return self._random.integers(0, 256, self._end, np.uint8)

    def outside_allocations(self) -> NDArray[np.bool_]:
        is_outside = np.ones(self._end, bool)
        for allocation in self._allocations:
            is_outside[allocation] = False
        return is_outside


def _window(memory: NDArray[np.uint8], view: View) -> NDArray[Any]:
    return np.ndarray(view.shape, view.dtype, memory, view.address, view.strides)
