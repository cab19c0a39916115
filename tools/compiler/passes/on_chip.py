"""On-chip allocation: which activations stay in the scratchpad from one convolution to the next."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from weftcore.compiler.backend.kernel.operands import Local, whole_words
from weftcore.compiler.backend.lowering.contraction import needs_flat_windows
from weftcore.compiler.backend.placement import CHANNELS_LAST, OnChipImage
from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.conv.chained import Chained
from weftcore.compiler.ops.conv.pooled import Pooled
from weftcore.compiler.ops.elementwise.integers import Add, Lut
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.config import Config, least_scratchpad_bytes
from weftcore.golden.spec.window import NO_PADDING


def allocate(config: Config, graph: Graph) -> tuple[dict[str, OnChipImage], list[int]]:
    """The images, and for each layer the bytes from address 0 that are left for its own buffers.

    The images take at most the upper half of the scratchpad, first come, first served.
    """
    convs = [_plain_conv(config, graph, layer) for layer in graph.layers]
    readers = readers_of(graph)
    images, alive, rooms, kept = {}, dict[str, tuple[int, int]](), [], _kept(graph)
    lowest = max(config.scratchpad_bytes // 2, least_scratchpad_bytes(config))
    for number, layer in enumerate(graph.layers):
        before = [images[other] for other in alive]
        alive = {other: bounds for other, bounds in alive.items() if readers[other][-1] >= number}
        for name in (name for name in reversed(layer.outputs) if readers[name]):
            # Only convolutions plan their tiles around the images, so no other may run meanwhile.
            is_possible = name not in kept and all(convs[number : readers[name][-1] + 1])
            users = [conv for user in readers[name] if (conv := convs[user])]
            if is_possible and (image := _image(config, graph, name, users)):
                size, end = whole_words(config, image.padded.nbytes), config.scratchpad_bytes
                if (address := highest_gap(alive.values(), size, end)) >= lowest:
                    image = replace(image, padded=replace(image.padded, address=address))
                    images[name] = replace(image, has_margin_already=image in before)
                    alive[name] = images[name].padded.bounds
        rooms.append(min((low for low, _ in alive.values()), default=config.scratchpad_bytes))
    return images, rooms


def _kept(graph: Graph) -> set[str]:
    """Those that must lie in memory. A drain that pools writes to its bands, which only a store
    passes on. A float image whose range the host checks is stored as well, and still read on chip.
    """
    pooled = (layer.conv.output for layer in graph.layers if isinstance(layer, Pooled))
    checked = (name for name in graph.watched if not is_float(graph.types[name]))
    return {*graph.outputs, *pooled, *checked}


def readers_of(graph: Graph) -> defaultdict[str, list[int]]:
    """The numbers of the layers that read each tensor."""
    readers = defaultdict[str, list[int]](list)
    for number, layer in enumerate(graph.layers):
        for name in layer.inputs:
            readers[name].append(number)
    return readers


def highest_gap(taken: Iterable[tuple[int, int]], size: int, end: int) -> int:
    """The address of the last `size` free bytes before `end`. It may be negative."""
    for low, high in sorted(taken, reverse=True):
        end = end if high <= end - size else min(end, low)
    return end - size


def _image(config: Config, graph: Graph, name: str, users: list[Conv]) -> OnChipImage | None:
    """At address 0. A user that does not slide its window over it has it as a residual."""
    if any(name in conv.inputs[1:] for conv in users):
        return None
    sliding = [conv for conv in users if conv.inputs[0] == name]
    zero_points = {conv.input_zero for conv in sliding if conv.window.padding != NO_PADDING}
    batch, channels, *size = graph.shape(name)
    # With few channels, the loader's overlapping windows are worth more.
    depth = config.rows if is_float(graph.types[name]) else config.pe_rows
    if len(zero_points) > 1 or channels < depth:
        return None
    if any(_gathers_windows(config, graph, conv) for conv in sliding):
        return None
    rows, columns = np.max([NO_PADDING, *(conv.window.padding for conv in sliding)], 0).tolist()
    shape = batch, channels, size[0] + sum(rows), size[1] + sum(columns)
    padded = Local.dense(0, shape, graph.dtype(name), CHANNELS_LAST)
    return OnChipImage(padded, (tuple(rows), tuple(columns)), min(zero_points, default=0))


def _gathers_windows(config: Config, graph: Graph, conv: Conv) -> bool:
    """Only the loader can do that."""
    engine, channels = conv.engine(config, graph), graph.shape(conv.inputs[1])[1]
    return not conv.on_lanes and needs_flat_windows(engine, conv.window, channels)


def _plain_conv(config: Config, graph: Graph, layer: Layer) -> Conv | None:
    """A float convolution, or an 8-bit one on the array with at most a table and a residual add
    fused into it.
    """
    if isinstance(layer, Pooled):
        return _plain_conv(config, graph, layer.conv)
    if isinstance(layer, Chained):
        second = _plain_conv(config, graph, layer.second)
        is_product = not isinstance(layer.first.members[0], Conv)
        return second if is_product else second and _plain_conv(config, graph, layer.first)
    conv, *epilogue = layer.members
    if not (isinstance(conv, Conv) and conv.has_dense_constants(graph)):
        return None
    if is_float(kind := graph.types[conv.inputs[0]]):
        return None if kind.dtype == np.float64 else conv
    if conv.saturate or not config.has_array:
        return None
    is_plain = all(isinstance(guest, Lut | Add) for guest in epilogue)
    return conv if is_plain and conv.multiplies_bytes(graph) else None
