"""A tiling as the loops that the compiler unrolled, and a matrix command as its own loops."""

import math
from collections.abc import Iterator, Sequence

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.tiling import Tiling
from weftcore.golden.spec.commands import Product
from weftcore.text import counted

_INDENT = "  "
_COMMENT_COLUMN = 44


def nest_lines(tiling: Tiling, axes: Sequence[str]) -> list[str]:
    """In the order of lowering/contraction_tiles.py. An axis of one element has no loop."""
    height, width, outputs, down, across, channels = zip(
        axes, tiling.whole, tiling.tile, strict=True
    )
    pixels = [("image", tiling.images, tiling.tile_images), height, width]
    outer = [outputs, *pixels] if tiling.weights_stay else [*pixels, outputs]
    outer, inner = (
        [_loop(*axis) for axis in own if axis[1] > 1]
        for own in ([("group", tiling.groups, 1), *outer], [channels, down, across])
    )
    rows, terms = tiling.tile_images * math.prod(tiling.tile[:2]), math.prod(tiling.tile[3:])
    columns = tiling.tile.outputs
    step = [
        (f"load weights [{terms} x {columns}]", "unless a buffer holds them"),
        (f"load the input of {counted(rows, 'row')}", "unless a buffer holds it"),
        (f"acc += [{rows} x {terms}] @ [{terms} x {columns}]", "the matrix unit"),
    ]
    drain = [
        (f"drain acc [{rows} x {columns}]", "the vector unit"),
        ("store the results", "the store unit"),
    ]
    return [
        *(_line(depth, *loop) for depth, loop in enumerate([*outer, *inner])),
        *(_line(len(outer) + len(inner), *work) for work in step),
        *(_line(len(outer), *work) for work in drain),
    ]


def buffers_sentence(tiling: Tiling) -> str:
    sizes = (f"{name} {count}x{size:,}" for name, (count, size) in tiling.buffers.items())
    return f"Buffers in the scratchpad, in bytes: {', '.join(sizes)}."


def command_lines(engine: Engine, command: Product) -> Iterator[str]:
    """The loops of the sequencer, which `docs/commands.md` names."""
    blocks, k2, k1, k0, m1, m0 = command.counts
    bits = (
        engine.mode.wider.lane_bits if engine.mode.is_scaled else 8 * engine.mode.b.dtype.itemsize
    )
    terms, last_terms = 8 * engine.whole_depth // bits, 8 * command.depth // bits
    over_tiles = [
        ("block", blocks, _sizes(blocks, engine.columns, command.width, "columns")),
        *((name, count, "") for name, count in (("k2", k2), ("k1", k1)) if count > 1),
        ("k0", k0, _sizes(k0, terms, last_terms, "terms")),
    ]
    if command.expands:
        over_tiles.append(over_tiles.pop(0))
    over_rows = [("m1", m1, "")] * (m1 > 1) + [("m0", m0, "")]
    for depth, (name, count, comment) in enumerate([*over_tiles, *over_rows]):
        if depth == len(over_tiles):
            tile = f"swap in a tile [{terms} x {engine.columns}]"
            yield _line(depth, tile, "the next one loads meanwhile")
        yield _line(depth, f"for {name} in range({count}):", comment)
    interval = engine.timing.interval
    pace = "one row per cycle" if interval == 1 else f"{interval} cycles a row"
    yield _line(len(over_tiles) + len(over_rows), "acc[row] += row @ tile", pace)


def _loop(name: str, size: int, step: int) -> tuple[str, str]:
    return f"for {name} in range(0, {size}, {step}):", counted(-(-size // step), "tile")


def _line(depth: int, code: str, comment: str) -> str:
    line = _INDENT * depth + code
    return f"{line:{_COMMENT_COLUMN - 1}} # {comment}" if comment else line


def _sizes(trip_count: int, whole: int, last: int, unit: str) -> str:
    if trip_count == 1 or last == whole:
        return f"{last} {unit} each"
    return f"{whole} {unit} each, {last} in the last"
