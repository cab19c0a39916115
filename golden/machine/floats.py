"""Float, ExtendedFloat and FloatDepthwise."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.floats import apply, clamp, from_fp32, operate, reduce, sum_products, to_fp32
from weftcore.golden.machine.overlaps import claim_apart, claim_elements
from weftcore.golden.machine.region import Region, Space, scratchpad
from weftcore.golden.machine.storage import Storage
from weftcore.golden.spec.commands import (
    Element,
    Float,
    FloatDepthwise,
    Function,
    Operation,
    Source,
)
from weftcore.golden.spec.commands.floats import NEIGHBOURS, reduces
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Order

_Bytes = NDArray[np.uint8]
_Arrays = dict[str, NDArray[Any]]


def compute_floats(command: Float, config: Config, storage: Storage) -> Callable[[], bool]:
    """The effect returns whether it wrote an infinity or a NaN."""
    target = _elements(command, "target", Source.SCRATCHPAD)
    sources = {name: getattr(command, f"{name}_source") for name in command.operation.operands}
    reads = {
        name: _accumulators(command, config)
        if at == Source.ACCUMULATORS
        else _elements(command, name, at)
        for name, at in sources.items()
        if at != Source.CONSTANT
    }
    if reduces(command):
        target = scratchpad(target.address, (*command.counts, 1, target.shape[-1]), target.strides)
        claim_apart(storage, list(reads.values()), target)
    else:
        claim_elements(storage, reads, target)

    constants = {name: _constant(getattr(command, name)) for name in sources if name not in reads}
    data = {name: _typed(command, name, region, storage) for name, region in reads.items()}
    results = _typed(command, "target", target, storage)
    return partial(_compute, command, constants, data, results)


def _compute(command: Float, constants: _Arrays, data: _Arrays, results: NDArray[Any]) -> bool:
    operands = constants | {name: to_fp32(view) for name, view in data.items()}
    if command.a_source == Source.ACCUMULATORS:
        operands["a"] = operands["a"].reshape(*command.counts, -1)[..., : command.channels]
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
    results[...] = result = from_fp32(x, command.target_type.format)
    with np.errstate(invalid="ignore"):
        return not np.isfinite(result).all()


def sum_taps(command: FloatDepthwise, storage: Storage) -> Callable[[], bool]:
    """As `compute_floats`."""

    def elements(address: int, counts: Any, strides: Any, kind: Element) -> Region:
        size = kind.format.dtype.itemsize
        return scratchpad(address, (*counts, command.channels, size), (*strides, size, 1))

    loops = (*command.counts, *command.kernel), (*command.source_strides, *command.tap_strides)
    windows = elements(command.source, *loops, command.source_type)
    kernels = elements(command.weights, command.kernel, command.weight_strides, command.weight_type)
    target = elements(command.target, command.counts, command.target_strides, Element.FP32)
    claim_apart(storage, [windows, kernels], target)
    return partial(_sum_taps, command, storage[windows], storage[kernels], storage[target])


def _sum_taps(command: FloatDepthwise, windows: _Bytes, kernels: _Bytes, target: _Bytes) -> bool:
    pixels = to_fp32(windows.view(command.source_type.format.dtype)[..., 0])
    weights = to_fp32(kernels.view(command.weight_type.format.dtype)[..., 0])
    sums = sum_products((pixels[:, :, *tap], weights[tap]) for tap in np.ndindex(*command.kernel))
    target.view(np.float32)[..., 0] = sums
    return not np.isfinite(sums).all()


def _elements(command: Float, name: str, source: Source) -> Region:
    """[outer, inner, channel, byte]"""
    size = getattr(command, f"{name}_type").format.dtype.itemsize
    strides = (*getattr(command, f"{name}_strides"), size * (source == Source.SCRATCHPAD), 1)
    return scratchpad(getattr(command, name), (*command.counts, command.channels, size), strides)


def _accumulators(command: Float, config: Config) -> Region:
    """[outer, inner, block]"""
    shape = (*command.counts, -(-command.channels // config.accumulator_cols))
    return Region(Space.ACCUMULATORS, command.a, shape, (*command.a_strides, command.block_stride))


def _typed(command: Float, name: str, region: Region, storage: Storage) -> NDArray[Any]:
    """A view of [outer, inner, channel], or of the accumulators' [outer, inner, block, column]."""
    data = storage[region][..., None] if region.space is Space.ACCUMULATORS else storage[region]
    return data.view(getattr(command, f"{name}_type").format.dtype)[..., 0]


@lru_cache(maxsize=1024)
def _constant(bits: int) -> NDArray[np.float32]:
    return np.array(bits, np.uint32).view(np.float32)
