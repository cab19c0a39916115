"""The three ways to run a program, and the choice between them."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine import Machine, Traffic
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits
from weftcore.sim.analyser import Analyser
from weftcore.sim.compiled import CompiledSimulator
from weftcore.sim.driver import Driver, Measurement
from weftcore.sim.injection import NO_INJECTION, Injection
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.python import PythonSimulator, SignalProbe, python_seconds
from weftcore.sim.ring import Ring
from weftcore.sim.simulator import Simulator
from weftcore.sim.toolchain import missing_tools
from weftcore.sim.workload import decode_all, least_cycles

BACKENDS = ("compiled", "python", "golden")
LONGEST_UNASKED_PYTHON_SECONDS = 600

_WAVE_SUFFIXES = {"compiled": (".vcd", ".fst"), "python": (".vcd",)}


def choose_backend(name: str | None) -> str:
    """Check a backend's name, or give the default."""
    if name is None:
        return "python" if missing_tools() else "compiled"
    if not isinstance(name, str) or name.lower() not in BACKENDS:
        raise Error(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    if name.lower() == "compiled" and (missing := missing_tools()):
        raise Error(f"the compiled backend cannot be built: {missing}")
    return name.lower()


def check_waves(waves: str | os.PathLike[str] | None, backend: str) -> Path | None:
    if waves is None:
        return None
    if backend not in _WAVE_SUFFIXES:
        raise Error(f"{waves}: the {backend} backend has no signals to write; use an RTL backend")
    path = Path(waves).expanduser().absolute()
    if path.suffix.lower() not in _WAVE_SUFFIXES[backend]:
        endings = " or ".join(_WAVE_SUFFIXES[backend])
        raise Error(f"{waves}: on the {backend} backend, a waveform's name ends in {endings}")
    if not path.parent.is_dir():
        raise Error(f"{waves}: there is no folder {path.parent}")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise Error(f"{waves}: cannot write a file there")
    return path


class GoldenBackend:
    def __init__(self, config: Config, contents: NDArray[np.uint8], limits: Limits) -> None:
        self._machine = Machine(config, contents, limits)

    def prepare(self, words: bytes) -> None:
        pass

    def run(self, words: bytes, arguments: LaunchArguments) -> Traffic:
        return self._machine.launch(words, arguments)

    def close(self) -> None:
        pass


@dataclass(kw_only=True)
class RtlBackend:
    """Builds its simulator when the first program is about to run."""

    name: str
    is_fallback: bool = False
    config: Config
    memory: MemoryModel
    contents: NDArray[np.uint8]
    ring: Ring
    waves: Path | None = None
    checkpoint: Callable[[], None]
    limits: Limits
    injection: Injection = NO_INJECTION
    probe: SignalProbe | None = None
    analyser: Analyser | None = None
    _simulator: Simulator | None = None
    _driver: Driver | None = None

    def prepare(self, words: bytes) -> None:
        """Called in the caller's thread, where Ctrl-C can stop a build."""
        if self.is_fallback:
            self._refuse_if_slow(words)
            _say_once(f"weftcore: using Amaranth's much slower simulator: {missing_tools()}")
        if self._simulator is None:
            python = partial(PythonSimulator, probe=self.probe)
            kind = CompiledSimulator if self.name == "compiled" else python
            self._simulator = kind(
                self.config, self.memory, self.contents, self.waves, self.analyser
            )
            self._driver = Driver(
                self._simulator,
                self.config,
                self.memory,
                self.contents,
                self.ring,
                self.checkpoint,
                self.limits,
            )

    def run(self, words: bytes, arguments: LaunchArguments) -> Measurement:
        assert self._driver is not None
        self._driver.arguments = arguments
        try:
            return self._driver.run(words, self.injection)
        except KeyboardInterrupt:
            # It may have struck in the middle of a clock.
            self.close()
            raise

    def close(self) -> None:
        simulator, self._simulator, self._driver = self._simulator, None, None
        if simulator is not None:
            simulator.close()

    def _refuse_if_slow(self, words: bytes) -> None:
        commands = decode_all(words)
        cycles = least_cycles(commands, self.config, self.memory)
        seconds = python_seconds(self.config, max(cycles, len(commands) * self.ring.pace))
        if seconds > LONGEST_UNASKED_PYTHON_SECONDS:
            raise Error(
                f"this job would take about {seconds / 60:,.0f} minutes in Amaranth's simulator: "
                f"{missing_tools()}. To run it there anyway, ask for the backend 'python' by name"
            )


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
