"""Runs a benchmark's work on the compiled RTL, and checks it against the golden model."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore import golden
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.comparison import Comparison, compare
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import Run
from weftcore.sim.memory_model import MemoryModel


class WrongResult(Exception):
    """A benchmark's result differs from the golden model's, so its cycles mean nothing."""


@dataclass(frozen=True)
class Network:
    path: Path
    inputs: Mapping[str, NDArray[Any]]
    config: Config
    precision: str | None = None


@dataclass(frozen=True)
class NetworkRun:
    run: Run
    estimated_cycles: int
    estimate_seconds: float
    processor_seconds: float


def random(shape: tuple[int, ...], dtype: DTypeLike = np.int8) -> NDArray[Any]:
    generator = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    return generator.integers(-128, 128, shape).astype(dtype)


def run_operator(
    config: Config, name: str, *operands: Any, memory: MemoryModel | None = None, **options: Any
) -> Run:
    with ModelDevice(config, "compiled", memory or MemoryModel()) as device:
        found = getattr(device, name)(*operands, **options)
        profile = {"gpu": device.config.gpu} if device.config.gpu else {}
        expected = getattr(golden, name)(*operands, **options, **profile)
        return checked(device, compare({name: found}, {name: expected}))


def run_copy(config: Config | str, view: NDArray[Any]) -> Run:
    """The device's own copy of a view, into C order."""
    with ModelDevice(config, "compiled") as device:
        found = device.tensor(view).contiguous().numpy()
        return checked(device, compare({"copy": found}, {"copy": view}))


def run_memcpy(config: Config | str, size: int, source_offset: int, target_offset: int) -> Run:
    data = random((size + source_offset,))
    with ModelDevice(config, "compiled") as device:
        source, target = device.tensor(data), device.tensor(np.zeros(size + target_offset, np.int8))
        device.memcpy(target[target_offset:], source[source_offset:])
        found = target[target_offset:].numpy()
        return checked(device, compare({"copy": found}, {"copy": data[source_offset:]}))


def run_network(network: Network, memory: MemoryModel | None = None) -> NetworkRun:
    with ModelDevice(network.config, "compiled", memory or MemoryModel()) as device:
        start = time.process_time()
        model = device.compile(network.path, network.inputs, network.precision)
        estimate = device.estimate(model)
        estimated = time.process_time()
        device.run(model, network.inputs)
        seconds = estimated - start, time.process_time() - estimated
        return NetworkRun(checked(device, model.compare_with_golden()), estimate.cycles, *seconds)


def cycles_of(run: Run) -> int:
    if run.cycles is None:
        raise Error("a benchmark needs cycles, and the golden backend has none")
    return run.cycles


def best_time(work: Callable[[], Any]) -> tuple[float, Any]:
    times, result = [], None
    for _ in range(3):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def checked(device: ModelDevice, comparison: Comparison) -> Run:
    if comparison.difference is not None:
        raise WrongResult(comparison.difference)
    return device.finished_run
