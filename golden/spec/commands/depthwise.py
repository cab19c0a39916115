"""The command of the depthwise unit."""

import math
from dataclasses import dataclass

from weftcore.golden.spec.commands.base import (
    COUNT_BITS,
    LOCAL_ADDRESS_BITS,
    Command,
    Element,
    Queue,
    first_illegal,
)
from weftcore.golden.spec.commands.vector import VECTOR_ELEMENT_BYTES
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import choice, count, flag, number

LINE_BUFFER_PIXELS = 128
# The most cycles for one output, each of `config.taps_per_cycle` taps.
DEPTHWISE_STEPS = 16
DEPTHWISE_STRIDE = 8
DEPTHWISE_ELEMENTS = (Element.INT8, Element.UINT8)
_LOCAL = LOCAL_ADDRESS_BITS


def depthwise_group(config: Config, target_type: Element) -> int:
    """The most output channels of a group. With bytes, one read feeds the lanes twice."""
    if target_type == Element.INT32:
        return config.int32_lanes
    return min(2 * config.byte_lanes, config.word_bytes)


@dataclass(frozen=True, kw_only=True)
class Depthwise(Command):
    """Convolve each channel of a patch with its own kernels, and requantize, into the scratchpad.

    The channels of a pixel lie side by side, as do those of a tap and of an output. They run in
    groups of `group` input channels, with `last_group` in the last. Output channel o reads input
    channel o // `multiplier`. At each output row r and column c:

        x = the sum over the taps (i, j) of
            (source[r * stride[0] + i, c * stride[1] + j] - input_zero)
            * (weights[i, j] - weight_zero)

    The lanes then treat x as a Vector command does that has no second operand. Zero points are
    bytes of their operand's type. With `column_zeros`, that of the weights of output channel o is
    the byte at `zeros` + o. For a dilation, the strides of the source skip pixels.

    The `patch` is just what the windows cover: (outputs - 1) * stride + kernel along each axis.
    Its width times the kernel's height is at most 128, and the kernel has at most 16 *
    `taps_per_cycle` taps. A group has at most twice as many output channels as there are integer
    lanes, and their results must fit a word of the scratchpad; results of INT32 must also fit the
    lanes. No byte may be written twice, or both read and written.
    """

    opcode = 12
    queue = Queue.VECTOR

    source: int = number(_LOCAL, "address of the patch")
    weights: int = number(_LOCAL, "address of the first tap")
    target: int = number(_LOCAL, "address of the result")
    table: int = number(_LOCAL, "address of the constants per channel")
    zeros: int = number(_LOCAL, "address of a zero point per channel")
    counts: tuple[int, ...] = count(COUNT_BITS, "groups, output rows, output columns", repeat=3)
    patch: tuple[int, ...] = count(COUNT_BITS, "height, width", repeat=2)
    kernel: tuple[int, ...] = count(7, "height, width", repeat=2)
    stride: tuple[int, ...] = count(3, "pixels down and across between outputs", repeat=2)
    source_strides: tuple[int, ...] = number(_LOCAL, "row, column", signed=True, repeat=2)
    weight_strides: tuple[int, ...] = number(_LOCAL, "row, column", signed=True, repeat=2)
    target_strides: tuple[int, ...] = number(_LOCAL, "row, column", signed=True, repeat=2)
    group: int = count(7, "input channels in a group")
    last_group: int = count(7, "input channels in the last group")
    multiplier: int = count(7, "output channels for each input channel")
    input_zero: int = number(8, "zero point of the source")
    weight_zero: int = number(8, "zero point of the weights")
    source_type: Element = choice(4, Element.INT8, "INT8 or UINT8")
    weight_type: Element = choice(4, Element.INT8, "INT8 or UINT8")
    target_type: Element = choice(4, Element.INT8, "type of the result")
    column_zeros: int = flag("use `zeros` in place of `weight_zero`")
    per_channel: int = flag("take bias, multiplier and shift from `table`")

    @property
    def channels(self) -> int:
        """Of the source."""
        return (self.counts[0] - 1) * self.group + self.last_group

    def illegal_field(self, config: Config) -> str | None:
        axes = zip(self.counts[1:], self.stride, self.kernel, strict=True)
        covered = tuple((outputs - 1) * stride + taps for outputs, stride, taps in axes)
        fits = self.kernel[0] * self.patch[1] <= LINE_BUFFER_PIXELS
        return first_illegal(
            opcode=config.taps_per_cycle > 0,
            source_type=self.source_type in DEPTHWISE_ELEMENTS,
            weight_type=self.weight_type in DEPTHWISE_ELEMENTS,
            target_type=self.target_type in VECTOR_ELEMENT_BYTES,
            kernel=math.prod(self.kernel) <= DEPTHWISE_STEPS * config.taps_per_cycle,
            patch=tuple(self.patch) == covered and fits,
            group=self.group * self.multiplier <= depthwise_group(config, self.target_type),
            last_group=self.last_group <= self.group,
        )
