"""Where the matrix engine's cycles went, and which parameter would win some back."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.commands import Matrix, Mma
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import Report
from weftcore.runtime.summary import cycles_by_cause, with_padding
from weftcore.sim.activity import USES, CoreActivity
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.timeline import Schedule
from weftcore.text import printable


class Cause(NamedTuple):
    """`steps` are the keys of `Config` that bear on it, with the factor to try on each."""

    phrase: str
    colour: str
    steps: Mapping[str, float]

    @property
    def is_wait(self) -> bool:
        return self.phrase.startswith("waits")


_SMALLER = {"rows": 0.5, "cols": 0.5, "array_rows": 0.5, "array_cols": 0.5}
CAUSES = {
    "useful": Cause("", "#1b6ca8", {}),
    "padding": Cause("multiplies the padding of part-filled tiles", "#9cc7e6", _SMALLER),
    "tile": Cause(
        "waits for its next tile of weights", "#8e6bb8", _SMALLER | {"accumulator_kib": 2}
    ),
    "bank_conflict": Cause("waits for a scratchpad bank", "#5b3f85", {"accumulator_kib": 2}),
    "load": Cause(
        "waits for loads", "#d1495b", {"bus_bits": 2, "scratchpad_kib": 2, "latency": 0.5}
    ),
    "dependency": Cause("waits for the vector unit", "#edae49", {"lanes": 2, "float_lanes": 2}),
    "store": Cause("waits for stores", "#3a9d84", {"bus_bits": 2, "latency": 0.5}),
    "barrier": Cause("waits for other cores", "#8c6d4f", {"cores": 0.5, "bus_bits": 2}),
    "empty_ring": Cause("waits for commands", "#a9afb6", {"latency": 0.5}),
}
_LEAST_GAIN, _LEAST_DRAM_LOSS = 0.005, 0.1

Losses = dict[str, float]


@dataclass(frozen=True)
class Surroundings:
    """What a run depended on besides its configuration. `compile` gives its job's program for
    another configuration and memory.
    """

    memory: MemoryModel
    host_pace: int
    compile: Callable[[Config, MemoryModel], Program]


def layer_losses(run: Report, activities: list[CoreActivity]) -> list[Losses]:
    """Each layer's cycles by `CAUSES`, as the mean of the cores."""
    boundaries = np.cumsum([0, *(layer["cycles"] for layer in run["layers"])])
    uses = np.mean([own.cycles(own.uses, boundaries) for own in activities], axis=0)
    return [
        with_padding(dict(zip(USES, own, strict=True)), layer)
        for layer, own in zip(run["layers"], uses.T.tolist(), strict=True)
    ]


def run_losses(run: Report, layers: list[Losses]) -> Losses:
    """From the RTL's counters, where there are any."""
    if "counters" not in run:
        return {cause: sum(layer[cause] for layer in layers) for cause in CAUSES}
    return cycles_by_cause(run)


def advice(cause: str, schedule: Schedule, surroundings: Surroundings) -> str:
    """The job is compiled again for each of the cause's steps, and the estimates are compared."""
    memory = surroundings.memory
    # No parameter of the chip makes up for these.
    if cause == "empty_ring" and surroundings.host_pace:
        return f"A host that is quicker than --host-pace {surroundings.host_pace} would help."
    if cause in ("load", "store") and (faster := _faster_dram(schedule.program, memory)):
        return faster
    if cause in ("load", "store") and memory.stall:
        return f"A memory that pauses less than --stall {memory.stall:g} would help."

    before = estimate_program(schedule.program, memory.timing).cycles
    trials = list(_trials(cause, schedule.program, surroundings))
    # Cycles of one cell, so that a smaller engine gains if it stays as fast.
    setting, cycles, cells = min(
        trials, key=lambda trial: trial[1] * trial[2], default=("", before, 1)
    )
    if cycles * cells > before * (1 - _LEAST_GAIN):
        steps = _steps(cause, schedule.program.config)
        *others, last = (name.replace("latency", "--latency") for name in steps)
        names = f"{', '.join(others)} or {last}" if others else last
        return f"By the cycle estimate, no step of {names} would help."
    change = f"{abs(cycles / before - 1):.1%} {'fewer' if cycles <= before else 'more'} cycles"
    if cells < 1:
        engine = "cores" if setting.startswith("cores") else "cells"
        change += f" on {cells:.0%} of the {engine}"
    return f"Setting {setting} would help most: {change}, by the cycle estimate."


def _faster_dram(program: Program, memory: MemoryModel) -> str | None:
    """Where the DRAM is slower than the bus, and the ideal memory would save a tenth."""
    if memory.part is None or memory.timing.beat(program.config) <= memory.timing.handshake:
        return None
    ideal, before = (
        estimate_program(program, own.timing).cycles for own in (memory.replace(part=None), memory)
    )
    if ideal > before * (1 - _LEAST_DRAM_LOSS):
        return None
    return (
        f"A --memory that is faster than {printable(memory.name)} would help: up to "
        f"{1 - ideal / before:.1%} fewer cycles, by the cycle estimate."
    )


def _steps(cause: str, config: Config) -> dict[str, float]:
    """Without the keys that are unset, and so follow others."""
    steps = CAUSES[cause].steps
    return {key: steps[key] for key in steps if getattr(config, key, 0) is not None}


def _cells(config: Config, program: Program) -> int:
    """Of the engines that the program uses: to shrink an idle one would win back no cycle."""
    kinds = set(map(type, program.commands))
    of_unit, of_array = config.rows * config.cols, config.pe_rows * config.pe_cols
    return config.cores * max(of_unit * (Mma in kinds) + of_array * (Matrix in kinds), 1)


def _trials(
    cause: str, program: Program, surroundings: Surroundings
) -> Iterator[tuple[str, int, float]]:
    """Each setting, its cycles, and its engines' size relative to the present ones."""
    config, memory = program.config, surroundings.memory
    for key, factor in _steps(cause, config).items():
        if key == "latency":
            shorter = replace(memory, latency=math.ceil(memory.latency * factor))
            other = surroundings.compile(config, shorter)
            yield f"--latency {shorter.latency}", estimate_program(other, shorter.timing).cycles, 1
            continue
        if key == "float_lanes" and not config.has_floats:
            continue
        value = math.ceil(getattr(config, key) * factor)
        try:
            other = surroundings.compile(config.replace(**{key: value}), memory)
        except Error:
            # The key is at the end of its range, or the job needs the present value.
            continue
        cells = _cells(other.config, program) / _cells(config, program)
        yield f"{key} = {value}", estimate_program(other, memory.timing).cycles, cells
