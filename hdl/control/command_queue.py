"""One of the four queues."""

from typing import Any

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import COMMAND_BYTES, Command, Queue, Transfer
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.timing import QUEUE_DEPTH
from weftcore.hdl.common.commands import (
    COMMAND_BITS,
    COMMANDS,
    FAULT_BITS,
    OUTCOME,
    decoded,
    memory_address,
)
from weftcore.hdl.common.handshakes import Request
from weftcore.hdl.common.pipeline import fifo, fires, level, named, registered
from weftcore.hdl.control.scope import SCOPE_TAG, arguments_port
from weftcore.hdl.control.tokens import TOKEN_PORT
from weftcore.hdl.matrix import legality as matrix
from weftcore.hdl.vector import legality as vector

_LEGALITY = {Queue.MATRIX: matrix.is_legal, Queue.VECTOR: vector.is_legal}
_RECORD = data.StructLayout({"position": 32, "signal": len(Queue)})


def entry_port(config: Config) -> wiring.Signature:
    """A command enters as one record, offered for a cycle after `ready`, and then its beats."""
    beat = data.StructLayout({"data": config.bus_bits, "scope": SCOPE_TAG})
    beats, records = stream.Signature(beat), Request(_RECORD)
    return wiring.Signature({"beats": Out(beats), "records": Out(records)})


class CommandQueue(wiring.Component):
    """Holds commands as the bus delivered them, in a narrow SRAM, and assembles the oldest.

    That one takes its tokens, with a pulse of `started`. It is valid on `commands` from the next
    cycle. When the unit reports it done, it gives its tokens, with a pulse of `retired`.
    `position` is that of the oldest unfinished command, which is the one that a `fault` is about.
    With `halt`, nothing starts or retires. `awaited` has a bit for each queue whose token is
    missing.

    A load or store gets its base register added as it starts. A skipped command never reaches the
    unit: it starts once those before it have retired, and is done at once.
    """

    entry: Any
    arguments: Any
    tokens: Any
    commands: Any
    outcome: Any
    halt: Signal
    started: Signal
    retired: Signal
    is_busy: Signal
    is_empty: Signal
    awaited: Signal
    fault: Signal
    position: Signal

    def __init__(self, config: Config, queue: Queue) -> None:
        self._config, self._queue = config, queue
        super().__init__(
            {
                "entry": In(entry_port(config)),
                "arguments": In(arguments_port(config)),
                "tokens": Out(TOKEN_PORT),
                "commands": Out(COMMANDS),
                "outcome": In(OUTCOME),
                "halt": In(1),
                "started": Out(1),
                "retired": Out(1),
                "is_busy": Out(1),
                "is_empty": Out(1),
                "awaited": Out(len(Queue)),
                "fault": Out(FAULT_BITS),
                "position": Out(32),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word, scope, is_whole, legal = self._assemble(m)
        is_transfer = self._queue in (Queue.LOAD, Queue.STORE)
        command = decoded(m, Transfer if is_transfer else Command, word)
        wait = command.wait
        is_next = named(m, "is_next", is_whole & ~self.commands.valid & ~self.halt)
        with m.If(is_next):
            m.d.comb += [
                self.awaited.eq(wait & ~self.tokens.may_take),
                self.started.eq(legal & ~self.awaited.any() & ~(scope.is_skipped & self.is_busy)),
            ]
        with m.If(self.started):
            m.d.comb += self.tokens.take.eq(wait)
            m.d.sync += self.commands.valid.eq(~scope.is_skipped)
        with m.Elif(self.commands.ready):
            m.d.sync += self.commands.valid.eq(0)
        m.d.comb += self.commands.payload.eq(word)
        if is_transfer:
            self._add_base(m, command.memory, scope.base, is_next)

        entering, oldest = fifo(m, "records", _RECORD, QUEUE_DEPTH)
        wiring.connect(m, wiring.flipped(self.entry.records), entering)
        skips = self.started & scope.is_skipped
        is_done = registered(m, "is_done", self.outcome.done | skips, reset=True)
        under_way = level(m, "under_way", QUEUE_DEPTH + 1, up=self.started, down=self.retired)
        m.d.sync += self.fault.eq(self.outcome.fault)
        with m.If(is_next & ~legal & ~self.is_busy & ~self.awaited.any()):
            m.d.sync += self.fault.eq(Fault.ILLEGAL_COMMAND)
        m.d.comb += [
            self.retired.eq(is_done & (self.fault == Fault.NONE) & ~self.halt),
            oldest.ready.eq(self.retired),
            self.position.eq(oldest.p.position),
            self.is_busy.eq(under_way != 0),
            self.is_empty.eq(~oldest.valid),
        ]
        with m.If(self.retired):
            m.d.comb += self.tokens.give.eq(oldest.p.signal)
        return m

    def _add_base(self, m: Module, offset: Any, number: Any, is_next: Any) -> None:
        """The sum has the cycle before the command is valid, and so costs none."""
        bits = self._config.address_bits
        base = Cat(self.arguments.bases).word_select(number, bits)
        with m.If(is_next):
            address = registered(m, "address", (offset + base)[:bits])
        m.d.comb += memory_address(self._config, self.commands.payload).eq(address)

    def _assemble(self, m: Module) -> tuple[Signal, Any, Any, Any]:
        """The oldest command, its scope, whether it is whole, and if so whether it is legal."""
        beats = COMMAND_BYTES // self._config.bus_bytes
        entering, leaving = fifo(m, "beats", self.entry.beats.p.shape(), QUEUE_DEPTH * beats)
        wiring.connect(m, wiring.flipped(self.entry.beats), entering)
        word = Signal(COMMAND_BITS, reset_less=True)
        count = Signal(range(beats + 1))
        is_whole = named(m, "is_whole", count == beats)
        m.d.comb += leaving.ready.eq(~is_whole)
        next_word = Cat(word[self._config.bus_bits :], leaving.p.data)
        check = _LEGALITY.get(self._queue)
        with m.If(fires(leaving)):
            m.d.sync += [word.eq(next_word), count.eq(count + 1)]
            scope = registered(m, "scope", leaving.p.scope)
            legal = registered(m, "is_legal", check(self._config, next_word)) if check else Const(1)
        with m.If(fires(self.commands) | self.started & scope.is_skipped):
            m.d.sync += count.eq(0)
        return word, scope, is_whole, legal
