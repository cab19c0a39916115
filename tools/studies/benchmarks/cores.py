"""What more cores gain, on a 256-bit bus."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from weftcore.golden.spec.config import Config
from weftcore.runtime.run import Run
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.networks import estimate_error, resnet
from weftcore.studies.benchmarks.workloads import cycles_of, random, run_network, run_operator

_SIDE = 1024


def matmuls() -> Iterator[Figure]:
    a, b = random((2, _SIDE, _SIDE))
    name = f"{_SIDE}×{_SIDE}×{_SIDE}"
    alone = run_operator(_with_cores(1), "matmul", a, b)
    for cores, target in ((2, 1.95), (4, 3.8)):
        yield _gain(name, alone, run_operator(_with_cores(cores), "matmul", a, b), target)

    # Each weight is used once, so one bus feeds two arrays and no more.
    vector = random((1, _SIDE))
    alone, *others = (run_operator(_with_cores(n), "linear", vector, b) for n in (1, 2, 4))
    yield from (_gain(f"1×{_SIDE}×{_SIDE}", alone, run) for run in others)


def resnet18(folder: Path) -> Iterator[Figure]:
    network = resnet(folder, "resnet18")
    alone, shared = (run_network(replace(network, config=_with_cores(n))) for n in (1, 4))
    yield _gain("ResNet-18", alone.run, shared.run, 3.4)
    yield estimate_error(shared.run, shared.estimated_cycles)


def _with_cores(cores: int) -> Config:
    return Config.preset("int8").replace(bus_bits=256, cores=cores)


def _gain(name: str, alone: Run, run: Run, target: float | None = None) -> Figure:
    label = f"{name}, {run.config.cores} cores for 1 (limit: {run.limit})"
    details = accounts(run) | {
        "cycles_of_one_core": alone.cycles,
        "limit": run.limit,
        "bus_utilization": run.bus_utilization,
    }
    return Figure(label, cycles_of(alone) / cycles_of(run), "×", target, details=details)
