"""The cases that a verification of a whole accelerator must reach."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weftcore.axi.behaviour import OPTIONS
from weftcore.compiler.backend.program import Program
from weftcore.golden.spec import commands as spec
from weftcore.golden.spec.commands import Command, Element, Queue, Source
from weftcore.golden.spec.commands.floats import NEIGHBOURS, PARTIALS_PER_LANE, rows_at_once
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import choices_of
from weftcore.golden.spec.formats import EXPANDED_FORMATS, INSTRUCTION_BITS, SCALE_FORMATS
from weftcore.golden.spec.registers import MEMORY_BASES
from weftcore.golden.spec.timing import REDUCTION_RECURRENCE
from weftcore.runtime.run import Run
from weftcore.sim.memory_model import PAGE_BYTES, MemoryModel
from weftcore.testbench import Coverage
from weftcore.testbench.command_streams import command_kinds

_BURST_BEATS = 16
_FLAG = {"no": False, "yes": True}
_STALLS = ("load", "store", "dependency", "bank_conflict", "tile", "empty_ring")
SCENARIOS = ("program", "fault", "time-out", "reset")


@dataclass
class _Group:
    """The points of one kind of command: for each, what it reads of a command, and its bins."""

    points: Mapping[str, tuple[Callable[[Any], Any], Mapping[str, Any] | Iterable[Any]]]
    crosses: list[tuple[str, str]] = field(default_factory=list)


class CoveragePlan:
    """Bins for the hardware that a configuration has. Without a clock, only those of commands."""

    def __init__(self, config: Config, *, has_clock: bool = True) -> None:
        self.coverage = coverage = Coverage()
        self._config = config
        self._groups = {
            kind: _GROUPS[kind](config) for kind in (*command_kinds(config), spec.Scope)
        }
        for kind, group in self._groups.items():
            for name, (_, bins) in group.points.items():
                coverage.point(_point(kind, name), bins)
            for names in group.crosses:
                coverage.cross(*(_point(kind, name) for name in names))
        if config.scaled_modes:
            coverage.point("scaled.mode", config.scaled_modes)
            coverage.point("scaled.weights", config.mma.scaled_formats if config.mma else ())
            coverage.point("scaled.whole_depth", _FLAG)
            coverage.point("scaled.accumulate", _FLAG)
            coverage.cross("scaled.weights", "scaled.whole_depth")
            coverage.cross("scaled.weights", "scaled.accumulate")
        pairs = itertools.permutations(Queue, 2)
        coverage.point("token", {f"{a.name} to {b.name}".lower(): (a, b) for a, b in pairs})
        if has_clock:
            coverage.point("memory.latency", {"short": range(1, 16), "long": lambda n: n >= 16})
            coverage.point("memory.stalls", _FLAG)
            coverage.point("ring.wraps", _FLAG)
            coverage.cross("memory.latency", "memory.stalls", "ring.wraps")
            coverage.point("memory.behaviour", ["plain", *OPTIONS])
            coverage.point("scenario", SCENARIOS)
            coverage.cross("memory.behaviour", "scenario")
            coverage.point("stall", [*_STALLS, *["barrier"] * (config.cores > 1)])

    def sample_program(self, program: Program) -> None:
        setups = [spec.Scales()] * self._config.cores
        for command in program.commands:
            kind = type(command)
            if isinstance(command, spec.Scales):
                setups[command.core] = command
            elif isinstance(command, spec.Mma):
                self._sample_scales(command, setups[command.core])
            points = self._groups[kind].points.items()
            self.coverage.sample({_point(kind, name): read(command) for name, (read, _) in points})
            for giver in (queue for queue in Queue if command.wait >> queue & 1):
                self.coverage.sample(token=(giver, command.queue))

    def _sample_scales(self, command: spec.Mma, setup: spec.Scales) -> None:
        if (mode := command.mode_after(setup, self._config)).is_scaled:
            is_whole = command.depth == self._config.mma_line_bytes
            points = {"mode": mode, "weights": mode.a, "whole_depth": is_whole}
            points["accumulate"] = command.accumulate
            self.coverage.sample({f"scaled.{name}": value for name, value in points.items()})

    def sample_run(self, run: Run, memory: MemoryModel, ring_slots: int) -> None:
        pace = {"memory.latency": memory.latency, "memory.stalls": memory.stall > 0}
        self.coverage.sample(pace | {"ring.wraps": len(run.program) > ring_slots})
        for cause in (cause for cause, cycles in (run.stalls or {}).items() if cycles):
            self.coverage.sample(stall=cause)
        self.sample_behaviour(memory, "program")

    def sample_behaviour(self, memory: MemoryModel, scenario: str) -> None:
        for name in memory.options or ["plain"]:
            self.coverage.sample({"memory.behaviour": name, "scenario": scenario})


def _point(kind: type[Command], name: str) -> str:
    return f"{kind.__name__.lower()}.{name}"


def _field(name: str, bins: Any = _FLAG) -> dict[str, Any]:
    return {name: (lambda command: getattr(command, name), bins)}


def _loops(*names: str) -> dict[str, Any]:
    """Which of the loops turn: a command may hit several bins."""
    bins = {name: lambda counts, n=n: counts[n] > 1 for n, name in enumerate(names)}
    return {"loop": (lambda c: c.counts, {"none": lambda counts: max(counts) == 1, **bins})}


def _strides(name: str) -> dict[str, Any]:
    """The signs of the strides of the loops that turn."""

    def signs(command: Any) -> Iterator[int]:
        for count, stride in zip(command.counts, getattr(command, name), strict=False):
            if count > 1:
                yield (stride > 0) - (stride < 0)

    named = {"negative": -1, "zero": 0, "positive": 1}
    bins = {label: lambda found, sign=sign: sign in found for label, sign in named.items()}
    return {name: (lambda command: set(signs(command)), bins)}


def _against(size: int) -> dict[str, Any]:
    """A number of elements, for hardware that takes `size` at a time."""
    ragged = {"part": range(1, size), "ragged": lambda n: n > size and n % size} if size > 1 else {}
    return {"whole": size, "several": lambda n: n > size and n % size == 0, **ragged}


def _tile_side(size: int) -> dict[str, Any]:
    return {"whole": size, **({"part": range(1, size)} if size > 1 else {})}


def _transfer(config: Config) -> _Group:
    beat, aligned = config.bus_bytes, {"aligned": 0, "unaligned": lambda offset: offset > 0}
    burst = _BURST_BEATS * beat
    lengths = {"under a beat": range(beat), "a burst": range(beat, burst + 1)}
    points = {
        "start": (lambda c: c.memory % beat, aligned),
        "end": (lambda c: (c.memory + c.length) % beat, aligned),
        "scratchpad": (lambda c: c.scratchpad % config.word_bytes, aligned),
        "length": (lambda c: c.length, lengths | {"bursts": lambda n: n > burst}),
        "crosses_page": (lambda c: c.memory % PAGE_BYTES + c.length > PAGE_BYTES, _FLAG),
        **_loops("3", "2", "1", "0"),
        **_strides("memory_strides"),
        **_strides("scratchpad_strides"),
    }
    return _Group(points, [("start", "end"), ("start", "scratchpad"), ("start", "length")])


def _load(config: Config) -> _Group:
    group = _transfer(config)
    return _Group({**group.points, **_field("fill")}, [*group.crosses, ("fill", "length")])


def _product() -> dict[str, Any]:
    return {
        "rows": (lambda c: math.prod(c.counts[4:]), {"one": 1, "more": lambda n: n > 1}),
        **_field("accumulate"),
        **_loops("block", "k2", "k1", "k0", "m1", "m0"),
        **_strides("input_strides"),
        **_strides("weight_strides"),
    }


def _matrix(config: Config) -> _Group:
    families = [(name, f"u{name}") for name in config.array_formats]
    pairs = [pair for family in families for pair in itertools.product(family, repeat=2)]
    types = {" by ".join(pair): tuple(Element[name.upper()] for name in pair) for pair in pairs}
    points = {
        "types": (lambda c: (c.input_type, c.weight_type), types),
        **_field("depth", _tile_side(config.pe_rows)),
        **_field("width", _tile_side(config.pe_cols)),
        **_field("transposed"),
        **_field("column_zeros"),
        **_product(),
    }
    crosses = [("depth", "width"), ("rows", "accumulate"), ("types", "transposed")]
    return _Group(points, [*crosses, ("column_zeros", "width")])


def _mma(config: Config) -> _Group:
    points = {
        **_field("mode", spec.mma_modes(config)),
        "whole_depth": (lambda c: c.depth == config.mma_line_bytes << c.sparse, _FLAG),
        **_field("width", {"whole": config.cols, "part": range(config.cols)}),
        **_product(),
    }
    crosses = [("rows", "accumulate"), ("whole_depth", "accumulate")]
    size = INSTRUCTION_BITS // 8
    if (count := -(-config.mma_line_bytes // size)) > 1:
        # A vector is several of a GPU's instructions, and its last may end in any of them.
        points["instructions"] = (lambda c: -(-c.depth // (size << c.sparse)), range(1, count + 1))
        crosses.append(("instructions", "accumulate"))
    if config.weight_formats:
        tiles = ["plain", *spec.packed_elements(config)]
        results = [Element(x.code) for x in EXPANDED_FORMATS if x.name in config.formats]
        points["tiles"] = (lambda c: c.weight_type if c.expands else "plain", tiles)
        points["expands_to"] = (lambda c: c.input_type if c.expands else None, results)
        crosses += [("tiles", "rows"), ("tiles", "whole_depth"), ("tiles", "accumulate")]
    return _Group(points, crosses)


def _scales(config: Config) -> _Group:
    signs = {"negative": lambda n: n < 0, "zero": 0, "positive": lambda n: n > 0}
    points = _field("scale_type", [Element(format.code) for format in SCALE_FORMATS])
    points |= _field("column_zeros") | _field("scales", signs) | _field("zeros", signs)
    if config.scaled_modes:
        points |= _field("fp4_format", spec.fp4_formats(config))
    if "mxfp8" in config.formats:
        points |= _field("scaled_fp8")
    return _Group(points, [("scale_type", "column_zeros")])


def _seed(config: Config) -> _Group:
    points = _field("width", _tile_side(config.cols)) | _field("half_sums")
    return _Group(points | _loops("block", "m1", "m0"), [("width", "half_sums")])


def _setup(config: Config) -> _Group:
    shifts = {"0": 0, "1": 1, "2 to 31": range(2, 32), "32 to 63": range(32, 64)}
    widest = spec.Setup()
    clamps = {"clamps": (lambda c: (c.low, c.high) != (widest.low, widest.high), _FLAG)}
    ties = {
        "often_ties": (
            lambda c: 8 * c.multiplier % (1 << c.shift) == 0 < c.multiplier % (1 << c.shift),
            _FLAG,
        )
    }
    return _Group(_field("shift", shifts) | _field("sum_shift", shifts) | clamps | ties)


def _lut_setup(config: Config) -> _Group:
    zeros = {"negative": range(-256, 0), "not negative": range(256)}
    return _Group(_field("lut_signed") | _field("lut_zero", zeros), [("lut_signed", "lut_zero")])


def _vector(config: Config) -> _Group:
    types = list(spec.VECTOR_ELEMENT_BYTES)
    combines = [x for x in spec.Combine if config.activation_unit or x != spec.Combine.MULTIPLY]
    holds = {"holds_other": (lambda c: c.holds_other and c.counts[2] > 1, _FLAG)}
    points = {
        "source": (lambda c: "sums" if c.from_accumulators else c.source_type, ["sums", *types]),
        "window": (lambda c: math.prod(c.counts[3:]) > 1, _FLAG),
        "in_place": (lambda c: not c.from_accumulators and c.source == c.target, _FLAG),
        **_field("target_type", types),
        **_field("reduction", spec.Reduction),
        **_field("combine", combines),
        **(holds if config.activation_unit else {}),
        **_field("per_channel"),
        **(_field("transposed") if spec.lanes_can_transpose(config) else {}),
        **_field("channels", _against(config.byte_lanes)),
        **_loops("o2", "o1", "o0", "w1", "w0"),
        **_strides("source_strides"),
    }
    crosses = [("source", "target_type"), ("reduction", "window"), ("combine", "per_channel")]
    return _Group(points, crosses)


def _transpose(config: Config) -> _Group:
    points = {
        "bytes": (lambda c: 1 << c.log_size, [1, 2, 4]),
        "whole_height": (lambda c: c.height << c.log_size == config.transposer_bytes, _FLAG),
        "whole_width": (lambda c: c.width << c.log_size == config.transposer_bytes, _FLAG),
        **_loops("3", "2", "1", "0"),
    }
    return _Group(points, [("whole_height", "whole_width")])


def _depthwise(config: Config) -> _Group:
    taps, lanes = config.taps_per_cycle, config.byte_lanes
    several = {"1": 1, "more": lambda n: n > 1}
    points = {
        "steps": (lambda c: -(-math.prod(c.kernel) // taps), several),
        "strided": (lambda c: math.prod(c.stride) > 1, _FLAG),
        "gaps": (
            lambda c: any(np.greater(c.stride, c.kernel) & np.greater(c.counts[1:], 1)),
            _FLAG,
        ),
        "wraps": (lambda c: c.counts[0] * math.prod(c.patch) > spec.LINE_BUFFER_PIXELS, _FLAG),
        **_field("source_type", spec.DEPTHWISE_ELEMENTS),
        **_field("weight_type", spec.DEPTHWISE_ELEMENTS),
        **_field("target_type", list(spec.VECTOR_ELEMENT_BYTES)),
        **_field("column_zeros"),
        **_field("per_channel"),
        **_loops("groups", "rows", "columns"),
        **_strides("source_strides"),
    }
    if taps > 1:
        points["idle_taps"] = lambda c: math.prod(c.kernel) % taps > 0, _FLAG
    if (most := spec.depthwise_group(config, Element.INT8)) > 1:
        points |= _field("multiplier", several)
    if most > lanes:
        points["both_halves"] = lambda c: c.last_group * c.multiplier > lanes, _FLAG
    return _Group(points, [("steps", "strided"), ("column_zeros", "per_channel")])


def _float(config: Config) -> _Group:
    in_scratchpad = [source for source in Source if source != Source.ACCUMULATORS]
    points = {
        **_field("operation", choices_of(spec.Float, "operation")),
        **_field("function", choices_of(spec.Float, "function")),
        **_field("a_source", Source),
        **_field("b_source", in_scratchpad),
        **_field("c_source", in_scratchpad),
        **_field("a_type", spec.float_elements(config)),
        **_field("target_type", spec.float_elements(config)),
        **_field("channels", _against(config.fp32_lanes)),
        **_field("channels_outermost"),
        **_loops("1", "0"),
    }
    return _Group(points, [("b_source", "c_source"), ("a_source", "channels_outermost")])


def _extended_float(config: Config) -> _Group:
    def of_reduction(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda command: read(command) if command.reduction else None

    lanes, flag = config.fp32_lanes, {"no": False, "yes": True, "no reduction": None}
    ways = {"no reduction": None, "fewer than lanes": -1, "as many as lanes": 0, "more": 1}
    if lanes == 1:
        del ways["fewer than lanes"]
    points = {
        **_field("operation", spec.Operation),
        **_field("function", spec.Function),
        **_field("reduction", spec.FloatReduction),
        "ways": (of_reduction(lambda c: np.sign((1 << c.log_ways) - lanes)), ways),
        "whole_rounds": (of_reduction(lambda c: c.channels % (1 << c.log_ways) == 0), flag),
        "lanes_full": (
            of_reduction(lambda c: c.counts[1] == rows_at_once(config, 1 << c.log_ways)),
            flag,
        ),
        **(_field("neighbours") if lanes >= NEIGHBOURS else {}),
        **_loops("1", "0"),
    }
    return _Group(points)


def _float_depthwise(config: Config) -> _Group:
    outputs = {
        "too few to hide the adder": range(1, REDUCTION_RECURRENCE),
        "more": range(REDUCTION_RECURRENCE, PARTIALS_PER_LANE),
        "the most": PARTIALS_PER_LANE,
    }
    points = {
        "outputs": (lambda c: math.prod(c.counts), outputs),
        "taps": (lambda c: math.prod(c.kernel), {"1": 1, "more": lambda n: n > 1}),
        **_field("source_type", spec.float_elements(config)),
        **_field("weight_type", spec.float_elements(config)),
        **_field("channels", _against(config.fp32_lanes)),
        **_loops("rows", "columns"),
        **_strides("source_strides"),
    }
    return _Group(points, [("outputs", "taps")])


def _scope(config: Config) -> _Group:
    least_counts = {"0": 0, "small": range(1, 1 << 10), "large": lambda n: n >= 1 << 10}
    points = _field("base", list(range(MEMORY_BASES))) | _field("least_count", least_counts)
    return _Group(points, [("base", "least_count")])


_GROUPS: dict[type[Command], Callable[[Config], _Group]] = {
    spec.Load: _load,
    spec.Store: _transfer,
    spec.Matrix: _matrix,
    spec.Mma: _mma,
    spec.Seed: _seed,
    spec.Scales: _scales,
    spec.Setup: _setup,
    spec.LutSetup: _lut_setup,
    spec.Vector: _vector,
    spec.Transpose: _transpose,
    spec.Depthwise: _depthwise,
    spec.Float: _float,
    spec.ExtendedFloat: _extended_float,
    spec.FloatDepthwise: _float_depthwise,
    spec.Scope: _scope,
}
