"""Runs float commands on the float lanes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import FloatReduction, float_elements
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import fields_from
from weftcore.hdl.common.pipeline import assign, delayed, fires, named, registered
from weftcore.hdl.memories import access, accumulators
from weftcore.hdl.memories.accumulators import SUM_BITS, drain_port
from weftcore.hdl.vector.beats import issue
from weftcore.hdl.vector.floats.addresses import (
    FloatAddressGenerator,
    as_extended,
    is_depthwise,
    lane_fields,
)
from weftcore.hdl.vector.floats.comparisons import is_not_finite
from weftcore.hdl.vector.floats.lane import MODE, FloatLane, Sections, sections_in_use
from weftcore.hdl.vector.floats.reducer import Reducer
from weftcore.hdl.vector.floats.sizes import by_size, in_bytes
from weftcore.hdl.vector.groups import SUMS_LEAD, select_sums
from weftcore.hdl.vector.ports import datapath_ports

_SIZES = (1, 2, 4)


class FloatPath(wiring.Component):
    """Read, compute, reduce and pack, a beat per cycle. Once a beat is taken, nothing stalls.

    The ports are `datapath_ports`, but a command is let go with its last beat. The next is fetched
    and decoded while the lanes drain, and its first beat follows `is_written`: the pulse with which
    the last result reaches the scratchpad. `is_busy` lasts from a first beat to that pulse.
    `not_finite` pulses a cycle after results with an infinity or a NaN. `elements` is the
    number that enter the lanes in this cycle.
    """

    commands: Any
    reads: Any
    results: Any
    fault: Signal
    drain: Any
    is_written: Signal
    is_busy: Signal
    not_finite: Signal
    elements: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                **datapath_ports(config),
                "drain": Out(drain_port(config)),
                "is_written": In(1),
                "is_busy": Out(1),
                "not_finite": Out(1),
                "elements": Out(range(config.fp32_lanes + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, payload = self._config, self.commands.payload
        command, sums_taps = as_extended(m, payload), is_depthwise(m, payload)
        fields = lane_fields(m, payload, command, sums_taps)
        m.submodules.addresses = addresses = FloatAddressGenerator(config)
        wiring.connect(m, wiring.flipped(self.commands), addresses.commands)

        beats, is_draining = addresses.beats, Signal()
        mode: Any = Signal(MODE, reset_less=True)
        reduction = Signal.like(command.reduction, name="reduction", reset_less=True)
        joins_lanes = Signal(reset_less=True)
        issue(m, beats, self, when=~is_draining)
        with m.If(self.is_written):
            m.d.sync += [self.is_busy.eq(0), is_draining.eq(0)]
        with m.If(fires(beats) & ~self.is_busy):
            m.d.sync += [self.is_busy.eq(1), *assign(mode, **fields_from(fields, MODE.members))]
            m.d.sync += reduction.eq(Mux(sums_taps, FloatReduction.SUM, command.reduction))
            m.d.sync += joins_lanes.eq(~sums_taps & (command.reduction != 0))
        with m.If(fires(addresses.commands)):
            m.d.sync += is_draining.eq(1)

        with m.If(self.is_busy | beats.valid):
            at_sums = delayed(m, "to_sums", beats.p.tag, accumulators.READ_LATENCY)
            tag = delayed(m, "to_data", at_sums, SUMS_LEAD)
            count = config.fp32_lanes
            sums = select_sums(m, self.drain.sums, at_sums.result.column, count, count)
        has_data = delayed(m, "has_data", fires(beats), access.READ_LATENCY, reset=True)

        formats = [element.format for element in float_elements(config)]
        lanes = [FloatLane(formats) for _ in range(count)]
        loads, word = named(m, "loads", Mux(has_data, tag.loads, 0)), self.reads.data
        for number, lane in enumerate(lanes):
            m.submodules[f"lane_{number}"] = lane
            own = {size: word.word_select(number, 8 * size) for size in _SIZES}
            m.d.comb += assign(
                lane,
                enable=self.is_busy,
                mode=mode,
                loads=loads,
                word=Mux(tag.is_broadcast, word[:32], by_size(config, tag.type, own)),
                word_type=tag.type,
                sum=sums[number * SUM_BITS :][:SUM_BITS],
            )
        is_step, tag = has_data & tag.is_step, tag.result
        m.d.comb += self.elements.eq(Mux(is_step, tag.width, 0))
        sections = zip(
            ("lane", *Sections._fields),
            (1, *sections_in_use(mode)),
            (FloatLane.least_cycles, *FloatLane.further_cycles),
            strict=True,
        )
        for section in sections:
            is_step, tag = self._follow(m, is_step, tag, *section)

        reduces = named(m, "reduces", reduction != 0)
        m.submodules.reducer = reducer = Reducer(count)
        m.d.comb += assign(
            reducer,
            enable=self.is_busy & reduces,
            reduction=reduction,
            from_zero=~joins_lanes,
            join=tag.join,
            width=tag.width,
            elements=Cat(lane.result for lane in lanes),
        )
        m.d.comb += reducer.join.is_valid.eq(is_step & tag.join.is_valid)
        is_step, tag = self._follow(m, is_step, tag, "reducer", reduces, Reducer.latency)

        pairs = list(zip(reducer.results, lanes, strict=True))
        results = [Mux(reduces, joined, lane.result) for joined, lane in pairs]
        flags = [Mux(reduces, is_not_finite(joined), lane.not_finite) for joined, lane in pairs]
        width = named(m, "written_width", Mux(joins_lanes, 1, tag.width))
        self._pack(m, mode, results, tag, width)
        is_valid = named(m, "has_results", is_step & tag.is_written)
        is_raised = is_valid & (Cat(flags) & low_mask(width, count)).any()
        m.d.comb += [
            self.results.valid.eq(is_valid),
            self.not_finite.eq(registered(m, "flag", is_raised, reset=True)),
        ]
        return m

    def _follow(
        self, m: Module, is_step: Any, tag: Any, name: str, is_used: Any, cycles: int
    ) -> tuple[Any, Any]:
        """A step's tag goes the same way as its data: through a section, or past it."""
        passes = named(m, f"passes_{name}", self.is_busy & is_used)
        has_passed = delayed(m, f"in_{name}", is_step & passes, cycles, reset=True)
        with m.If(passes):
            passed = delayed(m, f"through_{name}", tag, cycles)
        is_step = named(m, f"has_left_{name}", Mux(passes, has_passed, is_step))
        return is_step, tag.shape()(named(m, f"after_{name}", Mux(passes, passed, tag)))

    def _pack(self, m: Module, mode: Any, results: list[Any], tag: Any, width: Any) -> None:
        words = {size: Cat(result[: 8 * size] for result in results) for size in _SIZES}
        m.d.comb += assign(
            self.results.payload,
            address=tag.target,
            size=in_bytes(self._config, width, mode.target_type),
            data=by_size(self._config, mode.target_type, words),
            last=tag.last,
        )
