"""Chooses the next step of a model that is split between the device and the host.

The importer alone says what the device can run: the splitter offers it nodes, and leaves those
that it refuses to the host. The host runs all that it can before the device runs all that it can,
which takes the fewest runs of the device.
"""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np
import onnx_ir as ir

from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.frontend.boundary import Refusal
from weftcore.frontend.host.host_nodes import HostNode
from weftcore.frontend.host.pending import Pending
from weftcore.frontend.host.sessions import HostSession
from weftcore.frontend.host.steps import DevicePart, Folding, HostStep, PlanStep, signatures
from weftcore.frontend.onnx.importer import import_loaded
from weftcore.frontend.onnx.model_file import read_tensor
from weftcore.frontend.onnx.subgraphs import (
    Values,
    bodies,
    extract,
    inline_branch,
    needed,
    operands,
)
from weftcore.frontend.onnx.walk import operator_name
from weftcore.frontend.values import as_constant
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error

# Whether a node can run may depend on the nodes after it, as far as the next QuantizeLinear.
_LOOKAHEAD = 8


class Splitter:
    """For one set of shapes. `values` are the tensors so far, and grow with each step that is run.

    `constants` names those of them that no input's value has a part in.
    """

    def __init__(
        self,
        model: ir.Model,
        path: str,
        precision: str | None,
        config: Config | None,
        values: Values,
        constants: set[str],
        quantizer: WeightQuantizer | None = None,
    ) -> None:
        self._original, self._path, self._precision, self._config = model, path, precision, config
        self._values, self._constants, self._quantizer = values, constants, quantizer
        self._refused: dict[ir.Node, str] = {}

    @cached_property
    def _model(self) -> ir.Model:
        """A copy, as the branch that replaces an `If` may be taken for these shapes only."""
        return ir.Model(self._original.graph.clone(), ir_version=self._original.ir_version)

    def next_step(self) -> PlanStep:
        # Offering only the nodes near the start keeps a model of many parts quick to split.
        reach = 2 * _LOOKAHEAD if self._refused else math.inf
        while True:
            pending = Pending(self._model.graph, self._values, self._constants, self._refused)
            if step := self._folding(pending) or self._host_step(pending):
                return step
            offered = {node for node, depth in pending.depths.items() if depth <= reach}
            is_whole = len(offered) == len(pending.depths)
            try:
                step = self._device_step(pending, offered)
            except Refusal as refusal:
                trusted = math.inf if is_whole else reach - _LOOKAHEAD
                if self._leave_to_host(pending, refusal, trusted):
                    reach = 2 * _LOOKAHEAD
                    continue
                if is_whole:
                    raise
            else:
                if is_whole or isinstance(step, Folding):
                    return step
            reach *= 2

    def refuse(self, refusal: Refusal) -> bool:
        """For a part that was refused after its import. False if no node of it is at fault."""
        pending = Pending(self._model.graph, self._values, self._constants, self._refused)
        return self._leave_to_host(pending, refusal, math.inf)

    def _folding(self, pending: Pending) -> Folding | None:
        folded, read = {}, []
        for value in self._model.graph.outputs:
            if value.name not in self._values and value.producer() is None:
                if value.const_value is None:
                    raise Error(f"output {value.name!r}: nothing in the model makes it")
                folded[str(value.name)] = read_tensor(value.const_value)
        for node in pending.nodes:
            if operator_name(node) in ("Shape", "Size"):
                name = next((str(value.name) for value in operands(node)), "")
                if isinstance(array := self._values.get(name), np.ndarray):
                    axes = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
                    sizes = array.shape[axes] if node.op_type == "Shape" else array.size
                    folded[str(node.outputs[0].name)] = np.array(sizes, np.int64)
                    read.append(name)
        return Folding(signatures(read, self._values), folded) if folded else None

    def _host_step(self, pending: Pending) -> HostStep | None:
        if (node := next(iter(pending.on_host), None)) is not None:
            wanted = [value for value in node.outputs if value.uses() or value.is_graph_output()]
            listed = HostNode(str(node.name), operator_name(node), pending.on_host[node])
            subject = f"node {listed.name!r} ({listed.operator})"
        elif pending.only_dequantizes:
            wanted, listed, subject = pending.outputs, None, "the DequantizeLinear of an output"
        else:
            return None
        nodes = needed(pending.nodes, wanted, self._values)
        host_work = [
            f"dequantized the tensor {node.outputs[0].name!r}"
            for node in nodes
            if node in pending.dequantizers
        ]
        host_work += [f"ran {subject} in ONNX Runtime: {listed.reason}"] if listed else []
        part = extract(self._model, nodes, wanted, self._values, self._constants)
        reads = signatures((str(value.name) for value in part.graph.inputs), self._values)
        return HostStep(reads, listed, HostSession(part, subject), host_work)

    def _device_step(self, pending: Pending, offered: Collection[ir.Node]) -> DevicePart | Folding:
        wanted = pending.results_of(offered)
        nodes = needed(pending.nodes, wanted, self._values)
        part = extract(self._model, nodes, wanted, self._values, self._constants)
        arrays = {str(value.name): self._values[str(value.name)] for value in part.graph.inputs}
        # Later steps may compare or cut what they read.
        read_later = [str(value.name) for value in wanted if value.uses()]
        imported = import_loaded(
            part,
            self._path,
            arrays,
            self._precision,
            self._config,
            decisive=read_later,
            quantizer=self._quantizer,
        )
        reads = signatures(arrays, self._values)
        # The host may need nothing else to go on, which would save a run of the device.
        folded = {
            name: result.read({})
            for name, result in imported.results.items()
            if as_constant(result.value) is not None
        }
        return Folding(reads, folded) if folded else DevicePart(reads, imported)

    def _leave_to_host(self, pending: Pending, refusal: Refusal, reach: float) -> bool:
        """Only the first refusals on each path count: later nodes were judged on stand-ins."""
        found, behind = False, set[ir.Value]()
        for node in pending.nodes:
            if not behind.isdisjoint(operands(node)):
                behind.update(node.outputs)
            elif reason := _reason(node, refusal):
                behind.update(node.outputs)
                if pending.depths.get(node, 0) <= reach and node not in self._refused:
                    found = True
                    if (branch := _refused_branch(node, refusal)) is not None:
                        inline_branch(node, branch)
                    else:
                        self._refused[node] = reason
        return found


def _reason(node: ir.Node, refusal: Refusal) -> str | None:
    inner = (x for body in bodies(node) for x in body.all_nodes())
    reasons = [refusal.nodes.get(str(x.name)) for x in (node, *inner)]
    reasons += [refusal.tensors.get(str(value.name)) for value in node.outputs]
    return next(filter(None, reasons), None)


def _refused_branch(node: ir.Node, refusal: Refusal) -> ir.Graph | None:
    """The importer enters only the branch that a constant condition takes."""
    refused = (x for x in bodies(node) if any(n.name in refusal.nodes for n in x.all_nodes()))
    return next(refused, None)
