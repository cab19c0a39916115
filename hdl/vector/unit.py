"""Runs the commands of the vector queue."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    LutSetup,
    Setup,
    Transpose,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import COMMANDS, OUTCOME, command_layout, view_as
from weftcore.hdl.common.pipeline import assign, fires, named, registered
from weftcore.hdl.common.work import vector_work
from weftcore.hdl.memories.access import locate, read_port, write_port
from weftcore.hdl.memories.accumulators import drain_port
from weftcore.hdl.vector.block_buffers import BlockBuffers
from weftcore.hdl.vector.depthwise.path import DepthwisePath
from weftcore.hdl.vector.floats.path import FloatPath
from weftcore.hdl.vector.integer_path import IntegerPath
from weftcore.hdl.vector.lut_loader import LutLoader
from weftcore.hdl.vector.ports import result_layout
from weftcore.hdl.vector.transposer import Transposer


class VectorUnit(wiring.Component):
    """One command at a time, on the datapath that its opcode names, so each sees what the one
    before it wrote. A command is taken as its last result is written; a float command is taken
    sooner, and holds back the next one itself.

    `writes` must be a port that never waits. `halt` stops the reads.
    """

    commands: Any
    outcome: Any
    halt: Signal
    reads: Any
    writes: Any
    drain: Any
    not_finite: Signal
    work: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "commands": In(COMMANDS),
                "outcome": Out(OUTCOME),
                "halt": In(1),
                "reads": Out(read_port(config)),
                "writes": Out(write_port(config)),
                "drain": Out(drain_port(config)),
                "not_finite": Out(1),
                "work": Out(vector_work(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, commands = self._config, self.commands
        opcode = view_as(Command, commands.payload).opcode
        m.submodules.integer_path = integer_path = IntegerPath(config)
        m.submodules.transposer = transposer = Transposer(config)
        m.submodules.buffers = buffers = BlockBuffers(config)
        optional = [LutSetup] * config.activation_unit + [Depthwise] * bool(config.taps_per_cycle)
        runs: dict[type[Command], Any] = {
            kind: registered(m, f"runs_{kind.__name__.lower()}", opcode == kind.opcode)
            for kind in (Setup, Vector, Transpose, *optional)
        }
        if config.has_floats:
            is_float = opcode.matches(Float.opcode, ExtendedFloat.opcode, FloatDepthwise.opcode)
            runs[Float] = registered(m, "runs_float", is_float)
        self._share(m, buffers, transposer, integer_path, runs[Vector])
        wiring.connect(m, integer_path.drain, wiring.flipped(self.drain))

        is_float_busy = Signal()
        is_due = named(m, "is_due", commands.valid & ~is_float_busy)
        setup = Signal(command_layout(Setup))
        is_setup = named(m, "is_setup", is_due & runs[Setup])
        is_loading = named(m, "is_loading", is_due & runs.get(LutSetup, 0))
        with m.If(is_setup | is_loading):
            m.d.sync += setup.eq(view_as(Setup, commands.payload))
        # It reaches every register of the lanes, which get no data in a command's first cycle.
        uses_lanes = runs[Vector] | runs.get(Depthwise, 0)
        enable = registered(m, "enable", is_due & uses_lanes, reset=True)
        m.d.comb += assign(integer_path, setup=setup, enable=enable)
        m.d.comb += self.work.integers.eq(integer_path.elements)

        is_handed_over = Signal()
        paths: dict[type[Command], Any] = {Vector: integer_path, Transpose: transposer}
        if config.taps_per_cycle:
            paths[Depthwise] = self._add_depthwise_path(m, integer_path, runs[Depthwise], is_due)
        is_set_up = is_setup
        if config.activation_unit:
            paths[LutSetup] = self._add_lut_loader(m, integer_path, is_setup, is_loading)
            is_set_up = named(m, "is_set_up", is_setup | paths[LutSetup].done)
        for kind, path in paths.items():
            m.d.comb += path.commands.valid.eq(is_due & runs[kind] & ~is_handed_over)
            with m.If(fires(path.commands)):
                m.d.sync += is_handed_over.eq(1)
        with m.If(fires(commands)):
            m.d.sync += is_handed_over.eq(0)

        is_last_write = Signal()
        m.d.comb += commands.ready.eq(is_set_up | is_last_write & ~is_float_busy)
        if config.has_floats:
            paths[Float] = self._add_float_path(m, runs[Float], is_last_write)
            m.d.comb += is_float_busy.eq(paths[Float].is_busy)

        requests, result = self.reads.requests, Signal(result_layout(config))
        m.d.comb += result.eq(integer_path.results.payload)
        has_result, fault = integer_path.results.valid, 0
        for kind, path in paths.items():
            m.d.comb += [
                path.commands.payload.eq(commands.payload),
                path.reads.requests.ready.eq(requests.ready & ~self.halt),
                path.reads.data.eq(self.reads.data),
            ]
            with m.If(runs[kind]):
                m.d.comb += [
                    requests.valid.eq(path.reads.requests.valid & ~self.halt),
                    requests.payload.eq(path.reads.requests.payload),
                ]
            fault = path.fault | fault
        for source in [buffers, paths[Float]] if config.has_floats else [buffers]:
            with m.If(source.results.valid):
                m.d.comb += result.eq(source.results.payload)
            has_result = source.results.valid | has_result

        m.d.comb += is_last_write.eq(self._write(m, named(m, "has_result", has_result), result))
        is_outside = self.writes.valid & self.writes.p.access.is_outside
        fault = Mux(is_outside, Fault.SCRATCHPAD_RANGE, fault)
        m.d.comb += assign(self.outcome, done=is_set_up | is_last_write, fault=fault)
        return m

    def _share(
        self,
        m: Module,
        buffers: BlockBuffers,
        transposer: Transposer,
        lanes: IntegerPath,
        is_vector: Any,
    ) -> None:
        if not lanes_can_transpose(self._config):
            wiring.connect(m, transposer.lines, buffers.lines)
            return
        with m.If(is_vector):
            wiring.connect(m, lanes.lines, buffers.lines)
        with m.Else():
            wiring.connect(m, transposer.lines, buffers.lines)
        # Whichever is chosen: this leads to the scratchpad's arbiter, on the longest path.
        m.d.comb += [own.lines.has_room.eq(buffers.lines.has_room) for own in (lanes, transposer)]

    def _add_lut_loader(
        self, m: Module, lanes: IntegerPath, is_setup: Any, is_loading: Any
    ) -> LutLoader:
        m.submodules.lut_loader = loader = LutLoader(self._config)
        wiring.connect(m, loader.writes, lanes.lut_writes)
        command = view_as(LutSetup, self.commands.payload)
        with m.If(is_setup | is_loading):
            m.d.sync += assign(
                lanes.lut_mode,
                is_on=is_loading,
                lut_signed=command.lut_signed,
                lut_zero=command.lut_zero,
            )
        return loader

    def _add_depthwise_path(
        self, m: Module, lanes: IntegerPath, is_depthwise: Any, is_due: Any
    ) -> DepthwisePath:
        m.submodules.depthwise_path = path = DepthwisePath(self._config)
        wiring.connect(m, path.sums, lanes.sums)
        enable = registered(m, "enable_depthwise", is_due & is_depthwise, reset=True)
        m.d.comb += [path.enable.eq(enable), lanes.runs_depthwise.eq(is_depthwise)]
        m.d.comb += self.work.depthwise_step.eq(path.sums.steps.valid)
        return path

    def _add_float_path(self, m: Module, is_float: Any, is_last_write: Signal) -> FloatPath:
        m.submodules.float_path = path = FloatPath(self._config)
        rows = self.drain.rows
        m.d.comb += [
            path.commands.valid.eq(self.commands.valid & is_float),
            path.is_written.eq(is_last_write),
            path.drain.rows.ready.eq(rows.ready),
            path.drain.sums.eq(self.drain.sums),
            self.not_finite.eq(path.not_finite),
            self.work.floats.eq(path.elements),
        ]
        with m.If(path.commands.valid):
            m.d.comb += [
                self.commands.ready.eq(path.commands.ready),
                *assign(rows, valid=path.drain.rows.valid, payload=path.drain.rows.payload),
            ]
        return path

    def _write(self, m: Module, is_valid: Any, result: Any) -> Any:
        """Two stages: hold the result, and find its banks."""
        config = self._config
        with m.If(is_valid):
            held = registered(m, "held", result)
        is_held = registered(m, "is_held", is_valid, reset=True)
        access = locate(m, "access", config, held.address, low_mask(held.size, config.word_bytes))
        with m.If(is_held):
            located, word = registered(m, "located", access), registered(m, "word", held.data)
        m.d.comb += assign(self.writes.payload, access=located, data=word)
        m.d.sync += self.writes.valid.eq(is_held)
        return registered(m, "is_last_write", is_held & held.last, reset=True)
