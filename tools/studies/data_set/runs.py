"""A worker's share of a stack, and the sum of many runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.config import Config
from weftcore.runtime.comparison import Comparison
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import Run, checked_record
from weftcore.runtime.summary import Record
from weftcore.sim.energy_table import EnergyTable
from weftcore.sim.memory_model import MemoryModel
from weftcore.studies.data_set.stack import Arrays

# A piece is worth a compilation, and is not much to lose.
_PIECE_MACS, _MOST_PIECE_RUNS = 1 << 28, 64
_SUMMED = {"macs", "cycles", "commands", "bytes_read", "bytes_written", "simulation_seconds"}
_SUMMED |= {"stalls", "counters", "core_counters", "golden_check"}
_SUMMED |= {"seconds", "dram", "energy", "energy_joules"}


@dataclass(frozen=True)
class DeviceSetup:
    """The arguments of a `Device`."""

    config: Config
    backend: str
    memory: MemoryModel
    host_pace: int
    without: tuple[str, ...]
    energy: EnergyTable | None = None

    def open(self) -> ModelDevice:
        return ModelDevice(
            self.config,
            self.backend,
            self.memory,
            host_pace=self.host_pace,
            without=self.without,
            energy=self.energy,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def pieces(runs: int, macs_per_run: int) -> list[range]:
    """Each starts on a fresh device, so no cycle count depends on the number of workers."""
    size = min(max(_PIECE_MACS // max(macs_per_run, 1), 1), _MOST_PIECE_RUNS)
    return [range(start, min(start + size, runs)) for start in range(0, runs, size)]


def run_piece(
    job: tuple[DeviceSetup, ImportedModel], batches: dict[int, Arrays]
) -> tuple[Record, list[Arrays]]:
    """The sum of the runs' records, and each run's outputs. `batches` are keyed by their number."""
    setup, imported = job
    records, outputs = [], []
    with setup.open() as device:
        model = device.place(imported)
        for number, inputs in batches.items():
            output, comparison = device.run_checked(model, inputs)
            records.append(numbered_record(device.finished_run, comparison, number))
            outputs.append(output)
    return joined_record(records), outputs


def numbered_record(run: Run, comparison: Comparison, number: int) -> Record:
    """That of run 0 holds itself as `first_run`, with the times of its commands. One that
    differs from the golden model has its number as `differing_run`, and a sum has the first.
    """
    record = checked_record(run, comparison)
    if difference := comparison.difference:
        record["golden_check"]["difference"] = f"in run {number}, {difference}"
        record["differing_run"] = number
    if number == 0:
        times = {"started": run.schedule.started, "retired": run.schedule.retired}
        record["first_run"] = record | times
    return record


def joined_record(records: Sequence[Record]) -> Record:
    """Of runs of one model, or of one of its layers, as if they had followed each other."""
    total = dict(records[0])
    for key in total.keys() & _SUMMED:
        total[key] = _sum([record[key] for record in records])
    for key in ("utilization", "bus_utilization", "dram_utilization", "bytes_per_second"):
        if total.get(key) is not None and total["cycles"]:
            total[key] = sum(record[key] * record["cycles"] for record in records) / total["cycles"]
    if differing := [record["differing_run"] for record in records if "differing_run" in record]:
        total["differing_run"] = differing[0]
    if "layers" in total:
        total["layers"] = [joined_record(layer) for layer in _same_layers(records)]
        nodes = {node["name"]: node for record in records for node in record["host_nodes"]}
        total["host_nodes"] = list(nodes.values())
        total["slices"] = [own for record in records for own in record["slices"]]
        total["not_finite"] = any(record["not_finite"] for record in records)
        total["limit"] = Counter(record["limit"] for record in records).most_common(1)[0][0]
    return total


def _same_layers(records: Sequence[Record]) -> list[list[Record]]:
    """Where a host node's result has another shape, a run may have other layers."""
    groups: dict[tuple[str, str, int], list[Record]] = {}
    for record in records:
        seen = Counter[tuple[str, str]]()
        for layer in record["layers"]:
            key = layer["name"], layer["operator"]
            seen[key] += 1
            groups.setdefault((*key, seen[key]), []).append(layer)
    return list(groups.values())


def _sum(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _sum([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], list):
        return [_sum(list(column)) for column in zip(*values, strict=True)]
    if isinstance(values[0], int | float):
        return sum(values)
    return next(filter(None, values), None)
