"""An estimate of a run's energy: counts of its work, times a table."""

import math
from collections import Counter as Tally
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.compiler.backend.program import Program
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.spec.commands import COMMAND_BYTES
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.ecc import DATA_BITS, STORED_BITS
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.registers import MAC_COUNTERS, Counter
from weftcore.sim.dram_controller import DramCounts
from weftcore.sim.energy_table import EnergyTable
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.work import Work, WorkModel

# The keys of a run's `energy`.
PART_LABELS = {
    "macs": "MACs",
    "expander": "expander",
    "lanes": "lanes",
    "accumulators": "accumulators",
    "scratchpad": "scratchpad",
    "dram": "DRAM",
}
_PICO = 1e-12
_OTHER = "other"


class EnergyModel:
    """The joules that one count of each counter stands for, on one device."""

    def __init__(self, table: EnergyTable, config: Config, memory: MemoryModel) -> None:
        def sram(kib: int, bits: int) -> float:
            """Between the table's sizes it follows the logarithm, and beyond them it is flat."""
            sizes, figures = zip(*table.sram_by_kib, strict=True)
            stored = bits * STORED_BITS / DATA_BITS if config.ecc else bits
            return stored / 64 * float(np.interp(math.log(kib), np.log(sizes), figures))

        self._part, operations = memory.part, table.operation_pj
        kind = _memory_kind(table, memory)
        byte = 8 * table.dram_pj_per_bit[kind]
        word = sram(config.scratchpad_kib, 8 * config.word_bytes)
        row = sram(config.accumulator_kib, DATA_BITS * config.accumulator_cols)
        self._prices: dict[Counter, tuple[str, float]] = {
            **{x: ("macs", table.mac_pj[x.name.split("_")[1].lower()]) for x in MAC_COUNTERS},
            Counter.EXPANDED_WEIGHTS: ("expander", operations["expansion"]),
            Counter.INTEGER_OPERATIONS: ("lanes", operations["integer"]),
            Counter.FLOAT_OPERATIONS: ("lanes", operations["float"]),
            Counter.ACCUMULATOR_ACCESSES: ("accumulators", row),
            Counter.SCRATCHPAD_ACCESSES: ("scratchpad", word),
            Counter.BYTES_READ: ("dram", byte),
            Counter.BYTES_WRITTEN: ("dram", byte),
        }
        self._source = f"{table.source}. The memory counts as {kind!r}, {byte / 8:g} pJ a bit"

    def with_dram(self, counts: Work, dram: DramCounts | None) -> Work:
        """A DRAM moves whole bursts, which may be more than the bus's bytes."""
        if self._part is None or dram is None:
            return counts
        read, written = (self._part.burst_bytes * x for x in (dram.reads, dram.writes))
        return {**counts, Counter.BYTES_READ: read, Counter.BYTES_WRITTEN: written}

    def figures(self, counts: Work) -> dict[str, Any]:
        """The fields of a run or an estimate."""
        parts = dict.fromkeys(PART_LABELS, 0.0)
        for counter, (part, picojoules) in self._prices.items():
            parts[part] += counts.get(counter, 0) * picojoules * _PICO
        total = sum(parts.values())
        return {"energy_joules": total, "energy": parts, "energy_source": self._source}

    def by_layer(
        self, counts: Work, layers: Sequence[CompiledLayer], work: Sequence[Work]
    ) -> list[float]:
        """Each of the run's `counts` is shared out by the `work` of the layers' commands."""
        own = [total_work(work[position] for position in layer.commands) for layer in layers]
        joules = {
            counter: counts.get(counter, 0) / count * self._prices[counter][1] * _PICO
            for counter, count in total_work(own).items()
            if count
        }
        return [sum(layer.get(x, 0) * each for x, each in joules.items()) for layer in own]


def _memory_kind(table: EnergyTable, memory: MemoryModel) -> str:
    """Its key in the table. A name such as hbm2 is also a standard's, and yields to the part's."""
    name = memory.name.lower()
    if name in table.dram_pj_per_bit and name not in EnergyTable.built_in().dram_pj_per_bit:
        return name
    standard = memory.part.standard if memory.part else _OTHER
    return standard if standard in table.dram_pj_per_bit else _OTHER


def command_work(program: Program, arguments: LaunchArguments) -> list[Work]:
    """Of each command. One that is skipped is still read from the ring."""
    scopes, model, work = Scopes(), WorkModel(program.config), []
    for command in program.commands:
        resolved = scopes.resolve(command, arguments)
        own = {} if resolved is None else model.work(resolved)
        work.append({**own, Counter.BYTES_READ: own.get(Counter.BYTES_READ, 0) + COMMAND_BYTES})
    return work


def total_work(work: Iterable[Work]) -> Work:
    total = Tally[Counter]()
    for own in work:
        for counter, count in own.items():
            total[counter] += count
    return total
