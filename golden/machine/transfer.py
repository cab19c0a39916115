"""Load and Store."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine.region import Region, Space, scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.spec.commands import Load, Store, Transfer


def load(command: Load, storage: Storage) -> Effect:
    source, target = memory_runs(command), _scratchpad_runs(command)
    storage.claim([] if command.fill else [source], [target])
    if command.fill:
        pattern = np.frombuffer(command.pattern.to_bytes(4, "little"), np.uint8)
        run = np.tile(pattern, -(-command.length // 4))[: command.length]
        return partial(_copy, np.broadcast_to(run, target.shape), target, storage[target])
    return partial(_copy, storage[source], target, storage[target])


def store(command: Store, storage: Storage) -> Effect:
    source, target = _scratchpad_runs(command), memory_runs(command)
    storage.claim([source], [target])
    return partial(_copy, storage[source], target, storage[target])


def memory_runs(command: Transfer) -> Region:
    shape = (*command.counts, command.length)
    return Region(Space.MEMORY, command.memory, shape, (*command.memory_strides, 1))


def _scratchpad_runs(command: Transfer) -> Region:
    shape = (*command.counts, command.length)
    return scratchpad(command.scratchpad, shape, (*command.scratchpad_strides, 1))


def _copy(values: NDArray[Any], target: Region, view: NDArray[Any]) -> None:
    if not target.may_repeat():
        view[...] = values
        return
    # numpy promises no order among writes to one byte, so the outer loop runs here.
    points = range(len(values))
    for index in points if target.strides[0] else points[-1:]:
        _copy(values[index], target.point(index), view[index, ...])
