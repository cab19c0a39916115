"""The DRAM model against LiteDRAM and against the timing rules, and two models behind it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.dram import DRAM_PARTS, DramPart
from weftcore.golden.spec.limits import Limits
from weftcore.runtime.model_device import ModelDevice
from weftcore.sim.compiled import CompiledSimulator
from weftcore.sim.dram_controller import DramCommand, DramController
from weftcore.sim.driver import Driver
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.ring import place_ring
from weftcore.studies.benchmarks.figure import Figure
from weftcore.studies.benchmarks.litedram import litedram_clocks
from weftcore.studies.benchmarks.networks import estimate_error, resnet
from weftcore.studies.benchmarks.operators import utilization
from weftcore.studies.benchmarks.workloads import random, run_network
from weftcore.verification.dram_rules import violations

_DDR3 = DRAM_PARTS["ddr3-1600"]
_TRAFFIC_BYTES, _SPREAD_BYTES = 1 << 18, 1 << 28
_COPY_BUFFER_BYTES = 1024
MOST_ESTIMATE_ERROR = 0.05


class Request(NamedTuple):
    address: int
    size: int
    is_write: bool = False


def traffic() -> dict[str, list[Request]]:
    """The copy's target starts half way through the banks."""
    target, size = _SPREAD_BYTES + _DDR3.banks * _DDR3.row_bytes // 2, _COPY_BUFFER_BYTES

    def scattered(length: int) -> list[Request]:
        rows = np.random.default_rng(0).choice(_SPREAD_BYTES // length, _TRAFFIC_BYTES // length)
        return [Request(row * length, length) for row in rows.tolist()]

    return {
        "Streaming reads": [Request(0, _TRAFFIC_BYTES)],
        "A copy": [
            request
            for start in range(0, _TRAFFIC_BYTES // 2, size)
            for request in (Request(start, size), Request(target + start, size, True))
        ],
        "Scattered rows of 256 bytes": scattered(256),
        "Scattered rows of 64 bytes": scattered(64),
    }


def against_litedram() -> Iterator[Figure]:
    size = _DDR3.burst_bytes
    for name, requests in traffic().items():
        runs = [np.arange(x.address // size, (x.address + x.size) // size) for x in requests]
        bursts = np.concatenate(runs)
        writes = np.repeat([x.is_write for x in requests], list(map(len, runs)))
        clocks = {
            "model": _model_clocks(_DDR3, requests),
            "litedram": litedram_clocks(_DDR3, bursts, writes),
            "litedram_one_port": litedram_clocks(_DDR3, bursts, writes, one_port=True),
        }
        shares = {key: len(bursts) * _DDR3.burst_clocks / own for key, own in clocks.items()}
        ours, theirs, one_port = shares.values()
        label = f"{name}: {ours:.1%} of the peak, off LiteDRAM's {theirs:.1%} by"
        yield Figure(label, abs(ours / theirs - 1), target=0.1, is_limit=True, details=shares)
        yield Figure("  LiteDRAM through one port of its crossbar", one_port)


def _model_clocks(part: DramPart, requests: list[Request]) -> int:
    controller, done, clock = DramController(part, part.data_rate * 500), list[int](), 0
    for request in requests:
        controller.request(*request, done.append)
    while len(done) < len(requests):
        controller.run_until(clock := clock + part.refi)
    return max(done)


def timing_rules() -> Iterator[Figure]:
    """A matmul's strided loads and stores on the RTL, with the native controller behind it."""
    config, a, b = Config.preset("int8"), random((300, 200)), random((200, 300))
    for name, part in DRAM_PARTS.items():
        memory = MemoryModel.dram(name, clock_mhz=1000)
        with ModelDevice(config, "golden", memory) as device:
            device.matmul(a, b)
            commands = dram_commands(config, memory, device.finished_run.program.words)
        broken = [found.rule for found in violations(part, commands)]
        label = f"{name}: rules broken by {len(commands):,} commands"
        details = {"rules": sorted(set(broken))}
        yield Figure(label, len(broken), "", 0, is_limit=True, details=details)


def dram_commands(config: Config, memory: MemoryModel, words: bytes) -> list[DramCommand]:
    """Of a program on a memory of zeros: no time depends on a value."""
    contents, ring = memory.allocate(), place_ring(memory, Limits().window, None, 0)
    with contextlib.closing(CompiledSimulator(config, memory, contents, None)) as simulator:
        simulator.record_dram()
        Driver(simulator, config, memory, contents, ring).run(words)
        return simulator.dram_commands()


def resnet18(folder: Path) -> Iterator[Figure]:
    result = run_network(resnet(folder, "resnet18"), MemoryModel.dram("lpddr4-2400", 400))
    yield utilization("ResNet-18 at 400 MHz on LPDDR4", result.run, 0.93)
    yield estimate_error(result.run, result.estimated_cycles, MOST_ESTIMATE_ERROR)
