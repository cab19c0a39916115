"""What the RTL's counters must hold after a program."""

import math
from typing import Any

import numpy as np

from weftcore.compiler.backend.program import Program
from weftcore.golden.machine import Traffic
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.spec.commands import COMMAND_BYTES, Load, Product, Queue, Store, Transfer
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.registers import COUNTER_BITS, WORK_COUNTERS
from weftcore.runtime.run import Run
from weftcore.sim.work import WorkModel
from weftcore.testbench import Mismatch

_SOME = range(1, 1 << COUNTER_BITS)


def expected_counters(
    program: Program, traffic: Traffic, arguments: LaunchArguments
) -> dict[str, range]:
    """An exact count of written bytes also rules out a stray store beyond the compared memory."""
    commands, beat, scopes = program.commands, program.config.bus_bytes, Scopes()
    run = [scopes.resolve(each, arguments) for each in commands]
    loads = [each for each in run if isinstance(each, Load) and not each.fill]
    stores = [each for each in run if isinstance(each, Store)]
    exact = {
        "useful_bytes_read": traffic.bytes_read,
        "useful_bytes_written": traffic.bytes_written,
        "bytes_read": sum(_bus_bytes(each, beat) for each in loads) + len(commands) * COMMAND_BYTES,
        "bytes_written": sum(_bus_bytes(each, beat) for each in stores),
        "active": sum(math.prod(each.counts) for each in run if isinstance(each, Product)),
    }
    work = list(map(WorkModel(program.config).work, filter(None, run)))
    exact |= {x.name.lower(): sum(own.get(x, 0) for own in work) for x in WORK_COUNTERS}
    counts = {f"busy_{q.name.lower()}": any(c.queue == q for c in commands) for q in Queue}
    counts["not_finite"] = traffic.not_finite
    return {
        **{name: range(value, value + 1) for name, value in exact.items()},
        **{name: _SOME if is_used else range(1) for name, is_used in counts.items()},
    }


def check_counters(run: Run, expected: dict[str, range]) -> None:
    assert run.counters is not None
    assert run.stalls is not None
    cycles = (run.counters["active"] + sum(run.stalls.values())) / run.config.cores
    if run.counters["cycles"] != cycles:
        raise Mismatch(f"the counter cycles is {run.counters['cycles']}, expected {cycles}")
    for name, allowed in expected.items():
        if run.counters[name] not in allowed:
            wanted = "more" if allowed == _SOME else allowed.start
            raise Mismatch(f"the counter {name} is {run.counters[name]}, expected {wanted}")


def _bus_bytes(transfer: Transfer, beat: int) -> int:
    """Of the whole beats that hold its runs."""
    starts: Any = np.array(transfer.memory)
    for count, stride in zip(transfer.counts, transfer.memory_strides, strict=True):
        starts = np.add.outer(starts, stride * np.arange(count))
    return beat * int((-(-(starts % beat + transfer.length) // beat)).sum())
