"""From a strided view to AXI bursts."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from weftcore.golden.spec.commands import LOCAL_ADDRESS_BITS, Load
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import MOST_BEATS
from weftcore.hdl.common.axi import INCREMENTING_BURST
from weftcore.hdl.common.commands import (
    decoded,
    field_shapes,
    fields_from,
    memory_address,
    transfer_port,
)
from weftcore.hdl.common.guards import is_outside, window_port
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import assign, named, pass_on, stage, struct


def fill_fields(can_fill: bool) -> dict[str, Any]:
    return field_shapes(Load, "fill", "pattern") if can_fill else {}


def burst_layout(config: Config, can_fill: bool) -> data.StructLayout:
    """Byte 0 of the first beat belongs at `scratchpad`. The bytes that count run from `head` in
    the first beat to `tail` in the last.
    """
    lane = range(config.bus_bytes)
    return data.StructLayout(
        {
            "scratchpad": LOCAL_ADDRESS_BITS,
            "last_beat": range(MOST_BEATS),
            "head": lane,
            "tail": lane,
            "ends_command": 1,
            **fill_fields(can_fill),
        }
    )


def address_fields(config: Config, address: Any, last_beat: Any) -> dict[str, Any]:
    """The AR or AW payload of a burst of whole beats."""
    size = exact_log2(config.bus_bytes)
    return {"addr": address, "len": last_beat, "size": size, "burst": INCREMENTING_BURST}


class BurstSplitter(wiring.Component):
    """Generates the runs of a load or store and cuts each into bursts, one per cycle.

    A run is cut at every multiple of MOST_BEATS beats. That is at most 1 KiB and divides 4 KiB, so
    no burst crosses a page. A fill is cut as if its run began at address 0. `is_outside` marks a
    burst that would touch memory outside the `window`.
    """

    commands: Any
    window: Any
    bursts: Any

    def __init__(self, config: Config, *, can_fill: bool, commands_lead: bool) -> None:
        self._config, self._can_fill, self._commands_lead = config, can_fill, commands_lead
        self._layout = data.StructLayout(
            {
                "address": config.address_bits,
                "is_outside": 1,
                "burst": burst_layout(config, can_fill),
            }
        )
        super().__init__(
            {
                "commands": In(transfer_port(commands_lead)),
                "window": In(window_port(config)),
                "bursts": Out(stream.Signature(self._layout)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, fill = decoded(m, Load, self.commands.payload), fill_fields(self._can_fill)
        carried = {**field_shapes(Load, "length"), **fill}
        m.submodules.loops = loops = LoopNest(
            4,
            memory=self._config.address_bits,
            local=LOCAL_ADDRESS_BITS,
            tag=data.StructLayout(carried),
            counts_lead=self._commands_lead,
            decoupled=True,
        )
        pass_on(m, self.commands, loops.nests)
        m.d.comb += assign(loops.nests.p.tag, **fields_from(command, carried))
        m.d.comb += loops.describe(
            command.counts,
            memory=(memory_address(self._config, self.commands.payload), command.memory_strides),
            local=(command.scratchpad, command.scratchpad_strides),
        )

        # A run is measured from the boundary at or before its start, in spans between boundaries.
        lane_bits = exact_log2(self._config.bus_bytes)
        span_bits = lane_bits + exact_log2(MOST_BEATS)
        point = loops.points.payload
        memory = named(m, "memory", Mux(point.tag.fill, 0, point.memory) if fill else point.memory)
        layout = {"memory": len(memory), "local": len(point.local), "end": len(point.local) + 1}
        measured = struct(
            m,
            "measured",
            data.StructLayout({**layout, "last": 1, **fill}),
            memory=memory,
            local=point.local - memory[:span_bits],
            end=memory[:span_bits] + point.tag.length,
            last=point.last.all(),
            **fields_from(point.tag, fill),
        )
        runs = stage(m, "runs", loops.points, measured)

        run, span = runs.payload, Signal(len(measured.end) - span_bits)
        is_last = named(m, "is_last_span", span == run.end[span_bits:])
        start = named(m, "start", Mux(span == 0, run.memory[:span_bits], 0))
        end = named(m, "end", Mux(is_last, run.end[:span_bits], (1 << span_bits) - 1))
        first_beat = Cat(Const(0, lane_bits), start[lane_bits:])
        address = named(m, "address", Cat(first_beat, run.memory[span_bits:] + span))
        is_refused = is_outside(self.window, address) & (~run.fill if fill else 1)
        cut = struct(m, "cut", self._layout, address=address, is_outside=is_refused)
        m.d.comb += assign(
            cut.burst,
            scratchpad=run.local + Cat(first_beat, span),
            last_beat=end[lane_bits:] - start[lane_bits:],
            head=start,
            tail=end,
            ends_command=run.last & is_last,
            **fields_from(run, fill),
        )
        bursts = stage(m, "bursts", runs, cut, last=is_last)
        with m.If(runs.valid & (~bursts.valid | bursts.ready)):
            m.d.sync += span.eq(Mux(is_last, 0, span + 1))
        wiring.connect(m, bursts, wiring.flipped(self.bursts))
        return m
