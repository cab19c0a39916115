"""The state of one core."""

from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine.chain import Chain
from weftcore.golden.machine.region import accumulator_blocks
from weftcore.golden.machine.storage import Effect
from weftcore.golden.machine.tokens import Tokens
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    Element,
    Mma,
    Product,
    Scales,
    Seed,
    Setup,
    decode,
)
from weftcore.golden.spec.config import Config


class Core:
    """`scratchpad` and `accumulators` start with the same junk every time, none of it zero, so that
    a program which reads what it never wrote gives a wrong result. `undefined_sums` marks the
    accumulators' words in which the device may hold something else.
    """

    def __init__(self, config: Config, number: int) -> None:
        self.config = config
        junk = np.random.default_rng(number)
        self.scratchpad = junk.integers(1, 256, config.scratchpad_bytes, np.uint8)
        shape = config.accumulator_rows, 4 * config.accumulator_cols
        self.accumulators = junk.integers(1, 256, shape, np.uint8).view(np.int32)
        self.undefined_sums = np.zeros(self.accumulators.shape, np.bool_)
        self.chain = Chain()
        self.reset()

    def reset(self) -> None:
        self.tokens = Tokens()
        self.scales = Scales()
        self.lut: NDArray[np.int64] | None = None
        self.setup = cast(Setup, decode(bytes([Setup.opcode]).ljust(COMMAND_BYTES, b"\0")))

    def mark_undefined(self, command: Product | Seed) -> list[Effect]:
        blocks, *_, m1, m0 = command.counts
        marks = accumulator_blocks(command.accumulator, blocks, m1 * m0).view(self.undefined_sums)
        effects: list[Effect] = []
        if isinstance(command, Seed) or not command.accumulate:
            effects.append(partial(marks.fill, False))
        if isinstance(command, Mma):
            words = command.width << (command.weight_type == Element.FP64)
            unused = marks[-1, :, words : self.config.cols]
            effects += [partial(unused.fill, True)] if unused.size else []
        return effects
