"""Runs the commands of the matrix queue."""

from typing import Any

from amaranth import Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import OPCODE_BITS, Command, Matrix, Mma, Scales, Seed
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.commands import COMMANDS, OUTCOME, view_as
from weftcore.hdl.common.pipeline import assign, fires, level, named, registered
from weftcore.hdl.common.work import MATRIX_WORK
from weftcore.hdl.matrix import scaled_vectors
from weftcore.hdl.matrix.array_engine import ArrayEngine
from weftcore.hdl.matrix.engine import setup_layout
from weftcore.hdl.matrix.mma_engine import MmaEngine
from weftcore.hdl.matrix.preload import AccumulatorPreload
from weftcore.hdl.matrix.sequencer import Sequencer
from weftcore.hdl.matrix.stalls import BankStalls
from weftcore.hdl.memories.access import read_port
from weftcore.hdl.memories.accumulators import update_port

# More commands than the unit's pipelines can hold.
_MOST_UNDER_WAY = 255


class MatrixUnit(wiring.Component):
    """One sequencer in front of the engines that the configuration has, and with an MMA unit the
    accumulator preload beside them. They share the ports, so a command with another opcode than the
    one before it waits until that has ended. `halt` stops the sequencer's reads.

    For the counters, `is_active` says that an activation vector issues in this cycle; otherwise
    `lost_bank` that the weights are late for a bank conflict; otherwise `is_preparing` that a
    command is on its way to the engine.
    """

    commands: Any
    outcome: Any
    halt: Signal
    activation_reads: Any
    weight_reads: Any
    accumulators: Any
    is_active: Signal
    lost_bank: Signal
    is_preparing: Signal
    work: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "commands": In(COMMANDS),
                "outcome": Out(OUTCOME),
                "halt": In(1),
                "activation_reads": Out(read_port(config)),
                "weight_reads": Out(read_port(config)),
                "accumulators": Out(update_port(config)),
                "is_active": Out(1),
                "lost_bank": Out(1),
                "is_preparing": Out(1),
                "work": Out(MATRIX_WORK),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, writers = self._config, {}
        if config.has_array:
            m.submodules.array_engine = writers[Matrix] = ArrayEngine(config)
        if config.mma is not None:
            m.submodules.mma_engine = writers[Mma] = MmaEngine(config)
        m.submodules.sequencer = sequencer = Sequencer(config, timing.accumulator_hazard(config))
        wiring.connect(m, sequencer.weight_reads, wiring.flipped(self.weight_reads))
        m.d.comb += assign(sequencer, halt=self.halt, row_written=self.accumulators.write)
        m.submodules.stalls = stalls = BankStalls()
        wiring.connect(m, sequencer.events, stalls.events)
        m.d.comb += assign(
            self,
            is_active=sequencer.events.issues_activations,
            lost_bank=stalls.lost_bank,
            is_preparing=sequencer.events.has_work | self.commands.valid,
        )

        if config.mma is None:
            running = Const(Matrix.opcode)
            wiring.connect(m, wiring.flipped(self.commands), sequencer.commands)
            wiring.connect(m, sequencer.activation_reads, wiring.flipped(self.activation_reads))
        else:
            m.submodules.preload = preload = AccumulatorPreload(config)
            running = self._share_ports(m, sequencer, preload)
            writers[Seed] = preload

        for kind, writer in writers.items():
            is_running = named(m, f"runs_{kind.__name__.lower()}", running == kind.opcode)
            for name in sequencer.operands.signature.members if kind is not Seed else ():
                source, sink = getattr(sequencer.operands, name), getattr(writer.operands, name)
                m.d.comb += [sink.valid.eq(source.valid & is_running), sink.payload.eq(source.p)]
            with m.If(is_running):
                wiring.connect(m, writer.accumulators, wiring.flipped(self.accumulators))
                wiring.connect(m, writer.outcome, wiring.flipped(self.outcome))
        vectors = sequencer.operands.activations
        m.d.comb += assign(
            self.work,
            has_vector=vectors.valid,
            on_mma=running == Mma.opcode,
            input_type=vectors.p.input_type,
        )
        if config.scaled_modes:
            with m.If(scaled_vectors.has_wider_weights(config, vectors.payload)):
                m.d.comb += self.work.input_type.eq(vectors.p.weight_type)
        if config.has_scales:
            self._set_up(m, sequencer, running)
        if config.weight_formats:
            m.d.comb += self.work.expands.eq(sequencer.operands.expanded.valid)
        return m

    def _set_up(self, m: Module, sequencer: Sequencer, running: Any) -> None:
        """A Scales command goes no further than a register."""
        commands, setup = self.commands, Signal(setup_layout(self._config))
        command = view_as(Scales, commands.payload)
        is_running = named(m, "runs_scales", running == Scales.opcode)
        is_due = named(m, "sets_up", is_running & commands.valid & (command.opcode == running))
        with m.If(is_due):
            m.d.sync += setup.eq(command)
        is_done = registered(m, "is_set_up", is_due, reset=True)
        m.d.comb += sequencer.setup.eq(setup)
        with m.If(is_running):
            m.d.comb += [sequencer.commands.valid.eq(0), self.outcome.done.eq(is_done)]
            m.d.comb += commands.ready.eq(is_due)

    def _share_ports(self, m: Module, sequencer: Sequencer, preload: AccumulatorPreload) -> Signal:
        """Returns the opcode of the commands under way."""
        commands, running = self.commands, Signal(OPCODE_BITS)
        opcode = view_as(Command, commands.payload).opcode
        under_way = level(
            m, "under_way", _MOST_UNDER_WAY, up=fires(commands), down=self.outcome.done
        )
        with m.If(commands.valid & (under_way == 0)):
            m.d.sync += running.eq(opcode)

        is_preloading = named(m, "is_preloading", running == Seed.opcode)
        for port, reads, is_chosen in (
            (sequencer.commands, sequencer.activation_reads, ~is_preloading),
            (preload.commands, preload.reads, is_preloading),
        ):
            m.d.comb += [
                port.payload.eq(commands.payload),
                reads.data.eq(self.activation_reads.data),
            ]
            with m.If(is_chosen):
                wiring.connect(m, reads.requests, wiring.flipped(self.activation_reads.requests))
                with m.If(opcode == running):
                    m.d.comb += [port.valid.eq(commands.valid), commands.ready.eq(port.ready)]
        return running
