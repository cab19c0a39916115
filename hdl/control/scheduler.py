"""From one core's commands to its four units."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import MOST_TOKENS, Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.commands import COMMANDS, FAULT_BITS, OUTCOME
from weftcore.hdl.common.pipeline import named, registered
from weftcore.hdl.control.command_queue import QUEUE_DEPTH, CommandQueue
from weftcore.hdl.control.dispatcher import Dispatcher
from weftcore.hdl.control.ring_reader import command_beats
from weftcore.hdl.control.scope import arguments_port
from weftcore.hdl.control.tokens import Tokens

POSITION_LAG = 3

# A bit per queue, for the counters and the trace. `matrix_awaits` names the missing tokens.
ACTIVITY = wiring.Signature(
    {name: Out(len(Queue)) for name in ("started", "retired", "busy", "occupied", "matrix_awaits")}
)


def link(config: Config) -> wiring.Signature:
    """Between the front end, whose side this is, and a core's scheduler."""
    return wiring.Signature(
        {
            "beats": Out(command_beats(config)),
            # The position of the command in `beats`. A lone core counts it by itself.
            **({"position": Out(32)} if config.cores > 1 else {}),
            "retired": Out(32),
            "stop": Out(1),
            "alarm": Out(FAULT_BITS),
            "halt": In(1),
            "fault": In(FAULT_BITS),
            "fault_position": In(32),
            "activity": In(ACTIVITY),
        }
    )


class Scheduler(wiring.Component):
    """The dispatcher, and a queue for each unit, in the order of `Queue`.

    On the `link`, `halt` rises one cycle after the first fault, or after `stop`, and stays until a
    reset. A fault of the dispatcher waits until every command before it has finished.

    `alarm` is a fault that no one command caused. Until a command does cause one, `fault_position`
    is that of the oldest unfinished command, POSITION_LAG cycles ago.
    """

    link: Any
    arguments: Any
    commands: Any
    outcomes: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "link": In(link(config)),
                "arguments": In(arguments_port(config)),
                "commands": Out(COMMANDS).array(len(Queue)),
                "outcomes": In(OUTCOME).array(len(Queue)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.dispatcher = dispatcher = Dispatcher(self._config)
        # Beyond those promised, there can be one for each wait that is still in a queue.
        m.submodules.tokens = tokens = Tokens(most=MOST_TOKENS + QUEUE_DEPTH + 1)
        wiring.connect(m, wiring.flipped(self.link.beats), dispatcher.beats)
        m.d.comb += dispatcher.count.eq(self.arguments.count)
        if self._config.cores > 1:
            m.d.comb += dispatcher.position.eq(self.link.position)

        queues = [CommandQueue(self._config, number) for number in Queue]
        for number, queue in zip(Queue, queues, strict=True):
            m.submodules[f"{number.name.lower()}_queue"] = queue
            wiring.connect(m, dispatcher.queues[number], queue.entry)
            wiring.connect(m, wiring.flipped(self.arguments), queue.arguments)
            wiring.connect(m, queue.tokens, tokens.ports[number])
            wiring.connect(m, queue.commands, wiring.flipped(self.commands[number]))
            wiring.connect(m, wiring.flipped(self.outcomes[number]), queue.outcome)
            m.d.comb += queue.halt.eq(self.link.halt)

        activity = self.link.activity
        m.d.comb += [
            activity.started.eq(Cat(queue.started for queue in queues)),
            activity.retired.eq(Cat(queue.retired for queue in queues)),
            activity.busy.eq(Cat(queue.is_busy for queue in queues)),
            activity.occupied.eq(Cat(~queue.is_empty for queue in queues)),
            activity.matrix_awaits.eq(queues[Queue.MATRIX].awaited),
        ]
        self._stop_at_faults(m, dispatcher, queues)
        return m

    def _stop_at_faults(
        self, m: Module, dispatcher: Dispatcher, queues: list[CommandQueue]
    ) -> None:
        link, oldest = self.link, _oldest_position(m, dispatcher, queues)
        with m.If((link.fault == Fault.NONE) & (link.alarm != Fault.NONE)):
            m.d.sync += [link.halt.eq(1), link.fault.eq(link.alarm)]

        has_culprit = Signal()
        with m.If(~has_culprit):
            m.d.sync += link.fault_position.eq(oldest)
        is_drained = link.retired == dispatcher.position
        for source, is_due in [(dispatcher, is_drained), *((queue, 1) for queue in queues)]:
            with m.If(~link.halt & is_due & (source.fault != Fault.NONE)):
                m.d.sync += [
                    link.halt.eq(1),
                    has_culprit.eq(1),
                    link.fault.eq(source.fault),
                    link.fault_position.eq(source.position),
                ]
        with m.If(link.stop):
            m.d.sync += link.halt.eq(1)


def is_older(one: Any, other: Any) -> Value:
    """Of two positions, which wrap."""
    return (one - other)[len(one) - 1]


def _oldest_position(m: Module, dispatcher: Dispatcher, queues: list[CommandQueue]) -> Value:
    """The first command that had not finished two cycles ago."""

    def older(name: str, one: Any, other: Any) -> Any:
        return registered(m, name, Mux(is_older(one, other), one, other), reset=True)

    heads = [
        named(m, f"head_{number}", Mux(queue.is_empty, dispatcher.position, queue.position))
        for number, queue in enumerate(queues)
    ]
    return older("oldest", older("older_0", *heads[:2]), older("older_1", *heads[2:]))
