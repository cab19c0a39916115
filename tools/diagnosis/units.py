"""The parts of the RTL that a difference is traced to."""

from typing import NamedTuple

from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    Load,
    LutSetup,
    Matrix,
    Mma,
    Scales,
    Seed,
    Setup,
    Store,
    Transpose,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.sim.analyser import in_core

_SHARED = ("arbiter", "front_end", "registers")


class Unit(NamedTuple):
    """`instances` are its blocks in the RTL, and then those that feed it. `part` stands for the
    copies that serve one column or lane, whose number goes in its braces.
    """

    name: str
    made_of: str
    sources: tuple[str, ...]
    instances: tuple[str, ...]
    part: str | None = None

    def paths(self, config: Config, core: int, part: int | None) -> list[str]:
        """Patterns for `fnmatch`, from the accelerator down."""
        own = [self.part.format(part)] if self.part and part is not None else []
        return [
            each if each.startswith(_SHARED) else in_core(config, core, each)
            for each in (self.instances[0], *own, *self.instances[1:])
        ]


def _transfer(name: str, block: str) -> Unit:
    sources = (f"lsu/{block}.py", "lsu/realigner.py", "lsu/burst_splitter.py")
    instances = (f"lsu.{block}", f"lsu.{block}.realigner", f"lsu.{block}.splitter", "lsu")
    return Unit(name, "its burst splitter, realigner and bus port", sources, instances)


SCHEDULER = Unit(
    "scheduler",
    "the dispatcher, the queues and the tokens",
    ("control/",),
    ("scheduler", "scheduler.dispatcher", "scheduler.tokens", "scheduler.*_queue", "front_end.*"),
)
FRONT_END = Unit(
    "front end",
    "the ring reader, and among several cores the distributor and its barrier",
    ("control/",),
    ("front_end", "front_end.*", "scheduler.dispatcher", "lsu"),
)
ARBITER = Unit("arbiter", "the cores' shared bus port", ("lsu/arbiter.py",), ("arbiter", "lsu"))
SCRATCHPAD = Unit("scratchpad", "its banks and their ports", ("memories/",), ("scratchpad",))
ACCUMULATORS = Unit("accumulators", "both halves", ("memories/",), ("accumulators",))
# Shown when no command differs.
CONTROL = Unit("control", "the registers and counters", (), ("registers", "counters", "front_end"))

_INTEGER_LANES = Unit(
    "integer lanes",
    "the vector unit's integer path",
    ("vector/lane.py", "vector/rounding.py", "vector/integer_path.py", "vector/addresses.py"),
    ("vector.integer_path", "vector.integer_path.addresses", "vector.buffers", "vector"),
    "vector.integer_path.lane_{}",
)
_EXPANDER = Unit(
    "MMA unit with its weight expander",
    "its blocks, the expander's lanes and the sequencer that feeds them",
    ("matrix/expander.py", "matrix/expansion_lane.py", "matrix/", "mma/"),
    ("matrix.sequencer.expander", "matrix.mma_engine", "matrix.sequencer"),
    "matrix.mma_engine.unit.dot_{}_0*",
)
_FLOAT_LANES = Unit(
    "float lanes",
    "the vector unit's float path",
    ("vector/floats/", "mma/ieee.py"),
    ("vector.float_path", "vector.float_path.addresses", "vector"),
    "vector.float_path.lane_{}",
)
_BY_COMMAND: dict[type[Command], Unit] = {
    Load: _transfer("load unit", "loader"),
    Store: _transfer("store unit", "storer"),
    Matrix: Unit(
        "systolic array",
        "its PEs and the sequencer that feeds them",
        ("array/", "matrix/"),
        ("matrix.array_engine", "matrix.array_engine.array", "matrix.sequencer"),
        "matrix.array_engine.array.pe_*_{}",
    ),
    Mma: Unit(
        "MMA unit",
        "its blocks and the sequencer that feeds them",
        ("mma/", "matrix/"),
        (
            "matrix.mma_engine",
            "matrix.mma_engine.unit",
            "matrix.mma_engine.unit.fp64*",
            "matrix.sequencer",
        ),
        "matrix.mma_engine.unit.dot_{}_0*",
    ),
    Seed: Unit(
        "accumulator preload",
        "in the matrix unit",
        ("matrix/preload.py",),
        ("matrix.preload", "matrix"),
    ),
    Scales: _EXPANDER,
    Setup: _INTEGER_LANES,
    LutSetup: _INTEGER_LANES,
    Vector: _INTEGER_LANES,
    Depthwise: Unit(
        "depthwise unit",
        "its taps, and the integer lanes behind them",
        ("vector/depthwise/", "vector/integer_path.py", "vector/lane.py"),
        ("vector.depthwise_path", "vector.integer_path", "vector"),
    ),
    Float: _FLOAT_LANES,
    ExtendedFloat: _FLOAT_LANES,
    FloatDepthwise: _FLOAT_LANES,
    Transpose: Unit(
        "transposer",
        "with the vector unit's block buffers",
        ("vector/transposer.py", "vector/block_buffers.py"),
        ("vector.transposer", "vector.buffers", "vector"),
    ),
}


def unit_of(command: Command | None) -> Unit:
    """A command that is skipped, unknown or a Scope gets no further than the scheduler."""
    if isinstance(command, Mma) and command.expands:
        return _EXPANDER
    return _BY_COMMAND.get(type(command), SCHEDULER) if command else SCHEDULER
