"""What `Device.compile` returns with `on_host`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from rich.table import Table

from weftcore.compiler.backend.program import Program
from weftcore.compiler.optimisations import Optimisation
from weftcore.frontend.boundary import host_inputs
from weftcore.frontend.host.host_nodes import HostNode, host_node_facts
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.comparison import Comparison, joined_comparison
from weftcore.runtime.display import Displayed, fact_table
from weftcore.runtime.joined_runs import joined_program, joined_run
from weftcore.runtime.memory import DeviceMemory
from weftcore.runtime.model import CompiledModel, uncounted_layer_table
from weftcore.runtime.run import Run

if TYPE_CHECKING:
    from weftcore.frontend.boundary import ImportedModel
    from weftcore.frontend.host.plan import Plan

_Arrays = dict[str, NDArray[Any]]
RunPart = Callable[[CompiledModel, _Arrays], _Arrays]


class SplitModel(Displayed):
    """A model whose unsupported nodes run in ONNX Runtime, between its parts on the device.

    A part is compiled again when a node of the host gives it a tensor of another shape.
    """

    def __init__(
        self,
        plan: "Plan",
        config: Config,
        memory: DeviceMemory,
        optimisations: frozenset[Optimisation],
    ) -> None:
        self.path = plan.path
        self._plan, self._config = plan.on(config), config
        self._memory, self._optimisations = memory, optimisations
        self._placed: list[CompiledModel] = []
        self._shares_memory = False
        try:
            for part in plan.parts:
                self._place(part)
        except Error:
            if not self._placed:
                raise
            # The results of the first parts may have left no room for the next.
            self._shares_memory = True
        if self._shares_memory:
            self._placed = []
            for part in plan.parts:
                self._place(part)

    @property
    def parts(self) -> list[CompiledModel]:
        """One compiled model for each run of the device, in order."""
        return [self._place(part) for part in self._plan.parts]

    @property
    def host_nodes(self) -> list[HostNode]:
        """The `name`, `operator` and `reason` of each node that ONNX Runtime runs, in order."""
        return self._plan.host_nodes

    @property
    def program(self) -> Program:
        """The commands of all parts, one after the other."""
        return joined_program(self._config, [part.program for part in self.parts])

    @property
    def output_names(self) -> list[str]:
        """The keys of a run's result, in the model's order."""
        return list(self._plan.output_types)

    @property
    def precision(self) -> str:
        """The format in which floats enter the matrix engine."""
        return self._plan.precision

    def tensors(self) -> _Arrays:
        """Every layer's result that the last run left whole in device memory, in running order."""
        return {name: x for part in self.parts for name, x in part.tensors().items()}

    def compare_with_golden(self) -> Comparison:
        """Compare each part's `tensors` with what the golden operators make of its inputs."""
        return joined_comparison([part.compare_with_golden() for part in self.parts])

    def part_inputs(self, inputs: Mapping[str, Any]) -> list[_Arrays]:
        """What each of the `parts` would be given, by the golden operators and ONNX Runtime."""
        return self._plan.part_inputs(host_inputs(inputs))

    def __repr__(self) -> str:
        sizes = f"{len(self.parts)} parts and {len(self.host_nodes)} host nodes"
        return f"<SplitModel of {sizes} for {self._config}>"

    def _tables(self) -> tuple[Table, Table]:
        facts = [
            ("Compiled", f"{len(self.program):,} commands for {self._config}"),
            *host_node_facts(map(vars, self.host_nodes)),
            *(("Output", name) for name in self.output_names),
        ]
        layers = [layer for part in self.parts for layer in part.compiled.layers]
        return uncounted_layer_table(layers), fact_table(facts)

    def _place(self, imported: "ImportedModel") -> CompiledModel:
        for part in self._placed:
            if part.imported is imported:
                return part
        # Parts for other shapes give their memory back first.
        planned = set(map(id, self._plan.parts))
        self._placed = [part for part in self._placed if id(part.imported) in planned]
        part = CompiledModel(
            imported, self._config, self._memory, self._optimisations, self._shares_memory
        )
        self._placed.append(part)
        return part

    def _run(self, inputs: Mapping[str, Any], run_part: RunPart) -> _Arrays:
        return self._plan.run(host_inputs(inputs), lambda part, x: run_part(self._place(part), x))

    def _record(self, runs: Sequence[Run]) -> Run:
        host_work = self._plan.host_work([run.host_work for run in runs])
        return replace(joined_run(runs), host_work=host_work, host_nodes=self.host_nodes)
