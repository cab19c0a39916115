"""Transpose."""

from functools import partial

import numpy as np

from weftcore.golden.machine.overlaps import check_disjoint, check_written_once
from weftcore.golden.machine.region import scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.spec.commands import Transpose


def transpose(command: Transpose, storage: Storage) -> Effect:
    size = 1 << command.log_size
    shape = (*command.counts, command.height, command.width, size)
    source_strides = (*command.source_strides, command.source_pitch, size, 1)
    target_strides = (*command.target_strides, size, command.target_pitch, 1)
    source = scratchpad(command.source, shape, source_strides)
    target = scratchpad(command.target, shape, target_strides)
    storage.claim([source], [target])
    check_written_once(target)
    check_disjoint(source, target)
    return partial(np.copyto, storage[target], storage[source])
