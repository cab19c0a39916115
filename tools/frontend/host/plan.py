"""A model as steps on the device and on the host, in running order."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from onnx_ir.passes.common import ShapeInferencePass

from weftcore.compiler.ir import Array, Graph, TensorType
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.errors import naming
from weftcore.frontend.boundary import Expected, ImportedModel, Refusal, checked_inputs
from weftcore.frontend.host.host_nodes import HostNode
from weftcore.frontend.host.splitter import Splitter
from weftcore.frontend.host.steps import DevicePart, Folding, HostStep, PlanStep
from weftcore.frontend.onnx.importer import expected_inputs
from weftcore.frontend.onnx.model_file import Source, opened
from weftcore.frontend.onnx.subgraphs import Values, name_nodes
from weftcore.frontend.onnx.weight_sizes import check_weights_fit
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error

# From a part and its inputs to its outputs.
RunPart = Callable[[ImportedModel, Values], Mapping[str, Array]]


class Plan:
    """For inputs of one shape. The `steps` are those of the latest run.

    The shape of a host node's result may depend on the data, so steps are chosen during a run, and
    chosen again from the first one whose operands have changed their shapes. The first run is a
    dry one, in which the golden operators stand in for the device. Its results are not kept.
    """

    def __init__(
        self,
        source: Source,
        inputs: Mapping[str, Array],
        precision: str | None,
        config: Config | None,
        memory_bytes: int,
        quantizer: WeightQuantizer | None = None,
    ) -> None:
        with opened(source) as (self._model, self.path):
            arrays = checked_inputs(expected_inputs(self._model), inputs)
            check_weights_fit(self._model, precision, config, memory_bytes, quantizer)
        name_nodes(self._model.graph)
        ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(self._model)
        self._precision, self._config, self._quantizer = precision, config, quantizer
        self._expected = {name: Expected(x.dtype, x.shape) for name, x in arrays.items()}
        self.steps: list[PlanStep] = []
        outputs = self.run(arrays, self._dry_run)
        self.output_types = {name: TensorType(x.shape, x.dtype) for name, x in outputs.items()}

    @property
    def parts(self) -> list[ImportedModel]:
        return [step.imported for step in self.steps if isinstance(step, DevicePart)]

    @property
    def host_nodes(self) -> list[HostNode]:
        return [step.node for step in self.steps if isinstance(step, HostStep) and step.node]

    @property
    def precision(self) -> str:
        formats = dict.fromkeys(part.precision for part in self.parts)
        return " and ".join(formats) or str(self._precision).lower()

    @property
    def graph(self) -> Graph:
        """The layers of all parts, which say what hardware the model needs."""
        whole = Graph()
        for number, graph in enumerate(part.graph for part in self.parts):
            own = {name: f"{number}:{name}" for name in graph.types}
            whole.types |= {own[name]: kind for name, kind in graph.types.items()}
            whole.quantized.update(graph.quantized)
            whole.layers += [
                replace(x, inputs=tuple(map(own.__getitem__, x.inputs)), output=own[x.output])
                for x in graph.layers
            ]
        return whole

    def on(self, config: Config) -> Self:
        """A copy, whose further steps are chosen for this configuration."""
        plan = copy.copy(self)
        plan.steps, plan._config = list(self.steps), config
        return plan

    def host_work(self, of_parts: Sequence[list[str]]) -> list[str]:
        """The lines of the report, given those of each part's run."""
        work, parts = [], iter(of_parts)
        for step in self.steps:
            if not isinstance(step, Folding):
                work += step.host_work if isinstance(step, HostStep) else next(parts)
        return work

    def part_inputs(self, inputs: Mapping[str, Array]) -> list[Values]:
        """By a dry run."""
        given: list[Values] = []

        def run_part(part: ImportedModel, own: Values) -> dict[str, Array]:
            outputs = self._dry_run(part, own)
            given.append(own)
            return outputs

        self.run(inputs, run_part)
        return given

    def run(self, inputs: Mapping[str, Array], run_part: RunPart) -> dict[str, Array]:
        """If `run_part` raises a `Refusal`, those nodes go to the host as well."""
        with naming(f"{self.path}, as compiled"):
            values: Values = checked_inputs(self._expected, inputs)
        outputs = [str(value.name) for value in self._model.graph.outputs]
        constants, position = set[str](), 0
        splitter = Splitter(
            self._model,
            self.path,
            self._precision,
            self._config,
            values,
            constants,
            self._quantizer,
        )
        while not values.keys() >= set(outputs):
            if position == len(self.steps) or not self.steps[position].serves(values):
                del self.steps[position:]
                with naming(self.path):
                    self.steps.append(splitter.next_step())
            match step := self.steps[position]:
                case Folding():
                    values |= step.constants
                    constants |= step.constants.keys()
                case HostStep():
                    with naming(self.path):
                        values |= step.session.run(values)
                case DevicePart():
                    try:
                        values |= run_part(step.imported, {x: values[x] for x in step.reads})
                    except Refusal as refusal:
                        if not splitter.refuse(refusal):
                            raise
                        del self.steps[position:]
                        continue
            position += 1
        return {name: self._output(name, values[name]) for name in outputs}

    def _dry_run(self, part: ImportedModel, inputs: Values) -> dict[str, Array]:
        gpu = self._config and self._config.gpu
        return part.finish(evaluate(part.graph, part.prepare(inputs), gpu))

    def _output(self, name: str, value: Any) -> Array:
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
            raise Error(f"{self.path}: the output {name!r} is no tensor of numbers")
        return value.copy()
