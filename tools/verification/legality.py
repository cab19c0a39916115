"""Which commands are legal. They are skipped, so their addresses and work do not matter."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    Element,
    ExtendedFloat,
    FloatDepthwise,
    FloatReduction,
    Load,
    Scope,
    Transpose,
    decode,
    encode,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import fields_of
from weftcore.golden.spec.errors import Error, Fault
from weftcore.golden.spec.limits import Limits
from weftcore.testbench.command_streams import command_kinds
from weftcore.testbench.mma_commands import MmaCommandSource
from weftcore.verification.execution import Target
from weftcore.verification.faults import check_ends
from weftcore.verification.host import NO_FAULT, Host, words_of

_Sized = Callable[[int, int], Command]

_SKIP = Scope(least_count=1)
_MOST_CHOICE_BITS = 4
_LARGEST_SIZE = 1 << 12
_MOST_CYCLES = 1 << 20


def check_legality(target: Target, seed: int) -> None:
    """Every value of each narrow field, and both sides of each limit on two sizes together."""
    config = target.config
    commands = [*filter(None, map(decode, _with_each_choice(config, seed)))]
    for sized in _limited_in_two_sizes(config):
        commands += _at_the_limit(config, sized)
    commands += _short_reductions(config)
    legal = [command for command in commands if not command.illegal_field(config)]
    cases = [("legal commands", words_of([_SKIP, *legal]), NO_FAULT)]
    cases += [
        (repr(command), words_of([_SKIP, command]), (Fault.ILLEGAL_COMMAND, 1))
        for command in commands
        if command.illegal_field(config)
    ]
    target.attempt(check_ends, Limits(), cases)
    for illegal in {x.queue: x for x in commands if x.illegal_field(config)}.values():
        target.attempt(_check_waits_first, illegal)


def _check_waits_first(target: Target, illegal: Command) -> None:
    """Like any other, an illegal command waits for its tokens, so the work before it is whole."""
    slow = Load(counts=(1, 1, 1, 100), signal=1 << illegal.queue)
    commands = [slow, replace(illegal, wait=1 << slow.queue, signal=0)]
    with Host(target) as host:
        host.set_up_ring()
        host.start(commands)
        host.simulator.run(_MOST_CYCLES)
        host.expect(f"of {commands}", FAULT=Fault.ILLEGAL_COMMAND, FAULT_POSITION=1, RETIRED=1)


def _with_each_choice(config: Config, seed: int) -> Iterator[bytes]:
    """As words, in which a number and the member that it stands for are one."""
    places = {"memory": range(4096), "scratchpad": range(config.scratchpad_bytes)}
    source = MmaCommandSource(config, seed, **places, rows=range(config.accumulator_rows))
    for kind in command_kinds(config):
        (command,) = source.commands(1, [kind])
        for name, field in fields_of(kind).items():
            if name not in fields_of(Command) and field.width <= _MOST_CHOICE_BITS:
                for value in () if field.repeat else field.values:
                    yield encode(replace(command, **{name: value}))


def _limited_in_two_sizes(config: Config) -> Iterator[_Sized]:
    """Each is legal with both sizes 1, and once illegal stays so as either grows."""

    def groups(target_type: Element, group: int, multiplier: int) -> Command:
        return Depthwise(group=group, multiplier=multiplier, target_type=target_type)

    yield lambda size, height: Transpose(log_size=size - 1, height=height)
    yield lambda size, width: Transpose(log_size=size - 1, width=width)
    if config.taps_per_cycle:
        yield lambda *kernel: Depthwise(kernel=kernel, patch=kernel)
        yield lambda rows, n: Depthwise(kernel=(rows, 1), patch=(rows, n), counts=(1, 1, n))
        yield from (partial(groups, element) for element in (Element.INT8, Element.INT32))
    if config.has_floats:
        yield lambda *counts: FloatDepthwise(counts=counts)
        yield lambda ways, rows: replace(_reduction(ways - 1), counts=(1, rows))


def _reduction(log_ways: int) -> ExtendedFloat:
    return ExtendedFloat(reduction=FloatReduction.SUM, log_ways=log_ways, channels=1 << log_ways)


def _short_reductions(config: Config) -> Iterator[Command]:
    """With as many channels as ways, and with one less; each with and without `neighbours`."""
    choices = fields_of(ExtendedFloat)["log_ways"].values[1:] if config.has_floats else ()
    for whole, lack, neighbours in itertools.product(map(_reduction, choices), (0, 1), (0, 1)):
        yield replace(whole, channels=whole.channels - lack, neighbours=neighbours)


def _at_the_limit(config: Config, sized: _Sized) -> Iterator[Command]:
    """The legal sizes lie under a staircase. These are its outer corners, and its inner ones."""

    def command(x: int, y: int) -> list[Command]:
        """Empty if a field cannot hold its size."""
        with contextlib.suppress(Error):
            encode(found := sized(x, y))
            return [found]
        return []

    def is_legal(x: int, y: int) -> bool:
        return any(not each.illegal_field(config) for each in command(x, y))

    y = next(y for y in range(_LARGEST_SIZE) if not is_legal(1, y + 1))
    yield from command(1, y + 1)
    for x in itertools.count(2):
        if not is_legal(x, y):
            yield from command(x - 1, y)
            y = next((lower for lower in range(y, 0, -1) if is_legal(x, lower)), 0)
            yield from command(x, y + 1)
        if not y:
            return
