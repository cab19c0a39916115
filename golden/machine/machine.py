"""Runs commands one at a time, in ring order.

With no race, every order that the tokens and barriers allow gives the same result, so this one
stands for all.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine import mma
from weftcore.golden.machine.core import Core
from weftcore.golden.machine.depthwise import convolve_channels
from weftcore.golden.machine.floats import compute_floats, sum_taps
from weftcore.golden.machine.limits import check_window, is_too_long
from weftcore.golden.machine.matrix import multiply
from weftcore.golden.machine.packed import multiply_packed
from weftcore.golden.machine.races import Moment, RaceDetector
from weftcore.golden.machine.region import Space
from weftcore.golden.machine.replay import Action, Replay
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.machine.transfer import load, memory_runs, store
from weftcore.golden.machine.transpose import transpose
from weftcore.golden.machine.vector import compute, set_up
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    Command,
    Depthwise,
    Float,
    FloatDepthwise,
    Load,
    Matrix,
    Mma,
    Product,
    Scales,
    Seed,
    Setup,
    Store,
    Transfer,
    Transpose,
    Vector,
    core_of,
    decode,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import DeviceFault, Error, Fault
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits

_REMEMBERED_COMMANDS = 1 << 16
# Each takes over a kilobyte to keep.
_MOST_REPLAYED_COMMANDS = 1 << 18
_Commands = list[Command | None]


@dataclass
class Traffic:
    """The bytes that loads copied from memory and stores copied to it. Commands do not count.

    `not_finite` is the machine's flag at the end of the run.
    """

    bytes_read: int = 0
    bytes_written: int = 0
    not_finite: bool = False

    def count(self, action: Action) -> None:
        if action.memory and isinstance(action.command, Store):
            self.bytes_written += action.memory.size
        elif action.memory:
            self.bytes_read += action.memory.size


class Machine:
    """One device on `memory`, a contiguous array of bytes that it changes in place.

    `scratchpad` and `accumulators` are those of the first of the `cores`. `not_finite` is set when
    a float command writes an infinity or a NaN, and stays set until it is cleared or the machine is
    reset. `arguments` are the host's registers: set them between runs. `last_access` has the
    claims of the latest command that was checked.
    """

    def __init__(
        self, config: Config, memory: NDArray[np.uint8], limits: Limits = Limits()
    ) -> None:
        is_bytes = isinstance(memory, np.ndarray) and memory.dtype == np.uint8 and memory.ndim == 1
        if not (is_bytes and memory.flags.c_contiguous and memory.flags.writeable):
            raise Error("memory must be a writable, contiguous array of uint8 with one axis")
        self.config = config
        self.memory = memory
        self.limits = limits
        self.arguments = LaunchArguments()
        self.last_access: Storage | None = None
        self._last_launch: Replay | None = None
        # Layers repeat each other's commands, and a decoder's steps their whole program.
        self._decode = lru_cache(_REMEMBERED_COMMANDS)(partial(_legal_command, config))
        self.cores = [Core(config, number) for number in range(config.cores)]
        self.scratchpad, self.accumulators = self.cores[0].scratchpad, self.cores[0].accumulators
        self._arrays = [_arrays(memory, core) for core in self.cores]
        self.reset()

    def reset(self) -> None:
        """Drop the tokens, the scopes and the set-up commands. The memories keep their contents."""
        self.not_finite = False
        self._scopes = Scopes(self.config.address_bits)
        for core in self.cores:
            core.reset()

    def run(self, words: bytes) -> Traffic:
        """Execute the commands in `words`, after those of earlier runs have all finished.

        Raises `DeviceFault` where the device would stop, and `Error` for a command whose result
        the device leaves undefined. The commands before it have taken effect, and it has written
        nothing. Positions count from the start of `words`.
        """
        return self._perform(self._actions(words, self._commands(words)), Traffic())

    def launch(self, words: bytes, arguments: LaunchArguments) -> Traffic:
        """As `run`, between two resets. It is sooner for the words of the last launch."""
        self.reset()
        self.arguments = arguments
        if self._last_launch and not self._last_launch.is_of(words, self.limits):
            self._last_launch = None
        scopes, check = Scopes(self.config.address_bits), partial(self._check, None)
        if self._last_launch and self._last_launch.move(arguments, scopes, check):
            traffic = self._perform(self._last_launch.actions.values(), Traffic())
        elif len(words) > _MOST_REPLAYED_COMMANDS * COMMAND_BYTES:
            traffic = self.run(words)
        else:
            commands = self._commands(words)
            actions, kept = itertools.tee(self._actions(words, commands))
            traffic = self._perform(actions, Traffic())
            self._last_launch = Replay(words, self.limits, arguments.count, commands, kept)
        self.reset()
        return traffic

    def steps(self, words: bytes) -> Iterator[Traffic]:
        """As `run`, pausing before each command and at the end to give the traffic so far."""
        actions, traffic = self._actions(words, self._commands(words)), Traffic()
        yield self._perform([], traffic)
        for action in actions:
            yield self._perform([action], traffic)

    def _perform(self, actions: Iterable[Action | None], traffic: Traffic) -> Traffic:
        try:
            for action in filter(None, actions):
                for effect in action.effects:
                    effect()
                traffic.count(action)
        finally:
            for core in self.cores:
                core.chain.close()
        return Traffic(traffic.bytes_read, traffic.bytes_written, self.not_finite)

    def _actions(self, words: bytes, commands: _Commands) -> Iterator[Action | None]:
        """Checks each command as its turn comes. None is for one that only passes tokens on."""
        resolved = [each and self._scopes.resolve(each, self.arguments) for each in commands]
        races, barrier = self._race_detector(commands, resolved), 0
        for core in self.cores:
            core.tokens.start_run()

        def checked() -> Iterator[Action | None]:
            nonlocal barrier
            for position, command in enumerate(commands):
                if command is None:
                    number = core_of(words[position * COMMAND_BYTES :][:COMMAND_BYTES])
                    raise self._fault(Fault.ILLEGAL_COMMAND, position, number)
                barrier = position if command.barrier else barrier
                try:
                    clock = self.cores[command.core].tokens.exchange(command, position)
                    moment = Moment(command.core, command.queue, clock, barrier)
                    action = (own := resolved[position]) and self._check(races, own, moment)
                except DeviceFault as stop:
                    raise self._fault(stop.fault, position, command.core) from None
                except Error as error:
                    raise Error(f"command {position} ({type(command).__name__}): {error}") from None
                yield action
            # It holds the race detector's large tables.
            self.last_access = None

        return checked()

    def _commands(self, words: bytes) -> _Commands:
        """As they are written, with None for the illegal."""
        if len(words) % COMMAND_BYTES:
            raise Error(f"{len(words)} bytes are no whole number of {COMMAND_BYTES}-byte commands")
        words, starts = bytes(words), range(0, len(words), COMMAND_BYTES)
        return [self._decode(words[start : start + COMMAND_BYTES]) for start in starts]

    def _race_detector(self, commands: _Commands, resolved: _Commands) -> RaceDetector:
        """In memory it watches the transfers among `resolved`."""
        runs = [(each, memory_runs(each)) for each in resolved if isinstance(each, Transfer)]
        reach = max((region.bounds[1] for _, region in runs), default=0)
        arrays = _arrays(self.memory[:reach], self.cores[0])
        stores = (region for command, region in runs if isinstance(command, Store))
        return RaceDetector(commands, {space: len(each) for space, each in arrays.items()}, stores)

    def _check(self, races: RaceDetector | None, command: Command, moment: Moment) -> Action:
        core = self.cores[command.core]
        check_window(command, self.config, self.limits.window)
        times_out = is_too_long(command, self.config, self.limits.command_timeout)
        storage = Storage(self._arrays[command.core], races, moment, times_out)
        effects = self._effects(core, command, storage)
        self.last_access = storage
        claims = {region.space: region for region in storage.reads + storage.writes}
        if Space.ACCUMULATORS in claims and not isinstance(command, Mma):
            effects.insert(0, core.chain.close)
        if isinstance(command, Product | Seed):
            effects += core.mark_undefined(command)
        return Action(command, moment, claims.get(Space.MEMORY), effects)

    def _fault(self, fault: Fault, position: int, core: int) -> DeviceFault:
        """Core 0 refuses the commands for a core that does not exist."""
        count = self.config.cores
        return DeviceFault(fault, position, core=None if count == 1 else core * (core < count))

    def _effects(self, core: Core, command: Command, storage: Storage) -> list[Effect]:
        match command:
            case Load():
                return [load(command, storage)]
            case Mma() if command.expands:
                return multiply_packed(command, core, storage)
            case Mma():
                return mma.multiply(command, core, storage)
            case Store():
                return [store(command, storage)]
            case Matrix():
                return [multiply(command, self.config, storage)]
            case Seed():
                return [mma.seed(command, self.config, storage)]
            case Scales():
                return [partial(setattr, core, "scales", command)]
            case Setup():
                return [set_up(command, core, storage)]
            case Vector():
                return [compute(command, core, storage)]
            case Depthwise():
                return [convolve_channels(command, core, storage)]
            case Float():
                return [partial(self._flag, compute_floats(command, self.config, storage))]
            case FloatDepthwise():
                return [partial(self._flag, sum_taps(command, storage))]
            case Transpose():
                return [transpose(command, storage)]
            case _:
                raise Error("the machine model has no such command")

    def _flag(self, wrote_not_finite: Callable[[], bool]) -> None:
        self.not_finite |= wrote_not_finite()


def _legal_command(config: Config, word: bytes) -> Command | None:
    command = decode(word)
    if command is None or command.illegal_header(config) or command.illegal_field(config):
        return None
    return command


def _arrays(memory: NDArray[np.uint8], core: Core) -> dict[Space, NDArray[Any]]:
    on_chip = {Space.SCRATCHPAD: core.scratchpad, Space.ACCUMULATORS: core.accumulators}
    return {Space.MEMORY: memory, **on_chip}
