"""The integer commands of the vector queue."""

from dataclasses import dataclass
from enum import IntEnum

from weftcore.golden.spec.commands.base import (
    ACCUMULATOR_ADDRESS_BITS,
    COUNT_BITS,
    LOCAL_ADDRESS_BITS,
    Command,
    Element,
    Queue,
    first_illegal,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import choice, count, flag, number

MULTIPLIER_BITS = 24
SHIFT_BITS = 6
TABLE_ENTRY_BYTES = 8
LUT_ENTRIES = 256
_LOCAL = LOCAL_ADDRESS_BITS
VECTOR_ELEMENT_BYTES = {Element.INT8: 1, Element.UINT8: 1, Element.INT32: 4}


def lanes_can_transpose(config: Config) -> bool:
    """Fewer lanes are so much slower than the transposer that a pass of its own costs little."""
    return 4 <= config.byte_lanes <= config.transposer_bytes


class Reduction(IntEnum):
    SUM = 0
    MAX = 1


class Combine(IntEnum):
    """What the vector unit does with its second operand."""

    NONE = 0
    ADD = 1
    SCALED_ADD = 2
    MULTIPLY = 3


@dataclass(frozen=True, kw_only=True)
class Setup(Command):
    """Set the constants of the vector commands that follow. After a reset they are all 0."""

    opcode = 4
    queue = Queue.VECTOR

    bias: int = number(32, "added before scaling", signed=True)
    multiplier: int = number(MULTIPLIER_BITS, "numerator of the scale", default=1)
    shift: int = number(SHIFT_BITS, "the scale is multiplier / 2**shift")
    zero: int = number(9, "added after scaling", signed=True)
    low: int = number(32, "lower bound", signed=True, default=-(1 << 31))
    high: int = number(32, "upper bound", signed=True, default=(1 << 31) - 1)
    first_multiplier: int = number(MULTIPLIER_BITS, "scaled add: weight of the first result")
    other_multiplier: int = number(MULTIPLIER_BITS, "scaled add: weight of the other operand")
    other_zero: int = number(9, "scaled add, multiply: zero point of the other", signed=True)
    sum_shift: int = number(SHIFT_BITS, "scaled add: both weights are over 2**sum_shift")
    sum_zero: int = number(9, "scaled add: added after scaling", signed=True)
    sum_low: int = number(9, "scaled add: lower bound", signed=True)
    sum_high: int = number(9, "scaled add: upper bound", signed=True)


@dataclass(frozen=True, kw_only=True)
class LutSetup(Setup):
    """As Setup, and give the vector commands that follow a look-up table, until the next Setup.

    The lanes copy the table's 256 bytes, so the scratchpad may change afterwards. It needs the
    `activation_unit`.
    """

    opcode = 14

    lut: int = number(_LOCAL, "address of the look-up table")
    lut_signed: int = flag("its entries are INT8, and not UINT8")
    lut_zero: int = number(9, "subtracted from an entry", signed=True)

    def illegal_field(self, config: Config) -> str | None:
        return first_illegal(opcode=config.activation_unit)


@dataclass(frozen=True, kw_only=True)
class Vector(Command):
    """Reduce, add, requantize and clamp, into the scratchpad.

    The five loops are (o2, o1, o0, w1, w0): three over outputs and two over a window. At each
    point, `channels` elements lie side by side. In the accumulators, channel c is in column
    c % cols of the row (c // cols) * block_stride further on, where cols is the larger of `cols`
    and `array_cols`. For each output and channel:

        x = the sum or maximum of the source over the window
        x = x + bias (+ other, with ADD), as a signed number modulo 2**32
        y = min(max(round(x * multiplier / 2**shift) + zero, low), high)

    Let wrap9 read the low 9 bits as a signed number. MULTIPLY needs the `activation_unit` and a
    window of one element, and its second step is:

        x = wrap9(x + bias) * wrap9(other - other_zero)

    After a LutSetup, y then becomes wrap9(lut[y % 256] - lut_zero). Last, with SCALED_ADD:

        s = wrap9(y) * first_multiplier + wrap9(other - other_zero) * other_multiplier
        y = min(max(round(s / 2**sum_shift) + sum_zero, sum_low), sum_high)

    Rounding is to nearest, ties to even. The target takes the low bytes of y. With `per_channel`,
    channel c has its own constants in the 8 bytes at `table` + 8 * c: bias in the first four,
    multiplier in the next three, and shift in the low 6 bits of the last.

    With `transposed`, o0 and the channels change places in the target: the outputs of o0 lie side
    by side, and its stride leads from one channel to the next. The target must have 8 bits, and
    o0 at most `transposer_bytes` trips. It needs from 4 to `transposer_bytes` integer lanes.

    No byte may be written twice. A byte that is written may be read only for that same output.
    """

    opcode = 5
    queue = Queue.VECTOR

    source: int = number(_LOCAL, "address, or row of the accumulators")
    other: int = number(_LOCAL, "address of the second operand")
    target: int = number(_LOCAL, "address of the result")
    table: int = number(_LOCAL, "address of the constants per channel")
    channels: int = count(COUNT_BITS, "elements side by side")
    counts: tuple[int, ...] = count(COUNT_BITS, "o2, o1, o0, w1, w0", repeat=5)
    source_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=5)
    other_strides: tuple[int, ...] = number(_LOCAL, "o2, o1, o0", signed=True, repeat=3)
    target_strides: tuple[int, ...] = number(_LOCAL, "o2, o1, o0", signed=True, repeat=3)
    block_stride: int = number(ACCUMULATOR_ADDRESS_BITS, "rows from one block to the next")
    source_type: Element = choice(4, Element.INT8, "type of the source; sums are always INT32")
    other_type: Element = choice(4, Element.INT8, "type of the second operand")
    target_type: Element = choice(4, Element.INT8, "type of the result")
    reduction: Reduction = choice(2, Reduction.SUM, "over the window")
    combine: Combine = choice(2, Combine.NONE, "use of the second operand")
    from_accumulators: int = flag("the source is in the accumulators")
    per_channel: int = flag("take bias, multiplier and shift from `table`")
    transposed: int = flag("write the results through the transposer")

    def lanes(self, config: Config) -> int:
        """The channels in a group: fewer if INT32 passes through the scratchpad."""
        types = [self.target_type] + [self.other_type] * (self.combine != Combine.NONE)
        is_wide = Element.INT32 in types + [self.source_type] * (not self.from_accumulators)
        return config.int32_lanes if is_wide else config.byte_lanes

    @property
    def holds_other(self) -> bool:
        """Whether the lanes read the second operand only once for all trips of o0."""
        return self.combine == Combine.MULTIPLY and self.other_strides[2] == 0

    def illegal_field(self, config: Config) -> str | None:
        can_multiply = config.activation_unit and tuple(self.counts[3:]) == (1, 1)
        is_block = self.target_type != Element.INT32 and self.counts[2] <= config.transposer_bytes
        return first_illegal(
            source_type=self.source_type in VECTOR_ELEMENT_BYTES,
            other_type=self.other_type in VECTOR_ELEMENT_BYTES,
            target_type=self.target_type in VECTOR_ELEMENT_BYTES,
            reduction=self.reduction in list(Reduction),
            combine=self.combine != Combine.MULTIPLY or can_multiply,
            transposed=not self.transposed or (is_block and lanes_can_transpose(config)),
        )


@dataclass(frozen=True, kw_only=True)
class Transpose(Command):
    """Transpose blocks within the scratchpad, one for each point of four loops.

    With elements of 2**log_size bytes, element j of the source line i (at i * source_pitch)
    becomes element i of the target line j (at j * target_pitch). Neither line may be longer than
    `transposer_bytes`. No byte may be written twice, or both read and written.
    """

    opcode = 6
    queue = Queue.VECTOR

    source: int = number(_LOCAL, "address of the first source block")
    target: int = number(_LOCAL, "address of the first target block")
    height: int = count(8, "source lines in a block")
    width: int = count(8, "elements in a source line")
    source_pitch: int = number(_LOCAL, "from one source line to the next", signed=True)
    target_pitch: int = number(_LOCAL, "from one target line to the next", signed=True)
    counts: tuple[int, ...] = count(COUNT_BITS, "loop counts", repeat=4)
    source_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=4)
    target_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=4)
    log_size: int = number(2, "elements of 1, 2 or 4 bytes: 0, 1 or 2")

    def illegal_field(self, config: Config) -> str | None:
        return first_illegal(
            log_size=self.log_size <= 2,
            height=self.height << self.log_size <= config.transposer_bytes,
            width=self.width << self.log_size <= config.transposer_bytes,
        )
