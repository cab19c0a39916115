"""Float and ExtendedFloat."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.floats import apply, clamp, from_fp32, operate, reduce, to_fp32
from weftcore.golden.machine.overlaps import claim_apart, claim_elements
from weftcore.golden.machine.region import Region, Space, scratchpad
from weftcore.golden.machine.storage import Storage
from weftcore.golden.spec.commands import Float, Function, Operation, Source
from weftcore.golden.spec.commands.floats import NEIGHBOURS, reduces
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Order

_Arrays = dict[str, NDArray[Any]]


def compute_floats(command: Float, config: Config, storage: Storage) -> Callable[[], bool]:
    """The effect returns whether it wrote an infinity or a NaN."""
    target = _elements(command, "target", Source.SCRATCHPAD)
    sources = {name: getattr(command, f"{name}_source") for name in command.operation.operands}
    reads = {
        name: _sums(command, config) if at == Source.ACCUMULATORS else _elements(command, name, at)
        for name, at in sources.items()
        if at != Source.CONSTANT
    }
    if reduces(command):
        target = scratchpad(target.address, (*command.counts, 1, target.shape[-1]), target.strides)
        claim_apart(storage, list(reads.values()), target)
    else:
        claim_elements(storage, reads, target)

    constants = {name: _constant(getattr(command, name)) for name in sources if name not in reads}
    data = {name: storage[region] for name, region in reads.items()}
    return partial(_compute, command, constants, data, storage[target])


def _compute(command: Float, constants: _Arrays, data: _Arrays, target: NDArray[np.uint8]) -> bool:
    operands = constants | {name: _values(command, name, view) for name, view in data.items()}
    # Most commands need few of the steps. The last rounding makes every NaN the same.
    x = operands["a"]
    if command.operation != Operation.MOVE:
        x = operate(command.operation, **operands)
    if command.function != Function.NONE:
        x = apply(command.function, x)
    if (command.low, command.high) != (Float.low, Float.high):
        x = clamp(x, _constant(command.low), _constant(command.high))
    if reduces(command):
        order = Order(1 << command.log_ways, NEIGHBOURS if command.neighbours else 1)
        x = np.broadcast_to(x, (*command.counts, command.channels))
        x = reduce(command.reduction.name.lower(), x, order=order)
    result = from_fp32(x, command.target_type.format)
    target.view(result.dtype)[..., 0] = result
    with np.errstate(invalid="ignore"):
        return not np.isfinite(result).all()


def _elements(command: Float, name: str, source: Source) -> Region:
    """[outer, inner, channel, byte]"""
    size = getattr(command, f"{name}_type").format.dtype.itemsize
    strides = (*getattr(command, f"{name}_strides"), size * (source == Source.SCRATCHPAD), 1)
    return scratchpad(getattr(command, name), (*command.counts, command.channels, size), strides)


def _sums(command: Float, config: Config) -> Region:
    """[outer, inner, block]"""
    shape = (*command.counts, -(-command.channels // config.cols))
    return Region(Space.ACCUMULATORS, command.a, shape, (*command.a_strides, command.block_stride))


def _values(command: Float, name: str, data: NDArray[Any]) -> NDArray[np.float32]:
    if getattr(command, f"{name}_source") == Source.ACCUMULATORS:
        data = data.reshape(*command.counts, -1)[..., : command.channels, None]
    return to_fp32(data.view(getattr(command, f"{name}_type").format.dtype)[..., 0])


@lru_cache(maxsize=1024)
def _constant(bits: int) -> NDArray[np.float32]:
    return np.array(bits, np.uint32).view(np.float32)
