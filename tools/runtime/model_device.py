"""A device as the commands use it: for models that are imported once, and checked in each run."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import NDArray

from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.diagnosis.diagnosis import Diagnosis
from weftcore.diagnosis.memory_copy import loaded_memory
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.errors import DeviceFault, Malfunction
from weftcore.runtime.comparison import Comparison, joined_comparison
from weftcore.runtime.device import Device
from weftcore.runtime.estimate import EstimatedRun, estimate_run
from weftcore.runtime.executable import Executable
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.run import Run
from weftcore.runtime.split_model import SplitModel
from weftcore.sim.analyser import Launch

if TYPE_CHECKING:
    from weftcore.frontend.decoder import Decoder, Settings
    from weftcore.frontend.host.plan import Plan
    from weftcore.runtime.generation import CompiledDecoder

_Arrays = dict[str, NDArray[Any]]


class ModelDevice(Device):
    """If the RTL faults or hangs in a compiled program, the error has a diagnosis as its note."""

    _first_difference: tuple[Launch, Sequence[CompiledLayer]] | None = None

    @property
    def finished_run(self) -> Run:
        """`last_run`, where a run is known to have succeeded."""
        run = self.last_run
        assert run is not None
        return run

    @overload
    def place(self, imported: "ImportedModel") -> CompiledModel: ...

    @overload
    def place(self, imported: "Plan") -> SplitModel: ...

    def place(self, imported: "ImportedModel | Plan") -> CompiledModel | SplitModel:
        """As `compile`, for a model that has been imported or split."""
        if isinstance(imported, ImportedModel):
            return self._place_model(imported)
        return self._place_plan(imported)

    def place_decoder(
        self, decoder: "Decoder", settings: "Settings", tokens: int, has_steps: bool
    ) -> "CompiledDecoder":
        """For a prompt of so many `tokens`, which may be none."""
        return self._place_decoder(decoder, settings, tokens, has_steps)

    def estimate_at(self, model: CompiledModel, position: int | None) -> EstimatedRun:
        """As `estimate`, also for a decoder's step."""
        count = 0 if position is None else position + 1
        return estimate_run(model.compiled, self.memory, self._ring, self._energy, count)

    def run_checked(
        self, model: CompiledModel | SplitModel, inputs: _Arrays
    ) -> tuple[_Arrays, Comparison]:
        """As `run`, beside the golden model. It does not warn, as a report counts infinities."""
        if isinstance(model, SplitModel):
            return self._run_parts_checked(model, inputs)
        self.synchronize()
        prepared, golden = model._write_inputs(inputs), Future[_Arrays]()

        def evaluate() -> None:
            try:
                golden.set_result(model._evaluate(prepared))
            except Exception as error:
                golden.set_exception(error)

        # The simulator leaves a core free. An executor's thread would delay a Ctrl-C.
        threading.Thread(target=evaluate, daemon=True).start()
        outputs = self._run_written(model, prepared)
        comparison = self._compare(model, golden.result())
        if not comparison.matches and self._last_launch and not self._first_difference:
            launch, layers = self._last_launch
            self._first_difference = launch._replace(contents=loaded_memory(launch)), layers
        return outputs, comparison

    def diagnose(self) -> Diagnosis:
        """Of the first checked run that differed, if one did, and otherwise of the latest."""
        if self._first_difference is None or self.backend == "golden":
            return super().diagnose()
        return self._diagnose(*self._first_difference)

    def _compare(self, model: CompiledModel, golden: _Arrays) -> Comparison:
        return model.compare_with_golden(golden)

    def _run_executable(self, executable: Executable, host_work: Sequence[str]) -> None:
        try:
            super()._run_executable(executable, host_work)
        except (DeviceFault, Malfunction) as error:
            if self.backend != "golden":
                error.add_note(str(super().diagnose()))
            raise

    def _run_parts_checked(self, model: SplitModel, inputs: _Arrays) -> tuple[_Arrays, Comparison]:
        comparisons: list[Comparison] = []

        def run_part(part: CompiledModel, own: _Arrays) -> _Arrays:
            outputs, comparison = self.run_checked(part, own)
            comparisons.append(comparison)
            return outputs

        return self._run_split(model, inputs, run_part), joined_comparison(comparisons)
