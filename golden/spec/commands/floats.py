"""The float commands of the vector queue."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, Self, TypeGuard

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
from weftcore.golden.spec.encoding import choice, count, fields_of, flag, number
from weftcore.golden.spec.errors import Error

_LOCAL = LOCAL_ADDRESS_BITS
_MINUS_INFINITY, _PLUS_INFINITY = 0xFF800000, 0x7F800000
# The partial results of a reduction that each float lane can hold.
PARTIALS_PER_LANE = 64
NEIGHBOURS = 4
# The significant bits of a running sum in `FloatDepthwise`.
RUNNING_SUM_BITS = 32


class Source(IntEnum):
    """Where an operand of a float command comes from."""

    CONSTANT = 0
    SCRATCHPAD = 1
    BROADCAST = 2
    ACCUMULATORS = 3


class _Step(IntEnum):
    @classmethod
    def named(cls, name: Self | str) -> Self:
        """A member, or its name in either case."""
        if isinstance(name, cls):
            return name
        if not isinstance(name, str) or name.upper() not in cls.__members__:
            known = ", ".join(member.name.lower() for member in cls)
            raise Error(f"{cls.__name__.lower()} must be one of {known}, not {name!r}")
        return cls[name.upper()]


class Operation(_Step):
    """The codes from 8 on are for `ExtendedFloat`."""

    MOVE = 0
    MULTIPLY_ADD = 1
    MULTIPLY_SUBTRACT = 2
    MAX = 3
    MIN = 4
    LESS = 5
    EQUAL = 6
    SELECT = 7
    DIVIDE = 8
    FLOOR = 9

    @property
    def operands(self) -> str:
        """The names of those that it reads."""
        if self in (Operation.MAX, Operation.MIN, Operation.LESS, Operation.EQUAL):
            return "ac"
        return {Operation.MOVE: "a", Operation.DIVIDE: "ab"}.get(self, "abc")

    @property
    def multiplies(self) -> bool:
        return self in (Operation.MULTIPLY_ADD, Operation.MULTIPLY_SUBTRACT, Operation.FLOOR)


class Function(_Step):
    """golden/spec/functions.py defines their bits. The codes from 8 on are for `ExtendedFloat`."""

    NONE = 0
    EXP = 1
    RECIPROCAL = 2
    INVERSE_ROOT = 3
    ERF = 4
    TANH = 5
    EX2 = 8
    RCP = 9
    RSQRT = 10
    RSQRT_SUBNORMAL = 11


class FloatReduction(_Step):
    NONE = 0
    SUM = 1
    MAX = 2
    MIN = 3


@cache
def float_elements(config: Config) -> tuple[Element, ...]:
    """What the float lanes convert from and to: FP32, the integers, and the narrow formats that
    the configuration has. FP8 brings FP16, in which its products can be summed.
    """
    narrow = (Element.FP16, Element.BF16, Element.TF32, Element.E4M3, Element.E5M2)
    always = (Element.FP32, Element.INT8, Element.UINT8, Element.INT32)
    names = set(config.formats)
    if names & {"e4m3", "e5m2"}:
        names.add("fp16")
    return always + tuple(kind for kind in narrow if kind.format.family in names)


@dataclass(frozen=True, kw_only=True)
class Float(Command):
    """target = clamp(function(operation(a, b, c)), low, high), in FP32, for each channel at each
    point of two loops.

    An operand is a CONSTANT, whose field holds its FP32 bits; elements side by side in the
    SCRATCHPAD; one element there that is BROADCAST to all channels; or, for `a` alone, words of the
    ACCUMULATORS, laid out as for `Vector`. Each becomes FP32 exactly, but an INT32 is rounded, and
    TF32 is read as FP32. An operand that the operation does not use is not read.

        MOVE               a
        MULTIPLY_ADD       a * b + c, rounded once
        MULTIPLY_SUBTRACT  a * b - c, rounded once
        MAX, MIN           of a and c; -0 is less than +0, and a NaN wins
        LESS, EQUAL        1 if a < c or a == c, else 0
        SELECT             a if b != 0, else c

    The clamp is MAX with `low` and then MIN with `high`. The result is rounded to the target's
    type. A float overflows to infinity, or in E4M3 to NaN; an integer saturates, and takes 0 for a
    NaN. All rounding is to nearest, ties to even, and subnormals are kept. Every NaN that is
    written has all bits but the sign set. Writing an infinity or a NaN sets the NOT_FINITE flag.

    No byte may be written twice. A byte that is written may be read only for that same output.
    An operand is read again only when its address changes, so the order of the loops decides the
    speed: the channels are the innermost, or with `channels_outermost` the outermost.
    """

    opcode = 9
    queue = Queue.VECTOR

    a: int = number(32, "address, row of the accumulators, or constant")
    b: int = number(32, "address or constant")
    c: int = number(32, "address or constant")
    target: int = number(_LOCAL, "address of the result")
    channels: int = count(COUNT_BITS, "elements side by side")
    counts: tuple[int, ...] = count(COUNT_BITS, "loop counts", repeat=2)
    a_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=2)
    b_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=2)
    c_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=2)
    target_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=2)
    block_stride: int = number(ACCUMULATOR_ADDRESS_BITS, "rows from one block to the next")
    low: int = number(32, "lower bound, as FP32 bits", default=_MINUS_INFINITY)
    high: int = number(32, "upper bound, as FP32 bits", default=_PLUS_INFINITY)
    a_source: Source = choice(2, Source.CONSTANT, "where a comes from")
    b_source: Source = choice(2, Source.CONSTANT, "where b comes from")
    c_source: Source = choice(2, Source.CONSTANT, "where c comes from")
    a_type: Element = choice(4, Element.FP32, "type of a; a sum is in the low bits of its word")
    b_type: Element = choice(4, Element.FP32, "type of b")
    c_type: Element = choice(4, Element.FP32, "type of c")
    target_type: Element = choice(4, Element.FP32, "type of the result")
    operation: Operation = choice(3, Operation.MOVE, "the first step")
    function: Function = choice(3, Function.NONE, "the second step")
    channels_outermost: int = flag("walk both loops for each group of channels")

    def illegal_field(self, config: Config) -> str | None:
        types = {
            f"{name}_type": getattr(self, f"{name}_type") for name in ("a", "b", "c", "target")
        }
        return first_illegal(
            opcode=config.has_floats,
            b_source=self.b_source != Source.ACCUMULATORS,
            c_source=self.c_source != Source.ACCUMULATORS,
            operation=self.operation in list(Operation),
            function=self.function in list(Function),
            **{name: kind in float_elements(config) for name, kind in types.items()},
        )


@dataclass(frozen=True, kw_only=True)
class ExtendedFloat(Float):
    """`Float` with division, a GPU's special functions, and a reduction over the channels.

    It has two more operations and four more functions:

        DIVIDE             a / b, correctly rounded
        FLOOR              the largest whole FP32 number that is not above the exact a * b + c
        EX2, RCP, RSQRT    PTX's ex2, rcp and rsqrt with .approx.ftz.f32, as on an H100
        RSQRT_SUBNORMAL    RSQRT without the flush of a subnormal argument to zero

    With a `reduction`, the clamped values of each point become one FP32 element of the target.
    There are W = 2**log_ways partial results, and channel i joins number i % W, in rising order.
    With `neighbours`, each four neighbouring ones are then joined from left to right. Of those that
    are left, the upper half joins the lower until there is one. Each sum is rounded to FP32.

    W is at most `channels`, and with `neighbours` at least 8. The points of the inner loop are
    reduced together, and each lane holds 64 partial results, so `counts[1]` * max(W / lanes, 1) is
    at most 64. `neighbours` needs four lanes. The accumulators cannot be read, no byte may be both
    read and written, and `channels_outermost` is ignored.
    """

    opcode = 13

    operation: Operation = choice(4, Operation.MOVE, "the first step")
    function: Function = choice(4, Function.NONE, "the second step")
    reduction: FloatReduction = choice(2, FloatReduction.NONE, "what joins the channels")
    log_ways: int = number(4, "a reduction has 2**log_ways partial results")
    neighbours: int = flag("join each four neighbouring partial results first")

    def illegal_field(self, config: Config) -> str | None:
        if (field := super().illegal_field(config)) or not self.reduction:
            return field
        ways = 1 << self.log_ways
        return first_illegal(
            a_source=self.a_source != Source.ACCUMULATORS,
            target_type=self.target_type == Element.FP32,
            log_ways=ways <= self.channels,
            neighbours=not self.neighbours or can_join_neighbours(config, ways),
            counts=self.counts[1] <= rows_at_once(config, ways),
        )


@dataclass(frozen=True, kw_only=True)
class FloatDepthwise(Command):
    """Convolve each channel with its own kernel, on the float lanes, into sums of FP32.

    The channels of a pixel lie side by side, as do those of a tap and of an output. At each output
    row r and column c, in each channel:

        target[r, c] = the sum over the taps (i, j) of source[r, c, i, j] * weights[i, j]

    The operands become FP32 as for `Float`. Each product is rounded to FP32, and added to a sum
    that starts from +0, row by row of the kernel. That sum has FP32's range and 32 significant
    bits, and is rounded to odd: it is cut, and its last bit is set if that lost anything. At the
    end it is rounded to FP32. NaNs and the NOT_FINITE flag are as in `Float`.

    The strides of the source place a window and those of the taps a pixel within it, so any stride
    and dilation is possible. Each lane holds 64 partial results, so `counts[0]` * `counts[1]` is at
    most 64. No byte may be written twice, or both read and written.
    """

    opcode = 15
    queue = Queue.VECTOR

    source: int = number(_LOCAL, "address of the first window's first pixel")
    weights: int = number(_LOCAL, "address of the first tap")
    target: int = number(_LOCAL, "address of the result")
    channels: int = count(COUNT_BITS, "elements side by side")
    counts: tuple[int, ...] = count(6, "output rows, output columns", repeat=2)
    kernel: tuple[int, ...] = count(COUNT_BITS, "height, width", repeat=2)
    source_strides: tuple[int, ...] = number(_LOCAL, "output row, column", signed=True, repeat=2)
    tap_strides: tuple[int, ...] = number(_LOCAL, "kernel row, column", signed=True, repeat=2)
    weight_strides: tuple[int, ...] = number(_LOCAL, "kernel row, column", signed=True, repeat=2)
    target_strides: tuple[int, ...] = number(_LOCAL, "output row, column", signed=True, repeat=2)
    source_type: Element = choice(4, Element.FP32, "type of the pixels")
    weight_type: Element = choice(4, Element.FP32, "type of the weights")

    def illegal_field(self, config: Config) -> str | None:
        return first_illegal(
            opcode=config.has_floats,
            source_type=self.source_type in float_elements(config),
            weight_type=self.weight_type in float_elements(config),
            counts=self.counts[0] * self.counts[1] <= PARTIALS_PER_LANE,
        )


def rows_at_once(config: Config, ways: int) -> int:
    """The points whose partial results the lanes can hold."""
    return PARTIALS_PER_LANE * config.fp32_lanes // max(ways, config.fp32_lanes)


def can_join_neighbours(config: Config, ways: int) -> bool:
    return config.fp32_lanes >= NEIGHBOURS and ways > NEIGHBOURS


def float_command(**fields: Any) -> Float:
    """A `Float` if that can hold these fields, and otherwise an `ExtendedFloat`."""
    own = fields_of(Float)
    fits = own.keys() >= fields.keys() and all(
        int(fields.get(name, 0)) in own[name].values for name in ("operation", "function")
    )
    return (Float if fits else ExtendedFloat)(**fields)


def reduces(command: Command) -> TypeGuard[ExtendedFloat]:
    return isinstance(command, ExtendedFloat) and command.reduction != FloatReduction.NONE
