"""What all commands share."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import ClassVar

from weftcore.golden.spec import formats
from weftcore.golden.spec.config import MOST_CORES, Config
from weftcore.golden.spec.encoding import flag, number

COMMAND_SET_VERSION = 2
COMMAND_BYTES = 64
OPCODE_BITS = 8
CORE_BITS = (MOST_CORES - 1).bit_length()
MEMORY_ADDRESS_BITS = 32
LOCAL_ADDRESS_BITS = 24
ACCUMULATOR_ADDRESS_BITS = 16
COUNT_BITS = 16
# Tokens that one queue may have signalled to another, in ring order, ahead of the waits for them.
MOST_TOKENS = 255


class Queue(IntEnum):
    """A queue's number is its bit in `wait` and `signal`."""

    LOAD = 0
    MATRIX = 1
    VECTOR = 2
    STORE = 3


class Element(IntEnum):
    """How the bytes of an operand are read. A byte of INT4 or UINT4 holds two values. E3M2,
    E2M3 and E2M1 occur only with block scales.
    """

    FP16 = formats.FP16.code
    BF16 = formats.BF16.code
    TF32 = formats.TF32.code
    FP64 = formats.FP64.code
    E4M3 = formats.E4M3.code
    E5M2 = formats.E5M2.code
    INT8 = formats.INT8.code
    UINT8 = formats.UINT8.code
    INT4 = formats.INT4.code
    UINT4 = formats.UINT4.code
    FP32 = formats.FP32.code
    INT32 = formats.INT32.code
    E3M2 = formats.E3M2.code
    E2M3 = formats.E2M3.code
    E2M1 = formats.E2M1.code

    @cached_property
    def format(self) -> formats.Format:
        return formats.ALL_FORMATS[self.name.lower()]


@dataclass(frozen=True, kw_only=True)
class Command:
    """The opcode takes the first byte, and the fields follow. Bits after the last are ignored.

    A command starts when it can take one token from each queue in `wait`. When all its effects
    are visible, it gives one token to each queue in `signal`. The commands of one queue take
    effect in order. A wait must be matched by a signal earlier in the ring, so that tokens cannot
    deadlock. A command's bit for its own queue is ignored.

    Each core has its own queues, tokens, scratchpad and accumulators. Only a `barrier` orders the
    commands of different cores: its command, and all after it, start once all before it have
    finished. A device with one core has no barrier.
    """

    opcode: ClassVar[int]
    queue: ClassVar[Queue]

    wait: int = number(len(Queue), "queues to take a token from")
    signal: int = number(len(Queue), "queues to give a token to")
    core: int = number(CORE_BITS, "the core that runs the command")
    barrier: int = flag("wait until every earlier command of every core has finished")

    @property
    def givers(self) -> tuple[Queue, ...]:
        """The queues that it takes a token from."""
        return _other_queues(self.queue, self.wait)

    @property
    def takers(self) -> tuple[Queue, ...]:
        """The queues that it gives a token to."""
        return _other_queues(self.queue, self.signal)

    def illegal_header(self, config: Config) -> str | None:
        """As `illegal_field`, of the fields that all commands have."""
        return first_illegal(
            core=self.core < config.cores, barrier=not self.barrier or config.cores > 1
        )

    def illegal_field(self, config: Config) -> str | None:
        """The field, if any, for which the device stops with ILLEGAL_COMMAND.

        It is the opcode where the configuration lacks the command's hardware.
        """
        return None


@cache
def _other_queues(own: Queue, mask: int) -> tuple[Queue, ...]:
    return tuple(queue for queue in Queue if queue != own and mask >> queue & 1)


def first_illegal(**is_legal: bool) -> str | None:
    if all(is_legal.values()):
        return None
    return next(name for name, legal in is_legal.items() if not legal)
