"""Bytes that one command may not touch twice, as the vector unit keeps no order among them."""

import math
from collections.abc import Mapping

import numpy as np

from weftcore.golden.machine.region import Region
from weftcore.golden.machine.storage import Storage
from weftcore.golden.spec.errors import Error


def claim_elements(storage: Storage, reads: Mapping[str, Region], target: Region) -> None:
    """For a command that may work in place. `reads` go by the names of their fields."""
    storage.claim(list(reads.values()), [target])
    check_written_once(target)
    for field, region in reads.items():
        _check_read_for_own_output(field, region, target)


def claim_apart(storage: Storage, reads: list[Region], target: Region) -> None:
    """For a command that may not work in place."""
    storage.claim(reads, [target])
    check_written_once(target)
    for region in reads:
        check_disjoint(region, target)


def check_written_once(target: Region) -> None:
    if (place := target.first_repeat()) is not None:
        raise Error(f"it writes scratchpad byte {place:#x} twice")


def check_disjoint(source: Region, target: Region) -> None:
    if not source.may_meet(target):
        return
    is_written = np.zeros(max(source.bounds[1], target.bounds[1]), bool)
    target.view(is_written)[...] = True
    found = source.view(is_written)
    if found.any():
        raise Error(f"it both reads and writes scratchpad byte {source.place(found.argmax()):#x}")


def _check_read_for_own_output(field: str, read: Region, target: Region) -> None:
    """An output is one channel at one point. The last axis of each region is an element's bytes."""
    if not read.may_meet(target):
        return
    shape = (*target.shape[:-1], 1)
    outputs = np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)
    writers = np.zeros(max(read.bounds[1], target.bounds[1]), np.int32)
    target.view(writers)[...] = outputs
    found = read.view(writers)
    wrong = (found != 0) & (found != outputs)
    if wrong.any():
        raise Error(
            f"it writes scratchpad byte {read.place(wrong.argmax()):#x} for one output, "
            f"and reads it as `{field}` for another"
        )
