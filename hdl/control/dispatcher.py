"""Hands each command to its queue."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import (
    COMMANDS,
    MOST_TOKENS,
    Command,
    Depthwise,
    FloatDepthwise,
    LutSetup,
    Queue,
    Scales,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import DYNAMIC_COUNT_BITS
from weftcore.hdl.common.commands import FAULT_BITS, view_as
from weftcore.hdl.common.pipeline import assign, fires, named
from weftcore.hdl.control.command_queue import entry_port
from weftcore.hdl.control.ring_reader import command_beats
from weftcore.hdl.control.scope import ScopeTracker
from weftcore.hdl.control.tokens import Tokens


class Dispatcher(wiring.Component):
    """One cycle to check a command's header, then one beat per cycle while its queue has room.

    It counts tokens in ring order, as they are promised. A wait that no earlier signal matches is
    a fault here, so the queues themselves can never deadlock. At a `fault` it goes no further, and
    `position` is that command's. Among several cores, `position` is an input.

    Each beat leaves with the tag of its Scope, for which `count` is the register DYNAMIC_COUNT.
    """

    beats: Any
    queues: Any
    count: Signal
    position: Signal
    fault: Signal

    def __init__(self, config: Config) -> None:
        self._config, self._cores = config, config.cores
        super().__init__(
            {
                "beats": In(command_beats(config)),
                "queues": Out(entry_port(config)).array(len(Queue)),
                "count": In(DYNAMIC_COUNT_BITS),
                "position": Out(32) if config.cores == 1 else In(32),
                "fault": Out(FAULT_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.promised = promised = Tokens(most=MOST_TOKENS)
        beat, header = self.beats.payload, view_as(Command, self.beats.p.data)
        has = {Scales: self._config.has_scales, LutSetup: self._config.activation_unit}
        has[Depthwise] = self._config.taps_per_cycle > 0
        has[FloatDepthwise] = self._config.has_floats
        kinds = [kind for kind in COMMANDS.values() if has.get(kind, True)]
        opcodes = [[kind.opcode for kind in kinds if kind.queue == q] for q in Queue]
        named_queue = named(m, "named_queue", Cat(header.opcode.matches(*own) for own in opcodes))
        needs_more_cores = (header.core >= self._cores) | header.barrier & (self._cores == 1)
        destination = Signal(len(Queue))
        checked_for = Signal(len(Queue))
        m.d.sync += checked_for.eq(0)

        def for_named_queue(conditions: Any) -> Any:
            return (named_queue & Cat(conditions)).any()

        with m.If(self.beats.valid & (self.fault == Fault.NONE)):
            with m.If(beat.is_error):
                m.d.sync += self.fault.eq(Fault.BUS_FETCH)
            with m.Elif(destination.any()):
                for queue, entry in enumerate(self.queues):
                    with m.If(destination[queue]):
                        m.d.comb += [
                            entry.beats.valid.eq(1),
                            self.beats.ready.eq(entry.beats.ready),
                        ]
            with m.Elif(~named_queue.any() | needs_more_cores):
                m.d.sync += self.fault.eq(Fault.ILLEGAL_COMMAND)
            with m.Elif(for_named_queue((header.wait & ~p.may_take).any() for p in promised.ports)):
                m.d.sync += self.fault.eq(Fault.TOKEN_MISSING)
            with m.Elif(
                for_named_queue((header.signal & ~p.may_give).any() for p in promised.ports)
            ):
                m.d.sync += self.fault.eq(Fault.TOKEN_OVERFLOW)
            with m.Else():
                has_room = Cat(entry.records.ready for entry in self.queues)
                m.d.sync += [own.eq(named_queue & has_room) for own in (destination, checked_for)]

        m.submodules.scope = scope = ScopeTracker(self._config)
        m.d.comb += assign(
            scope,
            beat=beat.data,
            is_header=self.beats.valid & ~destination.any(),
            is_taken=fires(self.beats),
            count=self.count,
        )

        # The record enters a cycle after the check, while the header is still here.
        for queue, entry in enumerate(self.queues):
            m.d.comb += assign(entry.beats.payload, data=beat.data, scope=scope.tag)
            m.d.comb += entry.records.valid.eq(checked_for[queue])
            m.d.comb += assign(entry.records.payload, position=self.position, signal=header.signal)
            with m.If(checked_for[queue]):
                m.d.comb += assign(promised.ports[queue], give=header.signal, take=header.wait)
        with m.If(fires(self.beats) & beat.last):
            m.d.sync += destination.eq(0)
            if self._cores == 1:
                m.d.sync += self.position.eq(self.position + 1)
        return m
