"""Runs the commands of the matrix queue."""

from typing import Any

from amaranth import Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import OPCODE_BITS, Command, Matrix, Mma, Seed
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.commands import COMMANDS, OUTCOME, view_as
from weftcore.hdl.common.pipeline import fires, level, named
from weftcore.hdl.matrix.array_engine import ArrayEngine
from weftcore.hdl.matrix.mma_engine import MmaEngine
from weftcore.hdl.matrix.seeder import Seeder
from weftcore.hdl.matrix.sequencer import Sequencer
from weftcore.hdl.memories.access import read_port
from weftcore.hdl.memories.accumulators import update_port

# More commands than the unit's pipelines can hold.
_MOST_UNDER_WAY = 255


class MatrixUnit(wiring.Component):
    """One sequencer in front of the engines that the configuration has, and with an MMA unit a
    seeder beside them. They share the ports, so a command with another opcode than the one before
    it waits until that has ended. `halt` and the three flags are the sequencer's. A command stands
    a clock before it is valid.
    """

    commands: Any
    outcome: Any
    halt: Signal
    row_reads: Any
    line_reads: Any
    accumulators: Any
    is_active: Signal
    lost_bank: Signal
    is_preparing: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "commands": In(COMMANDS),
                "outcome": Out(OUTCOME),
                "halt": In(1),
                "row_reads": Out(read_port(config)),
                "line_reads": Out(read_port(config)),
                "accumulators": Out(update_port(config)),
                "is_active": Out(1),
                "lost_bank": Out(1),
                "is_preparing": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, writers = self._config, {}
        if config.has_array:
            m.submodules.array_engine = writers[Matrix] = ArrayEngine(config)
        if config.mma is not None:
            m.submodules.mma_engine = writers[Mma] = MmaEngine(config)
        hazard_clocks = max(engine.hazard_clocks for engine in writers.values())
        m.submodules.sequencer = sequencer = Sequencer(config, hazard_clocks)
        wiring.connect(m, sequencer.line_reads, wiring.flipped(self.line_reads))
        m.d.comb += [
            sequencer.halt.eq(self.halt),
            sequencer.row_written.eq(self.accumulators.write),
            self.is_active.eq(sequencer.is_active),
            self.lost_bank.eq(sequencer.lost_bank),
        ]

        if config.mma is None:
            running = Const(Matrix.opcode)
            wiring.connect(m, wiring.flipped(self.commands), sequencer.commands)
            wiring.connect(m, sequencer.row_reads, wiring.flipped(self.row_reads))
        else:
            m.submodules.seeder = seeder = Seeder(config)
            running = self._take_turns(m, sequencer, seeder)
            writers[Seed] = seeder
        m.d.comb += self.is_preparing.eq(sequencer.is_preparing | self.commands.valid)

        for kind, writer in writers.items():
            is_running = named(m, f"runs_{kind.__name__.lower()}", running == kind.opcode)
            for name in ("lines", "announced", "rows") if kind is not Seed else ():
                source, sink = getattr(sequencer, name), getattr(writer, name)
                m.d.comb += [sink.valid.eq(source.valid & is_running), sink.payload.eq(source.p)]
            with m.If(is_running):
                wiring.connect(m, writer.accumulators, wiring.flipped(self.accumulators))
                wiring.connect(m, writer.outcome, wiring.flipped(self.outcome))
        return m

    def _take_turns(self, m: Module, sequencer: Sequencer, seeder: Seeder) -> Signal:
        """Returns the opcode of the commands under way."""
        commands, running = self.commands, Signal(OPCODE_BITS)
        opcode = view_as(Command, commands.payload).opcode
        under_way = level(
            m, "under_way", _MOST_UNDER_WAY, up=fires(commands), down=self.outcome.done
        )
        with m.If(commands.valid & (under_way == 0)):
            m.d.sync += running.eq(opcode)

        is_seeding = named(m, "is_seeding", running == Seed.opcode)
        for port, reads, is_chosen in (
            (sequencer.commands, sequencer.row_reads, ~is_seeding),
            (seeder.commands, seeder.reads, is_seeding),
        ):
            m.d.comb += [port.payload.eq(commands.payload), reads.data.eq(self.row_reads.data)]
            with m.If(is_chosen):
                wiring.connect(m, reads.requests, wiring.flipped(self.row_reads.requests))
                with m.If(opcode == running):
                    m.d.comb += [port.valid.eq(commands.valid), commands.ready.eq(port.ready)]
        return running
