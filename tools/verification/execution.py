"""One program on the machine model and on the RTL, from the same memory."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.axi.behaviour import FLAGS, OPTIONS
from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.compiler.backend.memory_planning import ALIGNMENT
from weftcore.compiler.backend.program import Program
from weftcore.diagnosis.diagnosis import Diagnosis
from weftcore.diagnosis.replay import diagnose
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import COMMAND_BYTES
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.runtime.backends import RtlBackend
from weftcore.runtime.device import Device
from weftcore.runtime.run import Run
from weftcore.sim.analyser import Analyser
from weftcore.sim.memory_model import PAGE_BYTES, MemoryModel
from weftcore.testbench import assert_equal
from weftcore.testbench.strategies import seeds, stalls
from weftcore.verification.counters import check_counters, expected_counters
from weftcore.verification.coverage_plan import CoveragePlan

# A device gives no buffer an address below this.
FIRST_ADDRESS = ALIGNMENT
# Enough for a core to send all the writes that it may have open.
_LONG_HOLD = 150


@dataclass(frozen=True)
class Trial:
    """The part of a case that runs the RTL, with what it must give. It can be repeated."""

    check: Callable[..., Any]
    target: "Target"
    arguments: tuple[Any, ...]

    def __call__(self, **settings: Any) -> Any:
        """`settings` change the target."""
        return self.check(replace(self.target, **settings), *self.arguments)

    def diagnose(self) -> Diagnosis:
        config, layers = self.target.config, self.target.layers
        return diagnose(config, lambda analyser: self(analyser=analyser), layers)


@dataclass(frozen=True)
class Target:
    """Where a case runs. With the backend "golden", only the machine model does.

    `plan` samples the programs that pass, and `waves` gets the signals of the last that runs.
    `run_trial` runs each trial. For a diagnosis, `analyser` watches the RTL, and `layers` are
    those of the program.
    """

    config: Config
    backend: str = "golden"
    memory: MemoryModel = MemoryModel()
    ring_slots: int = 64
    plan: CoveragePlan | None = field(default=None, repr=False)
    waves: Path | None = field(default=None, repr=False)
    run_trial: Callable[[Trial], Any] = field(default=operator.call, repr=False)
    analyser: Analyser | None = field(default=None, repr=False)
    layers: Sequence[CompiledLayer] = field(default=(), repr=False)

    def attempt(self, check: Callable[..., Any], *arguments: Any) -> Any:
        """`check(target, *arguments)`, as a trial."""
        bare = replace(self, plan=None, run_trial=operator.call)
        return self.run_trial(Trial(check, bare, arguments))

    def has_passed(self, scenario: str) -> None:
        """Sample the memory's behaviour in one of the plan's `SCENARIOS`."""
        if self.plan:
            self.plan.sample_behaviour(self.memory, scenario)

    def with_each_behaviour(self) -> Iterator["Target"]:
        """With one more option of the memory switched on, for properties that have few cases."""
        for name in OPTIONS:
            value = True if name in FLAGS else _LONG_HOLD
            yield replace(self, memory=replace(self.memory, **{name: value}))


class TargetDevice(Device):
    def __init__(self, target: Target) -> None:
        options: dict[str, Any] = {"ring_slots": target.ring_slots, "waves": target.waves}
        super().__init__(target.config, target.backend, target.memory, **options)
        if isinstance(self._backend, RtlBackend):
            self._backend.analyser = target.analyser


@st.composite
def targets(draw: st.DrawFn, config: Config | st.SearchStrategy[Config], backend: str) -> Target:
    """A configuration, behind memories of any pace and behaviour, and rings of any size."""
    chosen = config if isinstance(config, Config) else draw(config)
    if backend == "golden":
        return Target(chosen)
    latency = draw(st.sampled_from([1, 2, 9] if backend == "python" else [1, 2, 9, 64, 300]))
    options: dict[str, Any] = {name: draw(st.booleans()) for name in FLAGS}
    hold_b = draw(st.sampled_from([0, 0, 5] if backend == "python" else [0, 0, 5, _LONG_HOLD]))
    memory = MemoryModel(latency, draw(stalls()), draw(seeds()), hold_b=hold_b, **options)
    return Target(chosen, backend, memory, draw(st.sampled_from([1024, 1024, 64, 4])))


def check_program(
    target: Target,
    program: Program,
    before: NDArray[np.uint8],
    arguments: LaunchArguments = LaunchArguments(),  # noqa: B008 (it is frozen)
) -> NDArray[np.uint8]:
    """The memory after the program. The RTL must leave every byte as the machine model does."""
    expected = before.copy()
    machine = Machine(target.config, expected)
    machine.arguments = arguments
    traffic = machine.run(program.words)
    if target.backend != "golden" and len(program):
        counters = expected_counters(program, traffic, arguments)
        run = target.attempt(_check_run, program, before, expected, counters, arguments)
        if target.plan:
            target.plan.sample_run(run, target.memory, target.ring_slots)
    if target.plan:
        target.plan.sample_program(program)
    return expected


def run_on_device(
    target: Target,
    program: Program,
    before: NDArray[np.uint8],
    arguments: LaunchArguments = LaunchArguments(),  # noqa: B008 (it is frozen)
) -> tuple[NDArray[np.uint8], Run]:
    """The device's memory holds `before`, the ring and less than a page more."""
    size = len(before) + ALIGNMENT + target.ring_slots * COMMAND_BYTES
    memory = replace(target.memory, size=size + -size % PAGE_BYTES)
    after = before.copy()
    with TargetDevice(replace(target, memory=memory)) as device:
        buffer = device.malloc(len(before) - FIRST_ADDRESS)
        device.memcpy(buffer, before[FIRST_ADDRESS:])
        device.launch(program, bases=arguments.bases, count=arguments.count)
        device.memcpy(after[FIRST_ADDRESS:], buffer)
        assert device.last_run is not None
        return after, device.last_run


def _check_run(
    target: Target,
    program: Program,
    before: NDArray[np.uint8],
    expected: NDArray[np.uint8],
    counters: dict[str, range],
    arguments: LaunchArguments,
) -> Run:
    found, run = run_on_device(target, program, before, arguments)
    assert_equal(found, expected, "memory")
    check_counters(run, counters)
    return run
