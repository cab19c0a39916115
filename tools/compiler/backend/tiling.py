"""How the compiler cut a GEMM into tiles, as plain data for `weftcore explain`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from weftcore.compiler.backend.kernel.engine import Engine


class Tile(NamedTuple):
    """Sizes along the outputs and along the sum."""

    height: int
    width: int
    outputs: int
    taps_down: int
    taps_across: int
    channels: int


@dataclass(frozen=True)
class Tiling:
    """The loop nest that gave these `commands`. It runs once for each group.

    `buffers` has the number and the size of each kind of buffer in the scratchpad.
    """

    engine: Engine
    groups: int
    images: int
    whole: Tile
    tile: Tile
    tile_images: int
    weights_stay: bool
    buffers: dict[str, tuple[int, int]]
    commands: Sequence[int]

    @property
    def goes_by_channels(self) -> bool:
        """Whether it makes a whole image for some output channels before it starts on others."""
        has_blocks = self.whole.height > 1 and self.tile.outputs < self.whole.outputs
        return has_blocks and (self.weights_stay or self.tile[:2] == self.whole[:2])
