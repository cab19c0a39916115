"""Consecutive Mma commands, which numpy computes much sooner as one matmul."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine.region import Region
from weftcore.golden.mma.gemm import product
from weftcore.golden.mma.operands import Operands
from weftcore.golden.spec.formats import FP16, Mode
from weftcore.golden.spec.gpus import Gpu

_MOST_WAITING_BYTES = 1 << 22
# Gives a copy of an operand, as the scratchpad holds it now.
Reader = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class ChainTarget:
    """The first `width` of each row in `region`, whose view `words` is [block, m, word]."""

    gpu: Gpu
    mode: Mode
    region: Region
    width: int
    words: NDArray[np.int32] = field(compare=False)

    @property
    def values(self) -> NDArray[Any]:
        """[block, m, n]"""
        typed = self.words.view(self.mode.accumulator.dtype)
        return (typed[..., ::2] if self.mode.accumulator == FP16 else typed)[..., : self.width]

    @cached_property
    def whole_terms(self) -> int:
        """A multiple of this many products ends on an instruction and on a block."""
        return math.lcm(self.mode.instruction_terms, self.gpu.block_length(self.mode.wider))

    def write(self, values: NDArray[Any]) -> None:
        self.values[...] = values
        if self.mode.accumulator == FP16:
            self.words[...] &= 0xFFFF


class Chain:
    """Operands that have been read, and wait to be added. `close` it to update the accumulators."""

    def __init__(self) -> None:
        self._target: ChainTarget | None = None
        self._tiles: list[NDArray[Any]] = []
        self._rows: list[NDArray[Any]] = []

    def extend(self, target: ChainTarget, read_tiles: Reader, read_rows: Reader) -> None:
        """The tiles are [block, n, k], and the rows [block or 1, m, k]."""
        tiles, rows = read_tiles(), read_rows()
        if self._target and not (target == self._target and len(rows) == len(self._rows[0])):
            self.close()
        self._target = target
        self._tiles.append(tiles)
        self._rows.append(rows)
        # The next command begins a block of its own, and does not complete this one.
        is_ragged = tiles.shape[-1] % target.whole_terms
        if is_ragged or len(self._tiles) * (tiles.nbytes + rows.nbytes) > _MOST_WAITING_BYTES:
            self.close()

    def close(self) -> None:
        if not (target := self._target):
            return
        a = np.concatenate(self._tiles, axis=-1)
        b = np.concatenate(self._rows, axis=-1).swapaxes(1, 2)
        c = target.values.swapaxes(1, 2)
        self._target, self._tiles, self._rows = None, [], []
        shape = blocks, n, m = c.shape
        if len(b) == 1:
            # As one tall matrix, which numpy works through sooner.
            a, c = a.reshape(1, blocks * n, -1), c.reshape(1, blocks * n, m)
        d = product(target.gpu, Operands(target.mode, a, b, c, None, shape))
        target.write(d.swapaxes(1, 2))
