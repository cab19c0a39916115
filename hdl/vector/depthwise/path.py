"""Runs depthwise commands, up to the sums that the integer lanes requantize.

pixel addresses ─┐                         ┌─► line buffer ─┐
                 ├─► scratchpad ─► centre ─┤                ├─► multiply ─► add ─► lanes
step addresses ──┘                         └─► weights ─────┘   (each tap)
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import LINE_BUFFER_PIXELS, Depthwise, Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.commands import decoded
from weftcore.hdl.common.handshakes import Valid
from weftcore.hdl.common.pipeline import assign, delayed, fires, named, registered
from weftcore.hdl.memories.access import READ_LATENCY
from weftcore.hdl.vector.depthwise.addresses import (
    POSITION_BITS,
    Phase,
    PixelAddressGenerator,
    StepAddressGenerator,
    most_channels,
    step_tag,
)
from weftcore.hdl.vector.depthwise.tap import OPERAND, PLACE, PRODUCT, STEP, Tap
from weftcore.hdl.vector.ports import reading_ports

# Cycles after a beat issues. The taps' memories are written and read at the same stage, so beats
# take effect in their order.
_MEMORIES = READ_LATENCY + 1
_LOOK_UP, _HALVES, _PRODUCTS = _MEMORIES - 2, _MEMORIES + 1, _MEMORIES + 3
_SUMS = _PRODUCTS + 1
assert _SUMS == timing.DEPTHWISE_SUMS, f"golden/spec/timing.py must say {_SUMS}"


def sums_port(config: Config) -> wiring.Signature:
    """With `has_table`, the scratchpad's data are the next constants of a group's channels."""
    shape = signed(PRODUCT.width + (config.taps_per_cycle - 1).bit_length())
    step = {"values": data.ArrayLayout(shape, config.depthwise_lanes), "tag": step_tag(config)}
    return wiring.Signature({"steps": Out(Valid(data.StructLayout(step))), "has_table": Out(1)})


class DepthwisePath(wiring.Component):
    """Reads each pixel of a group of channels once, and sums `taps_per_cycle` taps for each of its
    `depthwise_lanes` in a step. A step waits until its window is in the line buffer, and a pixel
    until no step needs the one that it replaces. After that nothing stalls. The ports are
    `reading_ports`, `sums`, and `enable` while a command is under way.
    """

    commands: Any
    reads: Any
    fault: Signal
    sums: Any
    enable: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        ports = {**reading_ports(config), "sums": Out(sums_port(config)), "enable": In(1)}
        super().__init__(ports)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, decoded(m, Depthwise, self.commands.payload)
        pixels, beats = self._generate_addresses(m)
        # For each cycle since its issue: a beat's tag, and a bit for each kind.
        tags, kinds = [beats.p.tag], [Cat(fires(beats) & (beats.p.tag.kind == x) for x in Phase)]
        for age in range(1, _SUMS + 1):
            with m.If(self.enable):
                tags.append(registered(m, f"tag_{age}", tags[-1]))
            kinds.append(registered(m, f"kind_{age}", kinds[-1], reset=True))
        # A table must not reach the lanes before the steps that need the one before it.
        are_steps_near = Cat(own[Phase.STEP] for own in kinds[: _SUMS - READ_LATENCY]).any()
        self._issue(m, pixels, beats, registered(m, "are_steps_near", are_steps_near, reset=True))

        has_pixel = delayed(m, "has_pixel", fires(pixels), READ_LATENCY, reset=True)
        operands = self._centre(m, command, has_pixel, kinds[READ_LATENCY])
        lanes = config.depthwise_lanes
        taps = [Tap(lanes, most_channels(config) // lanes) for _ in range(config.taps_per_cycle)]
        for number, tap in enumerate(taps):
            m.submodules[f"tap_{number}"] = tap
            m.d.comb += assign(tap, operands=operands, origin=tags[_LOOK_UP + 1].place)
        self._fill_line_buffers(m, taps, has_pixel)
        self._feed_taps(m, taps, tags, kinds)
        self._add_taps(m, taps, kinds[_PRODUCTS][Phase.STEP])
        m.d.comb += [
            self.sums.has_table.eq(kinds[READ_LATENCY][Phase.TABLE]),
            self.sums.steps.valid.eq(kinds[_SUMS][Phase.STEP]),
            self.sums.steps.p.tag.eq(tags[_SUMS].output),
        ]
        return m

    def _generate_addresses(self, m: Module) -> tuple[Any, Any]:
        """Each generator takes the command in its own time. The steps' is the port's."""
        m.submodules.pixel_addresses = pixels = PixelAddressGenerator(self._config)
        m.submodules.step_addresses = steps = StepAddressGenerator(self._config)
        was_valid = registered(m, "was_valid", self.commands.valid, reset=True)
        with m.If(self.commands.valid & ~was_valid):
            m.d.sync += pixels.commands.valid.eq(1)
        with m.Elif(pixels.commands.ready):
            m.d.sync += pixels.commands.valid.eq(0)
        m.d.comb += pixels.commands.payload.eq(self.commands.payload)
        wiring.connect(m, wiring.flipped(self.commands), steps.commands)
        return pixels.reads, steps.beats

    def _issue(self, m: Module, pixels: Any, beats: Any, are_steps_near: Value) -> None:
        """Constants go to the scratchpad's port ahead of pixels."""
        requests, beat = self.reads.requests, beats.payload
        # The number of the next pixel, and of the first that a step still needs.
        written, oldest = Signal(POSITION_BITS), Signal(POSITION_BITS)
        is_step = named(m, "is_step", beat.tag.kind == Phase.STEP)
        with m.If(beats.valid & is_step):
            m.d.sync += oldest.eq(beat.first)
        with m.If(fires(pixels)):
            m.d.sync += written.eq(written + 1)
        held = named(m, "held", (written - oldest)[:POSITION_BITS].as_signed())
        has_room = Mux(fires(pixels), held < LINE_BUFFER_PIXELS - 1, held < LINE_BUFFER_PIXELS)
        has_room = registered(m, "has_room", has_room, reset=True)
        has_window = (beat.last - written)[POSITION_BITS - 1]

        waits = (beat.tag.kind == Phase.TABLE) & are_steps_near
        reads_constant = named(m, "reads_constant", beats.valid & ~is_step & ~waits)
        m.d.comb += [
            requests.valid.eq(reads_constant | pixels.valid & has_room),
            requests.payload.eq(Mux(reads_constant, beat.access, pixels.payload)),
            pixels.ready.eq(requests.ready & has_room & ~reads_constant),
            beats.ready.eq(Mux(is_step, has_window, requests.ready & ~waits)),
        ]
        with m.If(requests.valid & requests.p.is_outside):
            m.d.comb += self.fault.eq(Fault.SCRATCHPAD_RANGE)

    def _centre(self, m: Module, command: Any, has_pixel: Value, kind: Any) -> Value:
        """A pixel's or a tap's bytes, one for each output channel, less their zero points."""
        channels = most_channels(self._config)
        given = [self.reads.data.word_select(channel, 8) for channel in range(channels)]
        zeros = Signal(data.ArrayLayout(8, channels), reset_less=True)
        with m.If(kind[Phase.ZEROS]):
            m.d.sync += zeros.eq(self.reads.data)
        spread = Signal(zeros.shape())
        m.d.comb += spread.eq(self.reads.data)
        with m.If(has_pixel), m.Switch(command.multiplier[: (channels - 1).bit_length()]):
            for multiplier in range(2, channels + 1):
                with m.Case(multiplier - 1):
                    m.d.comb += spread.eq(Cat(given[n // multiplier] for n in range(channels)))

        element = Mux(has_pixel, command.source_type, command.weight_type)
        is_signed = named(m, "is_signed", element == Element.INT8)
        shared = named(m, "zero", Mux(has_pixel, command.input_zero, command.weight_zero))
        uses_own = named(m, "uses_own_zeros", command.column_zeros & ~has_pixel)
        differences = []
        for channel in range(channels):
            zero = named(m, f"zero_{channel}", Mux(uses_own, zeros[channel], shared))
            value, zero = (Cat(byte, byte[-1] & is_signed) for byte in (spread[channel], zero))
            differences.append((value - zero)[: OPERAND.width])
        with m.If(has_pixel | kind[Phase.WEIGHTS]):
            return registered(m, "operands", Cat(differences))

    def _fill_line_buffers(self, m: Module, taps: list[Tap], has_pixel: Value) -> None:
        writes, place = registered(m, "writes_pixel", has_pixel, reset=True), Signal(PLACE)
        with m.If(writes):
            m.d.sync += place.eq(place + 1)
        for tap in taps:
            m.d.comb += assign(tap.set_pixel, enable=writes, address=place)

    def _feed_taps(self, m: Module, taps: list[Tap], tags: list[Any], kinds: list[Any]) -> None:
        """The kernel's taps are dealt out in turn. Its last step may leave some without one."""
        dealt, step = Signal(len(taps), reset_less=True), Signal(STEP, reset_less=True)
        weight, is_weight = tags[_LOOK_UP - 1], kinds[_LOOK_UP - 1][Phase.WEIGHTS]
        with m.If(is_weight):
            m.d.sync += dealt.eq(Mux(weight.starts_kernel | dealt[-1], 1, Cat(1, dealt)))
            m.d.sync += step.eq(Mux(weight.starts_kernel, 0, step + dealt[-1]))
        turn = named(m, "turn", Mux(kinds[_LOOK_UP][Phase.WEIGHTS], dealt & ~(dealt >> 1), 0))
        later_turn = delayed(m, "turn", turn, _MEMORIES - _LOOK_UP, reset=True)
        is_used = Mux(tags[_LOOK_UP].output.ends_window, dealt, -1)[: len(taps)]
        with m.If(self.enable):
            later_step = delayed(m, "step", step, _MEMORIES - _LOOK_UP)
            is_used = delayed(m, "is_used", is_used, _HALVES - _LOOK_UP)
        is_upper = tags[_HALVES].output.is_upper_half
        for number, tap in enumerate(taps):
            m.d.comb += [
                *assign(tap, looks_up=kinds[_LOOK_UP][Phase.STEP], step=tags[_LOOK_UP].step),
                *assign(tap.set_offset, enable=turn[number], address=step),
                *assign(tap.set_weights, enable=later_turn[number], address=later_step),
                tap.offset.eq(tags[_LOOK_UP].place),
                tap.halves.eq(Mux(is_used[number], Cat(~is_upper, is_upper), 0)),
            ]

    def _add_taps(self, m: Module, taps: list[Tap], has_products: Value) -> None:
        """Threes in one cycle, and their sum in the next."""
        for lane, total in enumerate(self.sums.steps.p.values):
            products = [tap.products[lane] for tap in taps]
            with m.If(has_products):
                parts = [
                    registered(m, f"part_{lane}_{first}", _sum(products[first : first + 3]))
                    for first in range(0, len(taps), 3)
                ]
            m.d.comb += total.eq(_sum(parts))


def _sum(terms: list[Any]) -> Any:
    middle = len(terms) // 2
    return _sum(terms[:middle]) + _sum(terms[middle:]) if middle else terms[0]
