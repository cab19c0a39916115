"""The order in which a float depthwise command visits its taps and outputs."""

from typing import Any

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import LOCAL_ADDRESS_BITS, FloatDepthwise
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.commands import COMMANDS, view_as
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import assign, fires, named
from weftcore.hdl.vector.floats.reducer import SLOT
from weftcore.hdl.vector.floats.sizes import in_bytes

_LOCAL = LOCAL_ADDRESS_BITS
_TAP_LOOPS, _OUTPUT_LOOPS = slice(1, 3), slice(3, 5)


class TapSequencer(wiring.Component):
    """For each group of channels and each tap, a step for every output. So the lanes keep a tap's
    weights, and read only pixels. An output's sum is the reducer's slot of the same number.

    commands : stream in
        Taken with the last point of its loops.
    steps : stream out
        One per cycle, with the pixel as `a` and the weight as `b`. Where a tap has too few outputs
        to cover the reducer's latency, steps that do nothing follow them.
    """

    commands: Any
    steps: Any

    def __init__(self, config: Config, step: data.StructLayout) -> None:
        self._config = config
        super().__init__({"commands": In(COMMANDS), "steps": Out(stream.Signature(step))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, view_as(FloatDepthwise, self.commands.payload)
        lanes, log_lanes = Const(config.fp32_lanes), exact_log2(config.fp32_lanes)
        m.submodules.loops = loops = LoopNest(5, tag=0, a=_LOCAL, b=_LOCAL, target=_LOCAL)
        m.d.comb += [
            loops.nests.valid.eq(self.commands.valid),
            self.commands.ready.eq(loops.nests.ready),
        ]
        pixels, weights = (
            in_bytes(config, lanes, kind) for kind in (command.source_type, command.weight_type)
        )
        m.d.comb += loops.describe(
            [command.channels[log_lanes:], *command.kernel, *command.counts],
            a=(command.source, [pixels, *command.tap_strides, *command.source_strides]),
            b=(command.weights, [weights, *command.weight_strides]),
            target=(command.target, [4 * config.fp32_lanes, 0, 0, *command.target_strides]),
        )

        point, step = loops.points.payload, self.steps.payload
        slot, is_idle = Signal(SLOT), Signal()
        has_outputs_left = named(m, "has_outputs_left", ~is_idle & ~point.last[_OUTPUT_LOOPS].all())
        is_early = named(m, "is_early", slot < timing.REDUCTION_RECURRENCE - 1)
        is_last = named(m, "is_last", ~is_idle & point.last.all())
        ends_tap = named(m, "ends_tap", ~has_outputs_left & ~is_early | is_last)
        with m.If(fires(self.steps)):
            m.d.sync += slot.eq(Mux(ends_tap, 0, slot + 1))
            m.d.sync += is_idle.eq(~has_outputs_left & ~ends_tap)
        m.d.comb += [
            self.steps.valid.eq(loops.points.valid),
            loops.points.ready.eq(self.steps.ready & ~is_idle),
        ]

        width = named(m, "width", Mux(point.last[0], command.channels[:log_lanes] + 1, lanes))
        m.d.comb += [
            *assign(step.a, address=point.a, size=in_bytes(config, width, command.source_type)),
            *assign(step.b, address=point.b, size=in_bytes(config, width, command.weight_type)),
            step.has_operands.eq(~is_idle),
        ]
        is_new, is_whole = (ends[_TAP_LOOPS].all() for ends in (point.first, point.last))
        m.d.comb += assign(step.result.join, is_valid=~is_idle, is_new=is_new, slot=slot)
        m.d.comb += step.result.join.is_running.eq(~is_whole)
        m.d.comb += assign(
            step.result,
            target=point.target,
            width=Mux(is_idle, 0, width),
            is_written=~is_idle & is_whole,
            last=is_last,
        )
        return m
