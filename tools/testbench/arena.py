"""Where random commands work."""

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.operands import AccumulatorView
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.config import Config

# No AXI burst crosses a multiple of this.
PAGE_BYTES = 4096
# Its memory is three times as large, and must end before the ring of a check.
_MOST_BYTES = 96 << 10


class Arena:
    """A part of each memory, so small that commands keep meeting. It straddles a page of memory,
    and lies at the start, the middle or the end of the scratchpad and of the accumulators.
    It has up to `size` bytes of the one, and `most_rows` of the other.
    """

    def __init__(
        self, config: Config, seed: int, size: int | None = None, most_rows: int = 24
    ) -> None:
        random = np.random.default_rng(seed)

        def part(size: int, whole: int) -> range:
            size = min(size, whole)
            start = (whole - size) * int(random.integers(3)) // 2
            return range(start, start + size)

        size = size or min(12 * config.word_bytes * max(config.word_bytes, 8), _MOST_BYTES)
        local = part(size, config.scratchpad_bytes)
        if not config.has_array:
            # The accumulators are then preloaded from the arena's own bytes.
            most_rows = min(most_rows, len(local) // (4 * config.accumulator_cols))
        rows = part(most_rows, config.accumulator_rows)
        page = (len(local) // PAGE_BYTES + 2) * PAGE_BYTES
        memory = range(page - len(local), page + len(local))
        self.ranges = {"memory": memory, "scratchpad": local, "rows": rows}
        self._local = Program(config).scratchpad(len(local), np.uint8, address=local.start)
        self._saved = View.dense(memory.stop, [len(local)], np.uint8)
        self._sums = AccumulatorView(rows.start, (len(rows), config.accumulator_cols))
        self._saved_sums = View.dense(self._saved.bounds[1], self._sums.shape, np.int32)
        end = self._saved_sums.bounds[1]
        self.contents: NDArray[np.uint8] = random.integers(0, 256, end, np.uint8)

    def initialize(self, program: Program) -> None:
        """The on-chip memories start with junk, which differs between the model and the RTL."""
        rows, columns = self._sums.shape
        program.load(self._local, self._saved)
        if program.config.has_array:
            column, row = self._local[:rows, None], self._local[None, -program.config.pe_cols :]
            program.matrix(column, row, at=self._sums.row)
        else:
            words = program.scratchpad((rows, columns), np.int32, address=self._local.address)
            program.seed(words, at=self._sums.row)

    def save(self, program: Program) -> None:
        program.store(self._saved, self._local)
        sums = program.scratchpad(self._sums.shape, np.int32, address=0)
        program.vector(sums, self._sums)
        program.store(self._saved_sums, sums)
