"""Depthwise commands: a call's windows, cut into what the line buffer holds."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.kernel.matrix import as_byte
from weftcore.compiler.backend.kernel.operands import Local, element_of
from weftcore.compiler.backend.view import View
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    DEPTHWISE_STEPS,
    DEPTHWISE_STRIDE,
    LINE_BUFFER_PIXELS,
    TABLE_ENTRY_BYTES,
    Depthwise,
    depthwise_group,
)
from weftcore.golden.spec.config import Config


class _Lattice(NamedTuple):
    """Along one axis: `outputs` whose taps all lie on pixels `pitch` bytes apart, with `stride`
    such pixels from one of them to the next.
    """

    outputs: range
    pitch: int
    stride: int

    def pixels(self, taps: int) -> int:
        return (len(self.outputs) - 1) * self.stride + taps

    def pieces(self, most: int) -> list["_Lattice"]:
        """Nearly equal ones, of at most so many outputs."""
        size = -(-len(self.outputs) // -(-len(self.outputs) // most))
        firsts = range(0, len(self.outputs), size)
        return [self._replace(outputs=self.outputs[first : first + size]) for first in firsts]


def most_taps(config: Config) -> int:
    """Of a kernel in one call."""
    return min(DEPTHWISE_STEPS * config.taps_per_cycle, LINE_BUFFER_PIXELS)


def depthwises(
    config: Config,
    target: View,
    windows: View,
    weights: View,
    zero_points: tuple[int, int | View],
    table: View | None,
) -> Iterator[Depthwise]:
    """For target[h, w, o], windows[h, w, kh, kw, c] and weights[kh, kw, o]."""
    input_zero, zeros = zero_points
    template = Depthwise(
        kernel=weights.shape[:2],
        weight_strides=weights.strides[:2],
        input_zero=as_byte(input_zero, windows),
        weight_zero=0 if isinstance(zeros, View) else as_byte(zeros, weights),
        source_type=element_of("the windows", windows),
        weight_type=element_of("the weights", weights),
        target_type=element_of("the target", target),
        column_zeros=int(isinstance(zeros, View)),
        per_channel=int(table is not None),
    )
    channels, most = windows.shape[-1], depthwise_group(config, template.target_type)
    for channel, output, count, multiplier in _channel_runs(channels, target.shape[-1], most):
        group = min(most // multiplier, count)
        command = replace(
            template,
            weights=weights.address + output,
            table=0 if table is None else table.address + output * TABLE_ENTRY_BYTES,
            zeros=zeros.address + output if isinstance(zeros, View) else 0,
            counts=(-(-count // group), 1, 1),
            group=group,
            last_group=(count - 1) % group + 1,
            multiplier=multiplier,
        )
        views = target[..., output:], windows[..., channel:]
        for down, across in itertools.product(_lattices(windows, 0), _lattices(windows, 1)):
            for rows in down.pieces((MOST_COUNT - command.kernel[0]) // down.stride + 1):
                yield from _quickest_strips(config, command, *views, rows, across)


def pixels_read(commands: Sequence[Depthwise], windows: Local) -> list[Local]:
    """That is more than the windows where they leave gaps."""
    if all(step <= taps for x in commands for step, taps in zip(x.stride, x.kernel, strict=True)):
        return [windows]
    return [
        Local(x.source, (*x.patch, x.channels), (*x.source_strides, 1), windows.dtype)
        for x in commands
    ]


def _channel_runs(channels: int, outputs: int, most: int) -> Iterator[tuple[int, int, int, int]]:
    """The first input and output channel of each command, its input channels and its multiplier."""
    multiplier = outputs // channels
    if multiplier <= most:
        for first in range(0, channels, MOST_COUNT):
            yield first, first * multiplier, min(MOST_COUNT, channels - first), multiplier
        return
    for channel, first in itertools.product(range(channels), range(0, multiplier, most)):
        yield channel, channel * multiplier + first, 1, min(most, multiplier - first)


def _lattices(windows: View, axis: int) -> list[_Lattice]:
    """With a dilation, only every so many outputs share their taps' pixels."""
    outputs, taps = windows.shape[axis], windows.shape[axis + 2]
    per_output = windows.strides[axis]
    pitch = windows.strides[axis + 2] if taps > 1 else per_output
    if per_output * pitch > 0:
        common = math.gcd(per_output, pitch)
        phases, stride = abs(pitch) // common, abs(per_output) // common
        if stride <= DEPTHWISE_STRIDE:
            firsts = range(min(phases, outputs))
            return [_Lattice(range(first, outputs, phases), pitch, stride) for first in firsts]
    return [_Lattice(range(output, output + 1), pitch, 1) for output in range(outputs)]


def _quickest_strips(
    config: Config, command: Depthwise, target: View, windows: View, rows: _Lattice, row: _Lattice
) -> list[Depthwise]:
    """The widest strips read the fewest pixels twice, but leave no room to read ahead."""

    def strip(columns: _Lattice) -> Depthwise:
        axes, corner = (rows, columns), (rows.outputs[0], columns.outputs[0])
        return replace(
            command,
            source=windows[corner].address,
            target=target[corner].address,
            counts=(command.counts[0], len(rows.outputs), len(columns.outputs)),
            patch=tuple(map(_Lattice.pixels, axes, command.kernel)),
            stride=(rows.stride, columns.stride),
            source_strides=(rows.pitch, columns.pitch),
            target_strides=tuple(
                own.outputs.step * step * (len(own.outputs) > 1)
                for own, step in zip(axes, target.strides, strict=False)
            ),
        )

    height, width = command.kernel
    widest = (LINE_BUFFER_PIXELS // height - width) // row.stride + 1
    widths = dict.fromkeys(min(most, len(row.outputs)) for most in (widest, -(-2 * widest // 3)))
    choices = (list(map(strip, row.pieces(most))) for most in widths)
    return min(choices, key=lambda own: sum(timing.depthwise_cycles(config, x) for x in own))
