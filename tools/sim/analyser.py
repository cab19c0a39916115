"""What a logic analyser sees of the accelerator: the ports between its blocks, in every clock.

A simulator samples them only if it is given an `Analyser`. The compiled one then has a build of
its own, so other runs pay nothing.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from amaranth import Shape
from numpy.typing import NDArray

from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits
from weftcore.golden.spec.registers import COUNTER_BITS
from weftcore.hdl.common.axi import core_axi4
from weftcore.hdl.common.commands import COMMANDS
from weftcore.hdl.control.scheduler import link
from weftcore.hdl.lsu.arbiter import shared_axi4
from weftcore.hdl.memories.access import read_port, write_port
from weftcore.hdl.memories.accumulators import drain_port, update_port

if TYPE_CHECKING:
    from weftcore.sim.simulator import Simulator

# Whose each port of the scratchpad is, as hdl/core.py connects them.
READERS = (Queue.MATRIX, Queue.MATRIX, Queue.VECTOR, Queue.STORE)
WRITERS = (Queue.VECTOR, Queue.LOAD)


class Channel(NamedTuple):
    """A `port` of the block at `instance`. Both are dotted paths."""

    instance: str
    port: str
    bits: int

    @property
    def size(self) -> int:
        """Its bytes in a sample."""
        return -(-self.bits // 8)


class Launch(NamedTuple):
    """A program that is about to start, from a reset, on the memory `contents`."""

    words: bytes
    contents: NDArray[np.uint8]
    arguments: LaunchArguments = LaunchArguments()
    limits: Limits = Limits()


class Analyser(Protocol):
    def attach(self) -> tuple[Path | None, range]:
        """A simulator starts, at clock 0. Returns a VCD file, and the clocks that it must hold."""
        ...

    def begin(self, simulator: "Simulator", launch: Launch | None) -> None:
        """With None, the reset pin has ended whatever ran."""

    def observe(self, samples: NDArray[np.void]) -> None:
        """The next clocks, each a `sample_type`. It may stop the run by raising."""


def in_core(config: Config, core: int, instance: str) -> str:
    """A lone core's blocks lie in the accelerator itself."""
    return f"core_{core}.{instance}" if config.cores > 1 else instance


@cache
def channels(config: Config) -> tuple[Channel, ...]:
    watched = {
        "scheduler": {"link": link(config), **{f"commands.{q.value}": COMMANDS for q in Queue}},
        "lsu": {"m_axi": core_axi4(config)},
        "scratchpad": {
            **{f"reads.{number}": read_port(config) for number in range(len(READERS))},
            **{f"writes.{number}": write_port(config) for number in range(len(WRITERS))},
        },
        "accumulators": {"update": update_port(config), "drain": drain_port(config)},
    }
    found = [Channel(in_core(config, 0, "counters"), "elapsed", COUNTER_BITS)]
    for core in range(config.cores):
        for block, ports in watched.items():
            for port, signature in ports.items():
                found += _leaves(in_core(config, core, block), port, signature)
    if config.cores > 1:
        found += _leaves("arbiter", "m_axi", shared_axi4(config))
    return tuple(found)


@cache
def sample_type(config: Config) -> np.dtype[np.void]:
    """A field "INSTANCE.PORT" for each channel, with its bytes, the lowest first."""
    fields = channels(config)
    return np.dtype([(f"{each.instance}.{each.port}", np.uint8, (each.size,)) for each in fields])


def _leaves(instance: str, port: str, signature: Any) -> Iterator[Channel]:
    for path, member in signature.members.flatten():
        if member.is_port:
            yield Channel(instance, ".".join([port, *path]), Shape.cast(member.shape).width)
