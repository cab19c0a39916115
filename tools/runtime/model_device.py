"""A device as the commands use it: for models that are imported once, and checked in each run."""

import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from weftcore.runtime.comparison import Comparison
from weftcore.runtime.device import Device
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.run import Run

if TYPE_CHECKING:
    from weftcore.onnx_import.importer import ImportedModel

_Arrays = dict[str, NDArray[Any]]


class ModelDevice(Device):
    @property
    def finished_run(self) -> Run:
        """`last_run`, where a run is known to have succeeded."""
        run = self.last_run
        assert run is not None
        return run

    def place(self, imported: "ImportedModel") -> CompiledModel:
        """As `compile`, for a model that has been imported."""
        return self._place_model(imported)

    def run_checked(self, model: CompiledModel, inputs: _Arrays) -> tuple[_Arrays, Comparison]:
        """As `run`, beside the golden model. It does not warn, as a report counts infinities."""
        golden: Future[_Arrays] = Future()

        def evaluate() -> None:
            try:
                golden.set_result(model.golden_tensors(inputs))
            except Exception as error:
                golden.set_exception(error)

        # The simulator leaves a core free. An executor's thread would delay a Ctrl-C.
        threading.Thread(target=evaluate, daemon=True).start()
        outputs = self._run_model(model, inputs)
        return outputs, model.compare_with_golden(golden.result())
