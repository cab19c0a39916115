"""A device that simulates each program in slices."""

import contextlib
import os
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

from numpy.typing import NDArray

from weftcore.compiler.backend.program import Program
from weftcore.golden.machine import Machine
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits
from weftcore.runtime.comparison import Comparison
from weftcore.runtime.device import Device
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.model_device import ModelDevice
from weftcore.sim.driver import Measurement
from weftcore.sim.energy_table import EnergyTable
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.toolchain import usable_cores
from weftcore.studies.cluster.workers import open_workers, workers_backend
from weftcore.studies.slices.sliced_run import run_in_slices
from weftcore.studies.slices.task import Platform, build_simulator, simulate

_MOST = 1 << 16


class SlicedDevice(Device):
    """A `Device` that cuts each program into `slices`, and simulates those at the same time.

    Each starts from the machine model's state, and an end state that differs from the model's is
    an `Error`. A run's cycles are the sum of its slices'. They run on the Dask cluster at the
    address `scheduler`, or else in `jobs` local processes: by default one for each core.
    """

    def __init__(
        self,
        config: Config | str | os.PathLike[str] = "int8",
        backend: str | None = None,
        memory: MemoryModel = MemoryModel(),  # noqa: B008 (it is frozen)
        *,
        slices: int,
        scheduler: str | None = None,
        jobs: int | None = None,
        ring_slots: int | None = None,
        host_pace: int = 0,
        limits: Limits = Limits(),
        without: Iterable[str] = (),
        energy: EnergyTable | str | os.PathLike[str] | None = None,
    ) -> None:
        self.slices = whole_number("slices", slices, 1, _MOST)
        if scheduler is not None and (jobs is not None or not isinstance(scheduler, str)):
            raise Error("scheduler takes an address such as tcp://host:8786, and then no jobs")
        jobs = usable_cores() if jobs is None else whole_number("jobs", jobs, 1, _MOST)
        options = {"ring_slots": ring_slots, "host_pace": host_pace, "without": without}
        super().__init__(config, "golden", memory, limits=limits, energy=energy, **options)
        # Amaranth's simulator is used only if it is named.
        self.backend = workers_backend("compiled" if backend is None else backend, scheduler)
        if self.backend == "golden":
            raise Error("slices are simulated on the RTL, and the golden backend simulates nothing")
        self._platform = Platform(self.config, self.backend, memory, self._ring, limits)
        self._machine = Machine(self.config, self._memory.contents, limits)
        self._is_built = False
        resources = contextlib.ExitStack()
        resources.callback(self._shut_down)
        self._workers = resources.enter_context(open_workers(scheduler, min(jobs, self.slices)))
        self._workers.warm_up(simulate)
        self._shut_down = weakref.finalize(self, resources.close)

    def inject_errors(self, *_: object, **__: object) -> NoReturn:
        """Refused, as each slice starts from a state without them."""
        raise Error("errors cannot be injected into slices: use a Device")

    def __repr__(self) -> str:
        return f"SlicedDevice({str(self.config)!r}, backend={self.backend!r}, slices={self.slices})"

    def _prepare(self, program: Program) -> None:
        super()._prepare(program)
        if not self._is_built:
            self._workers.require(build_simulator, self._platform)
            self._is_built = True

    def _simulate(self, program: Program, arguments: LaunchArguments) -> Measurement:
        machine, checkpoint = self._machine, self._stream.checkpoint
        machine.reset()
        machine.arguments = arguments
        measurement, difference = run_in_slices(
            self._workers, self._platform, machine, program, self.slices, checkpoint
        )
        if difference is not None:
            self._on_difference(difference)
        return measurement

    def _on_difference(self, difference: str) -> None:
        raise Error(f"the RTL differs from the machine model: {difference}")


class SlicedModelDevice(SlicedDevice, ModelDevice):
    """For the commands, which report a slice's difference as they do a layer's."""

    _difference: str | None = None

    def _compare(self, model: CompiledModel, golden: dict[str, NDArray[Any]]) -> Comparison:
        """A slice's difference leads, as later slices may have put its tensors right again."""
        comparison = super()._compare(model, golden)
        difference, self._difference = self._difference or comparison.difference, None
        return replace(comparison, difference=difference)

    def _on_difference(self, difference: str) -> None:
        self._difference = difference
