"""A run's time in seconds, and what it asked of a DRAM."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from weftcore.compiler.backend.estimate.dram import dram_work
from weftcore.golden.spec.commands import COMMAND_BYTES, Command, Load, Store
from weftcore.golden.spec.config import Config
from weftcore.sim.dram_controller import DramCounts
from weftcore.sim.memory_model import MemoryModel


def memory_figures(
    memory: MemoryModel, counters: Mapping[str, int], counts: DramCounts | None
) -> dict[str, Any]:
    """Those fields of a run or an estimate. `counters` has its cycles and its bytes."""
    if memory.clock_mhz is None:
        return {}
    seconds = counters["cycles"] / (1e6 * memory.clock_mhz)
    moved = counters["bytes_read"] + counters["bytes_written"]
    figures = {"seconds": seconds, "bytes_per_second": seconds and moved / seconds}
    if memory.part is None or counts is None:
        return figures
    size, accesses = memory.part.burst_bytes, counts.reads + counts.writes
    dram = {
        "bytes_read": counts.reads * size,
        "bytes_written": counts.writes * size,
        "accesses": accesses,
        "row_hits": counts.row_hits,
        "activates": counts.activates,
        "refreshes": counts.refreshes,
    }
    share = seconds and accesses * size / (seconds * memory.part.peak_bytes_per_second)
    return figures | {"dram": dram, "dram_utilization": share}


def memory_names(memory: MemoryModel) -> dict[str, Any]:
    """The fields that need no cycles."""
    return {"clock_mhz": memory.clock_mhz, "dram_part": memory.part and memory.part.name}


def estimated_counts(
    commands: Iterable[Command],
    skipped: Container[int],
    config: Config,
    memory: MemoryModel,
    cycles: int,
) -> DramCounts | None:
    """Each transfer opens its own rows, and each refresh closes one that is in use."""
    if (dram := memory.timing.dram) is None:
        return None
    part = dram.part
    refreshes = int(cycles / dram.clock / part.refi)
    reads, writes, activates = 0.0, 0.0, float(refreshes)
    for position, command in enumerate(commands):
        reads += max(COMMAND_BYTES // part.burst_bytes, 1)
        activates += COMMAND_BYTES / part.row_bytes
        is_copy = isinstance(command, Store) or (isinstance(command, Load) and not command.fill)
        if is_copy and position not in skipped:
            assert isinstance(command, Load | Store)
            work = dram_work(config, dram, command)
            activates += work.activates
            if isinstance(command, Store):
                writes += work.accesses
            else:
                reads += work.accesses
    hits = max(round(reads) + round(writes) - round(activates), 0)
    return DramCounts(round(reads), round(writes), hits, round(activates), refreshes)
