"""A strategy for legal programs that no compiler would write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.commands import (
    COMMANDS,
    Command,
    Depthwise,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    LutSetup,
    Matrix,
    Mma,
    Scales,
    Scope,
    Seed,
    Setup,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.testbench.arena import Arena
from weftcore.testbench.commands import in_order
from weftcore.testbench.mma_commands import MmaCommandSource

_SEEDS = st.integers(0, 2**32 - 1)
_LONGEST_RUN = 8
# Bits to keep and to set in each byte. Nearly all sums of random floats are infinite or NaN;
# the later masks make them small, or near one.
NEAR_ONE = (0xBF, 0x3C)
_MASKS = ((0xFF, 0x00), (0xBF, 0x00), (0xBF, 0x30), NEAR_ONE)


@dataclass(frozen=True, repr=False)
class CommandStream:
    """`program` fills the on-chip memories from `memory`, runs the commands of `body` from the
    position `body_start`, and stores all that they can have changed. So `memory` after it is the
    whole result.
    """

    program: Program
    memory: NDArray[np.uint8]
    body: Sequence[Command]
    body_start: int

    def __repr__(self) -> str:
        lines = str(Program.from_commands(self.program.config, self.body)).splitlines()
        return "\n".join(line for line in lines if not line.startswith("."))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """hypothesis would list the fields of a dataclass."""
        printer.text(repr(self))


def command_kinds(config: Config) -> list[type[Command]]:
    """Those that a unit of the configuration runs. No unit runs a Scope."""
    has_mma = config.mma is not None
    has = {Matrix: config.has_array, Mma: has_mma, Seed: has_mma}
    has |= dict.fromkeys((Float, ExtendedFloat, FloatDepthwise), config.has_floats)
    has |= {Scales: config.has_scales, LutSetup: config.activation_unit}
    has[Depthwise] = config.taps_per_cycle > 0
    return [kind for kind in COMMANDS.values() if has.get(kind, kind is not Scope)]


@st.composite
def command_streams(
    draw: st.DrawFn,
    config: Config | str,
    kinds: Sequence[type[Command] | str] | None = None,
    *,
    max_runs: int = 16,
) -> CommandStream:
    """Runs of commands of one kind each, with every field in play, in so small a space that they
    keep meeting. A failure shrinks to the runs that it needs, and those to their first commands.
    """
    config = Config.resolve(config)
    known = {kind.__name__.lower(): kind for kind in command_kinds(config)}
    names = [kind if isinstance(kind, str) else kind.__name__ for kind in kinds or known]
    if lacking := [name for name in names if name.lower() not in known]:
        raise Error(f"{config} has no hardware for {lacking[0]} commands, only {', '.join(known)}")
    wanted = [known[name.lower()] for name in names]
    arena = Arena(config, draw(_SEEDS))
    masks = draw(st.sampled_from(_MASKS if config.mma else _MASKS[:1]))
    runs = st.tuples(st.sampled_from(wanted), _SEEDS, st.integers(1, _LONGEST_RUN))
    least = draw(st.integers(1, max(max_runs // 2, 1)))
    chosen = draw(st.lists(runs, min_size=least, max_size=max_runs))
    body = [command for run in chosen for command in run_of(config, arena, *run)]
    return stream_of(config, arena, body, masks)


def stream_of(
    config: Config, arena: Arena, body: Sequence[Command], masks: tuple[int, int] = _MASKS[0]
) -> CommandStream:
    memory = arena.contents & np.uint8(masks[0]) | np.uint8(masks[1])
    start, end = Program(config), Program(config)
    arena.initialize(start)
    arena.save(end)
    commands = in_order([*start.commands, *body, *end.commands])
    return CommandStream(Program.from_commands(config, commands), memory, body, len(start))


def run_of(
    config: Config,
    arena: Arena,
    kind: type[Command],
    seed: int,
    count: int,
    make_source: Callable[..., MmaCommandSource] = MmaCommandSource,
) -> list[Command]:
    """`count` commands of a kind, with those that they need around them."""
    if kind is not Mma:
        source = make_source(config, seed, **arena.ranges)
        setup = source.vector_setup() if kind in (Vector, Depthwise) else []
        return setup + source.commands(count, [kind])
    local = arena.ranges["scratchpad"]
    operands, saved = local[: len(local) // 2], local[len(local) // 2 :]
    source = make_source(config, seed, **arena.ranges | {"scratchpad": operands})
    return [Setup(), *source.products(count, saved)]
