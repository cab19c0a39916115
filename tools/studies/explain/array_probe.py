"""Records the registers of the systolic array, cycle by cycle, in Amaranth's simulator."""

from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Fragment

from weftcore.golden.spec.config import Config
from weftcore.hdl import Accelerator
from weftcore.hdl.memories.accumulators import SUM_BITS

# Of all frames together. It keeps a page near a megabyte.
_MOST_CELLS = 60_000
_LEAST_FRAMES = 200


@dataclass(frozen=True)
class Frame:
    """One cycle. `cells[r][c]` is the operand at that cell, its weight, its spare weight, its
    product register, its sum register and its swap input.

    `row` counts the rows that the array has taken, if it takes one now. `sums` leave the array,
    and `write` is an accumulator row with its new sums.
    """

    cycle: int
    cells: list[list[list[int]]]
    row: int | None
    loads_tile: bool
    sums: list[int] | None
    write: tuple[int, list[int]] | None


class ArrayProbe:
    """Watches core 0 from its first weight vector on, and skips the cycles in which it idles."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._most_frames = most_frames(config)
        self._rows_taken = 0
        self.frames: list[Frame] = []
        self.is_cut_short = False

    def attach(self, accelerator: Accelerator, design: Fragment) -> None:
        config, core = self._config, ["core_0"] * (self._config.cores > 1)
        engine = descend(design, "accelerator", *core, "matrix", "array_engine")
        array = descend(engine, "array")
        self._cycle = accelerator.trace.cycle
        self._array, self._accumulators = array.origins[0], engine.origins[0].accumulators
        cells = [
            [descend(array, f"pe_{r}_{c}") for c in range(config.pe_cols)]
            for r in range(config.pe_rows)
        ]
        self._enable = cells[0][0].origins[0].enable
        self._signals = [[_signals_of(cell) for cell in row] for row in cells]

    def sample(self, ctx: Any) -> None:
        array, memory = self._array, self._accumulators
        loads_tile = bool(ctx.get(array.weights.valid))
        has_sums, is_writing = ctx.get(array.sums.valid), ctx.get(memory.write)
        if not (loads_tile or (self.frames and (ctx.get(self._enable) or has_sums or is_writing))):
            return
        if len(self.frames) == self._most_frames:
            self.is_cut_short = True
            return
        columns, takes_row = range(self._config.pe_cols), ctx.get(array.inputs.valid)
        totals = [memory.write_sums.word_select(n, SUM_BITS).as_signed() for n in columns]
        frame = Frame(
            cycle=ctx.get(self._cycle),
            cells=[[list(map(ctx.get, cell)) for cell in row] for row in self._signals],
            row=self._rows_taken if takes_row else None,
            loads_tile=loads_tile,
            sums=[ctx.get(array.sums.p.values[n]) for n in columns] if has_sums else None,
            write=(ctx.get(memory.write_row), list(map(ctx.get, totals))) if is_writing else None,
        )
        self.frames.append(frame)
        self._rows_taken += takes_row


def descend(fragment: Any, *names: str) -> Any:
    for name in names:
        fragment = fragment.find_subfragment(name)
    return fragment


def registers_of(cell: Any) -> dict[str, Any]:
    """Some have no port, so they are found among what the clock drives."""
    return {signal.name: signal for signal in cell.statements["sync"]._lhs_signals()}


def most_frames(config: Config) -> int:
    return max(_MOST_CELLS // (config.pe_rows * config.pe_cols), _LEAST_FRAMES)


def _signals_of(cell: Any) -> list[Any]:
    ports = cell.origins[0]
    registers = registers_of(cell)
    weight, product = registers["weight"], registers["product"]
    return [ports.west.operand, weight, ports.shadow, product, ports.south.sum, ports.west.swap]
