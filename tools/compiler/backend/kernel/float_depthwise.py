"""Float depthwise commands: a call's outputs, cut into what the lanes can sum at once."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

from weftcore.compiler.backend.kernel.floats import float_element
from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.view import View
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import FloatDepthwise
from weftcore.golden.spec.commands.floats import PARTIALS_PER_LANE
from weftcore.golden.spec.config import Config


def float_depthwises(
    config: Config, target: View, windows: View, weights: View
) -> Iterator[FloatDepthwise]:
    """For target[h, w, c], windows[h, w, kh, kw, c] and weights[kh, kw, c]."""
    types = {
        "source_type": float_element(config, "windows", windows.dtype),
        "weight_type": float_element(config, "weights", weights.dtype),
    }
    height, width, channels = target.shape
    parts = _parts(channels, -(-channels // MOST_COUNT))
    for (rows, columns), own in itertools.product(blocks(height, width), parts):
        corner = rows.start, columns.start
        yield FloatDepthwise(
            source=windows[*corner, :, :, own.start :].address,
            weights=weights[..., own.start :].address,
            target=target[*corner, own.start :].address,
            channels=len(own),
            counts=(len(rows), len(columns)),
            kernel=weights.shape[:2],
            source_strides=windows.strides[:2],
            tap_strides=windows.strides[2:4],
            weight_strides=weights.strides[:2],
            target_strides=target.strides[:2],
            **types,
        )


def float_depthwise_cycles(config: Config, shape: tuple[int, ...], taps: tuple[int, ...]) -> int:
    """Of a call for a target of this shape."""
    commands = (
        FloatDepthwise(channels=shape[2], counts=tuple(map(len, block)), kernel=taps)
        for block in blocks(*shape[:2])
    )
    each = timing.FLOAT_DEPTHWISE_COMMAND
    return sum(timing.float_depthwise_steps(config, command) + each for command in commands)


@lru_cache(maxsize=1024)
def blocks(height: int, width: int) -> list[tuple[range, range]]:
    """The fewest blocks of outputs, as each reads all weights again."""
    most = PARTIALS_PER_LANE
    widths = range(min(width, most), 0, -1)
    counts = ((-(-height // (most // columns)), -(-width // columns)) for columns in widths)
    down, across = min(counts, key=lambda count: count[0] * count[1])
    return list(itertools.product(_parts(height, down), _parts(width, across)))


def _parts(size: int, count: int) -> list[range]:
    """Nearly equal ones."""
    ends = (size * part // count for part in range(count + 1))
    return list(itertools.starmap(range, itertools.pairwise(ends)))
