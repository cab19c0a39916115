"""Runs an operator, and keeps what the compiler and the hardware made of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.tiling import Tiling
from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    FloatDepthwise,
    Load,
    LutSetup,
    Product,
    Queue,
    Scales,
    Setup,
    Store,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.backends import RtlBackend
from weftcore.runtime.comparison import Comparison, compare
from weftcore.runtime.executable import Executable
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import Run
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.python import python_seconds
from weftcore.studies.explain.array_probe import ArrayProbe
from weftcore.studies.explain.loop_nest import buffers_sentence, command_lines, nest_lines
from weftcore.studies.explain.operators import Array, Operator
from weftcore.text import counted

_MOST_PROBED_SECONDS = 120


class CommandSummary(NamedTuple):
    """A command. The golden backend gives no cycles."""

    position: int
    core: int
    name: str
    work: str
    waits_for: str
    started: int | None
    retired: int | None


class Listing(NamedTuple):
    caption: str
    lines: list[str]
    note: str = ""


@dataclass(frozen=True)
class Explanation:
    operator: Operator
    result: Array
    comparison: Comparison
    run: Run
    tilings: list[Tiling]
    probe: ArrayProbe | None

    @property
    def title(self) -> str:
        dtype = next(iter(self.operator.operands.values())).dtype
        return f"{self.operator.name} of {dtype} operands, on the configuration {self.run.config}"

    @property
    def steps(self) -> list[CommandSummary]:
        schedule, commands = self.run.schedule, self.run.program.commands
        unknown = [None] * len(commands)
        times = zip(schedule.started or unknown, schedule.retired or unknown, strict=True)
        return [
            CommandSummary(
                position, own.core, type(own).__name__.lower(), _work(own), _waits(own), *time
            )
            for position, (own, time) in enumerate(zip(commands, times, strict=True))
        ]

    @property
    def listings(self) -> list[Listing]:
        """The loops of core 0: the compiler's, and then those within its first matrix command."""
        config, commands = self.run.config, self.run.program.commands
        tiling = self.tilings[0]
        cores = len({command.core for command in commands})
        block = f" It cut the output into {cores} blocks; this is core 0's." * (cores > 1)
        position, product = next(
            (at, command) for at in tiling.commands if isinstance(command := commands[at], Product)
        )
        return [
            Listing(
                f"The compiler unrolls these loops into commands.{block}",
                nest_lines(tiling, self._axes(tiling)),
                " ".join(filter(None, [buffers_sentence(tiling), self._reshaping(tiling)])),
            ),
            Listing(
                f"The hardware runs these loops for command {position}, the first matmul.",
                list(command_lines(Engine.running(config, product), product)),
            ),
        ]

    @property
    def outcome(self) -> str:
        run = self.run
        if self.comparison.difference is None:
            verdict = "The result equals the golden model's in every bit."
        else:
            verdict = "The result DIFFERS from the golden model's."
        if run.cycles is None or run.counters is None:
            return f"The golden backend has no cycles. {verdict}"
        return (
            f"The RTL took {run.cycles:,} cycles, and {run.counters['active']:,} rows entered the "
            f"engine: {run.utilization:.1%} utilization. {verdict}"
        )

    def _axes(self, tiling: Tiling) -> Sequence[str]:
        height, width, outputs, down, across, channels = self.operator.axes
        if self.operator.name == "conv2d":
            width = "pixel" if self._has_joined_pixels(tiling) else width
            channels = "term" if self._is_flat(tiling) else channels
        return height, width, outputs, down, across, channels

    def _has_joined_pixels(self, tiling: Tiling) -> bool:
        return tiling.whole.width > self.result.shape[2]

    def _is_flat(self, tiling: Tiling) -> bool:
        return tiling.whole.channels > self.operator.operands["x"].shape[-1]

    def _reshaping(self, tiling: Tiling) -> str:
        """Where the loops' sizes are not those of the mathematics."""
        if self.operator.name != "conv2d":
            return ""
        packed = tiling.whole.outputs // self.result.shape[-1]
        notes = {
            f"The filters are few, so {packed} neighbouring pixels act as one, with a wider window "
            "and their outputs side by side.": packed > 1,
            "All pixels are one axis, as the window is one pixel.": self._has_joined_pixels(tiling),
            "The axes i, j and c are one axis of terms.": self._is_flat(tiling),
        }
        return " ".join(note for note, holds in notes.items() if holds)


class _Device(ModelDevice):
    """Keeps the tilings of its last operator."""

    tilings: list[Tiling]

    def attach(self, probe: ArrayProbe) -> None:
        assert isinstance(self._backend, RtlBackend)
        self._backend.probe = probe

    def _run_executable(self, executable: Executable, host_work: Sequence[str]) -> None:
        self.tilings = executable.compiled.tilings
        super()._run_executable(executable, host_work)


def explain(
    operator: Operator,
    config: Config,
    backend: str | None,
    *,
    with_probe: bool,
    waves: str | None = None,
    memory: MemoryModel = MemoryModel(),  # noqa: B008 (it is frozen)
) -> Explanation:
    """`with_probe` records the array, which takes Amaranth's simulator."""
    probe = ArrayProbe(config) if with_probe else None
    if with_probe:
        _check_probed_run(operator, config, backend, memory)
    with _Device(config, "python" if with_probe else backend, memory, waves=waves) as device:
        if probe is not None:
            device.attach(probe)
        result, run = operator.on(device), device.finished_run
    comparison = compare({operator.result: result}, {operator.result: operator.golden(config)})
    return Explanation(operator, result, comparison, run, device.tilings, probe)


def _check_probed_run(
    operator: Operator, config: Config, backend: str | None, memory: MemoryModel
) -> None:
    if backend is not None and backend.lower() != "python":
        raise Error(f"--html reads the array in Amaranth's simulator, not with --backend {backend}")
    with _Device(config, "golden", memory) as device:
        operator.on(device)
        cycles = estimate_program(device.finished_run.program, device.memory.timing).cycles
    if backend is None and (seconds := python_seconds(config, cycles)) > _MOST_PROBED_SECONDS:
        raise Error(
            f"--html would take about {seconds / 60:,.0f} minutes for these {cycles:,} cycles in "
            "Amaranth's simulator: choose smaller sizes, or ask for --backend python by name"
        )


def _work(command: Command) -> str:
    match command:
        case Load() | Store():
            runs = math.prod(command.counts)
            size = f"{f'{runs:,} x ' * (runs > 1)}{command.length:,} bytes"
            if isinstance(command, Store):
                return f"{size} from @{command.scratchpad}"
            return f"{size}{' of padding' * command.fill} to @{command.scratchpad}"
        case Product():
            tiles, rows = math.prod(command.counts[:4]), math.prod(command.counts[4:])
            return f"{rows:,} rows past {counted(tiles, 'tile')}"
        case Vector() if command.from_accumulators:
            return f"{math.prod(command.counts):,} x {command.channels:,} sums to @{command.target}"
        case Depthwise() | FloatDepthwise():
            multiplier = command.multiplier if isinstance(command, Depthwise) else 1
            pixels, outputs = math.prod(command.counts[-2:]), command.channels * multiplier
            taps = counted(math.prod(command.kernel), "tap")
            return f"{pixels:,} x {outputs:,} sums of {taps} to @{command.target}"
        case Scales():
            return "which scales the operands have, and where"
        case LutSetup():
            return f"the integer lanes' constants, and a look-up table from @{command.lut}"
        case Setup():
            return "the integer lanes' constants"
        case _:
            return (
                f"to @{target}" if (target := getattr(command, "target", None)) is not None else ""
            )


def _waits(command: Command) -> str:
    return ", ".join(queue.name.lower() for queue in Queue if command.wait >> queue & 1)
