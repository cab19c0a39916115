"""What `Device.compile` returns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from rich.table import Table

from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.comparison import Comparison, compare
from weftcore.runtime.display import Displayed, fact_table
from weftcore.runtime.executable import Executable
from weftcore.runtime.memory import Allocation, DeviceMemory
from weftcore.runtime.resident_memory import ResidentMemory
from weftcore.runtime.summary import layer_table

if TYPE_CHECKING:
    from weftcore.frontend.boundary import ImportedModel


class CompiledModel(Displayed):
    """A model for one device and one set of input shapes. Its weights stay in device memory."""

    def __init__(
        self,
        imported: "ImportedModel",
        config: Config,
        memory: DeviceMemory,
        optimisations: frozenset[Optimisation],
        shares_memory: bool = False,
        resident: ResidentMemory | None = None,
    ) -> None:
        self.imported = imported
        self._memory, self._resident = memory, resident
        views = resident.views if resident else {}
        self._blocks: list[Allocation] = []
        self._input_views: dict[str, View] = {}
        for name in (name for name in imported.graph.inputs if name not in views):
            kind = imported.graph.types[name]
            self._blocks.append(memory.block(View.dense(0, kind.shape, kind.dtype).nbytes))
            self._input_views[name] = View.dense(self._blocks[-1].address, kind.shape, kind.dtype)
        views = self._input_views | views
        self._executable = Executable(
            imported.graph, config, memory, views, optimisations, shares_memory, resident
        )
        self.compiled = self._executable.compiled
        self._inputs_of_last_run: dict[str, NDArray[Any]] | None = None

    @property
    def program(self) -> Program:
        """The commands of one run."""
        return self.compiled.program

    @property
    def output_names(self) -> list[str]:
        """The keys of a run's result, in the model's order."""
        return list(self.imported.results)

    @property
    def precision(self) -> str:
        """The format in which floats enter the matrix engine, or several with a "+" between."""
        return self.imported.precision

    def tensors(self) -> dict[str, NDArray[Any]]:
        """Every layer's result that the last run left whole in device memory, in running order."""
        if self._inputs_of_last_run is None:
            raise Error("the model has no results yet: pass it to Device.run first")
        views, graph = self.compiled.views, self.imported.graph
        names = [*(layer.output for layer in graph.layers), *graph.outputs]
        return {name: self._executable.read(name) for name in dict.fromkeys(names) if name in views}

    def golden_tensors(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """What the golden operators make of these inputs. It may run beside the device."""
        return self._evaluate(self.imported.prepare(inputs))

    def compare_with_golden(self, golden: dict[str, NDArray[Any]] | None = None) -> Comparison:
        """Compare all of `tensors` with the `golden_tensors` of the same inputs."""
        return compare(self.tensors(), golden or self._evaluate(self._inputs_of_last_run or {}))

    def __repr__(self) -> str:
        layers = len(self.compiled.layers)
        return f"<CompiledModel of {layers} layers for {self.program.config}>"

    def _tables(self) -> tuple[Table, Table]:
        types = self.imported.graph.types
        facts = [
            ("Compiled", f"{len(self.program):,} commands for {self.program.config}"),
            *(("Input", f"{name}: {types[name].shape}") for name in self._input_views),
            *(("Output", name) for name in self.output_names),
        ]
        return uncounted_layer_table(self.compiled.layers), fact_table(facts)

    def _evaluate(self, prepared: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return evaluate(self.imported.graph, prepared, self.program.config.gpu)

    def _write_inputs(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Gives a copy of the graph's inputs, as the run changes a cache in place."""
        prepared = self.imported.prepare(inputs)
        self._inputs_of_last_run = None
        for name, view in self._input_views.items():
            self._memory.write(view, prepared[name])
        return {name: array.copy() for name, array in prepared.items()}

    def _read_outputs(self, inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        self._inputs_of_last_run = inputs
        kept = {name: self._executable.read(name) for name in self.imported.graph.kept}
        return self.imported.finish(inputs | kept)


def uncounted_layer_table(layers: Sequence[CompiledLayer]) -> Table:
    """For layers that have not run, and so have no cycles."""
    rows = [vars(layer) | {"cycles": None} for layer in layers]
    return layer_table({"layers": rows, "macs": sum(x.macs for x in layers), "cycles": None})
