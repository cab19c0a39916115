"""Runs commands one at a time, in ring order.

With no race, every order that the tokens and barriers allow gives the same result, so this one
stands for all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine import mma
from weftcore.golden.machine.core import Core
from weftcore.golden.machine.depthwise import convolve_channels
from weftcore.golden.machine.floats import compute_floats
from weftcore.golden.machine.limits import check_window, is_too_long
from weftcore.golden.machine.matrix import multiply
from weftcore.golden.machine.packed import multiply_packed
from weftcore.golden.machine.races import Moment, RaceDetector
from weftcore.golden.machine.region import Space
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.machine.storage import Storage
from weftcore.golden.machine.transfer import load, memory_runs, store
from weftcore.golden.machine.transpose import transpose
from weftcore.golden.machine.vector import compute, read_lut
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    Command,
    Depthwise,
    Float,
    Load,
    LutSetup,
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


@dataclass
class Traffic:
    """The bytes that loads copied from memory and stores copied to it. Commands do not count.

    `not_finite` is the machine's flag at the end of the run.
    """

    bytes_read: int = 0
    bytes_written: int = 0
    not_finite: bool = False


class Machine:
    """One device on `memory`, a contiguous array of bytes that it changes in place.

    `scratchpad` and `accumulators` are those of the first of the `cores`. `not_finite` is set when
    a float command writes an infinity or a NaN, and stays set until it is cleared or the machine is
    reset. `arguments` are the host's registers: set them between runs. `last_access` has the
    claims of the latest command that ran.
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
        # Layers repeat each other's commands, and a decoder's steps their whole program.
        self._decode = lru_cache(_REMEMBERED_COMMANDS)(partial(_legal_command, config))
        self.cores = [Core(config, number) for number in range(config.cores)]
        self.scratchpad, self.accumulators = self.cores[0].scratchpad, self.cores[0].accumulators
        self.reset()

    def reset(self) -> None:
        """Drop the tokens, the scopes and the set-up commands. The memories keep their contents."""
        self.not_finite = False
        self._scopes = Scopes()
        for core in self.cores:
            core.reset()

    def run(self, words: bytes) -> Traffic:
        """Execute the commands in `words`, after those of earlier runs have all finished.

        Raises `DeviceFault` where the device would stop, and `Error` for a command whose result
        the device leaves undefined. The commands before it have taken effect, and it has written
        nothing. Positions count from the start of `words`.
        """
        *_, traffic = self.steps(words)
        return traffic

    def steps(self, words: bytes) -> Iterator[Traffic]:
        """As `run`, pausing before each command and at the end to give the traffic so far."""
        if len(words) % COMMAND_BYTES:
            raise Error(f"{len(words)} bytes are no whole number of {COMMAND_BYTES}-byte commands")
        words, starts = bytes(words), range(0, len(words), COMMAND_BYTES)
        commands = [self._decode(words[start : start + COMMAND_BYTES]) for start in starts]
        resolved = [each and self._scopes.resolve(each, self.arguments) for each in commands]
        memory = self.memory[: _memory_reach(resolved)]
        arrays = [_arrays(memory, core) for core in self.cores]
        sizes = {space: len(array) for space, array in arrays[0].items()}
        stores = (memory_runs(each) for each in resolved if isinstance(each, Store))
        races = RaceDetector(commands, sizes, stores)
        for core in self.cores:
            core.tokens.start_run()

        traffic, barrier = Traffic(), 0
        for position, (start, command) in enumerate(zip(starts, commands, strict=True)):
            yield Traffic(traffic.bytes_read, traffic.bytes_written, self.not_finite)
            if command is None:
                number = core_of(words[start : start + COMMAND_BYTES])
                raise self._fault(Fault.ILLEGAL_COMMAND, position, number)
            core, barrier = self.cores[command.core], position if command.barrier else barrier
            try:
                clock = core.tokens.exchange(command, position)
                if (command := resolved[position]) is None:
                    continue
                check_window(command, self.limits.window)
                times_out = is_too_long(command, self.config, self.limits.command_timeout)
                moment = Moment(command.core, command.queue, clock, barrier)
                storage = Storage(arrays[command.core], races, moment, times_out)
                self._execute(core, command, storage, traffic)
                self.last_access = storage
            except DeviceFault as stop:
                raise self._fault(stop.fault, position, self.cores.index(core)) from None
            except Error as error:
                raise Error(f"command {position} ({type(command).__name__}): {error}") from None
        yield replace(traffic, not_finite=self.not_finite)
        # It holds the race detector's large tables.
        self.last_access = None

    def _fault(self, fault: Fault, position: int, core: int) -> DeviceFault:
        """Core 0 refuses the commands for a core that does not exist."""
        count = self.config.cores
        return DeviceFault(fault, position, core=None if count == 1 else core * (core < count))

    def _execute(self, core: Core, command: Command, storage: Storage, traffic: Traffic) -> None:
        match command:
            case Load():
                traffic.bytes_read += load(command, storage)
            case Store():
                traffic.bytes_written += store(command, storage)
            case Matrix():
                multiply(command, self.config, storage)
            case Mma() if command.expands:
                multiply_packed(command, core.scales, self.config, storage)
            case Mma():
                mma.multiply(command, self.config, storage)
            case Seed():
                mma.seed(command, self.config, storage)
            case Scales():
                core.scales = command
            case Setup():
                core.lut = read_lut(command, storage) if isinstance(command, LutSetup) else None
                core.setup = command
            case Vector():
                compute(command, core.setup, core.lut, self.config, storage)
            case Depthwise():
                convolve_channels(command, core.setup, core.lut, storage)
            case Float():
                self.not_finite |= compute_floats(command, self.config, storage)
            case Transpose():
                transpose(command, storage)
            case _:
                raise Error("the machine model has no such command")
        if isinstance(command, Product | Seed):
            core.mark_undefined(command)


def _legal_command(config: Config, word: bytes) -> Command | None:
    command = decode(word)
    if command is None or command.illegal_header(config) or command.illegal_field(config):
        return None
    return command


def _arrays(memory: NDArray[np.uint8], core: Core) -> dict[Space, NDArray[Any]]:
    on_chip = {Space.SCRATCHPAD: core.scratchpad, Space.ACCUMULATORS: core.accumulators}
    return {Space.MEMORY: memory, **on_chip}


def _memory_reach(commands: list[Command | None]) -> int:
    """The end of what the commands touch: races need watching only below it."""
    transfers = (command for command in commands if isinstance(command, Transfer))
    return max((memory_runs(command).bounds[1] for command in transfers), default=0)
