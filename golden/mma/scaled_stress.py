"""Block-scaled operands aimed at the corners of a tensor core."""

from collections.abc import Callable
from typing import Any

import numpy as np

from weftcore.golden.mma.block_scaled import BlockScaled
from weftcore.golden.spec.formats import FP32, GROUP_TERMS, UE8M0, Format, Mode, Specials


class _ScaledDraw:
    """Finite operands of ordinary size, which each input class then changes. `values` and `scales`
    are patterns, those of a and then those of b, with k last and in whole blocks.
    """

    def __init__(self, mode: Mode, random: np.random.Generator, tiles: int, shape: Any) -> None:
        (m, n, k), self.length = shape, mode.a.block_length
        self.formats, self.scale_format = (mode.a, mode.b), mode.a.scale_format
        self.random, self.tiles, self.blocks = random, tiles, -(-k // self.length)
        self.is_grouped = mode.is_grouped
        self.values: list[np.ndarray] = [
            self.finite(format, (tiles, side, self.blocks * self.length))
            for format, side in zip(self.formats, (m, n), strict=True)
        ]
        self.scales: list[np.ndarray] = [
            np.zeros((tiles, side, self.blocks), np.uint8) for side in (m, n)
        ]
        self.c = np.zeros((tiles, m, n), np.float32)
        self.set_scales(0, 2)
        self.set_c(0, 4)

    def per_tile(self, choices: Any) -> np.ndarray:
        return self.random.choice(choices, (self.tiles, 1, 1))

    def chance(self, shape: Any, share: Any) -> np.ndarray:
        return self.random.random(shape) < share

    def finite(self, format: Format, shape: Any) -> np.ndarray:
        patterns = self.random.integers(1 << format.bits, size=shape, dtype=np.uint8)
        return np.where(np.isfinite(patterns.view(format.dtype)), patterns, 0)

    def set_scales(self, total: Any, spread: Any) -> None:
        """Two exponents add up to about `total`, as far as their format reaches."""
        format = self.scale_format
        for side, centre in enumerate((total // 2, total - total // 2)):
            shape = self.scales[side].shape
            field = centre + np.rint(self.random.uniform(-1, 1, shape) * spread) + format.bias
            field = field.clip(0, (1 << format.exponent_bits) - 1).astype(np.uint8)
            fraction = self.random.integers(1 << format.fraction_bits, size=shape, dtype=np.uint8)
            self.scales[side] = np.minimum(field << format.fraction_bits | fraction, format.nan - 1)

    def set_c(self, centre: Any, spread: Any, share: Any = 0.8) -> None:
        shape = self.c.shape
        field = centre + np.rint(self.random.uniform(-1, 1, shape) * spread) + FP32.bias
        field = field.clip(0, 2 * FP32.bias).astype(np.uint32) << FP32.fraction_bits
        others = self.random.integers(1 << 32, size=shape, dtype=np.uint32)
        patterns = others & ~np.uint32(FP32.exponent_mask) | field
        self.c = (patterns * self.chance(shape, share)).view(np.float32)

    def groups(self, share: Any) -> np.ndarray:
        """Some groups of each tile, as a mask over k. Their blocks get the largest scales."""
        count = self.blocks * self.length // GROUP_TERMS
        mask = self.chance((self.tiles, 1, count), share).repeat(GROUP_TERMS, axis=-1)
        if self.scale_format == UE8M0:
            lead = self.per_tile([6, 10, 14, 17, 20]) * mask[..., :: self.length]
            self.scales = [(own + lead).astype(np.uint8) for own in self.scales]
        else:
            self.scales = [
                own & 0x1F | mask[..., :: self.length] * np.uint8(0x60) for own in self.scales
            ]
        return mask

    def operand(self, side: int, k: int) -> BlockScaled:
        values = self.values[side][..., :k].view(self.formats[side].dtype)
        scales = self.scales[side].view(self.scale_format.dtype)
        if side == 0:
            return BlockScaled(values, scales)
        return BlockScaled(values.swapaxes(1, 2), scales.swapaxes(1, 2), axis=1)


def scaled_operands(
    mode: Mode, kind: str, random: np.random.Generator, tiles: int, shape: tuple[int, int, int]
) -> tuple[BlockScaled, BlockScaled, np.ndarray]:
    """As `stress_operands`, for one of the `SCALED_CLASSES`."""
    draw = _ScaledDraw(mode, random, tiles, shape)
    with np.errstate(over="ignore", invalid="ignore"):
        SCALED_CLASSES[kind](draw)
    return draw.operand(0, shape[2]), draw.operand(1, shape[2]), draw.c


def _sign(format: Format) -> np.uint8:
    return np.uint8(1 << format.bits - 1)


def _wide(draw: _ScaledDraw) -> None:
    """Terms that fall off the aligners, in part or whole."""
    draw.set_scales(0, draw.per_tile([6, 12, 40]))
    draw.set_c(draw.per_tile([-30, 0, 20, 40]), 12)


def _bits(draw: _ScaledDraw) -> None:
    draw.scales = [draw.random.integers(256, size=x.shape, dtype=np.uint8) for x in draw.scales]
    draw.c = draw.random.integers(1 << 32, size=draw.c.shape, dtype=np.uint32).view(np.float32)


def _dead(draw: _ScaledDraw) -> None:
    """Groups with the largest scales and no product, although both operands have values there."""
    mask = draw.groups(draw.per_tile([0.3, 0.6, 1]))
    in_a = draw.chance(mask.shape, draw.per_tile([0, 0.5, 0.5, 1]))
    # In some tiles one product is left, which must revive its group.
    mask &= draw.chance(mask.shape, draw.per_tile([1, 1, 1, 0.97]))
    for side, is_zero in enumerate((mask & in_a, mask & ~in_a)):
        own = draw.values[side]
        draw.values[side] = np.where(is_zero, own & _sign(draw.formats[side]), own)
    draw.set_c(draw.per_tile([-20, -10, 0]), 6)


def _lone(draw: _ScaledDraw) -> None:
    """One operand has a single value in each group, at any place. It alone keeps the group live."""
    in_a = draw.per_tile([False, True])
    for own, format, is_thinned in zip(draw.values, draw.formats, (in_a, ~in_a), strict=True):
        groups = own.reshape(*own.shape[:2], -1, GROUP_TERMS)
        places = draw.random.integers(GROUP_TERMS, size=(*groups.shape[:-1], 1))
        is_other = (np.arange(GROUP_TERMS) != places).reshape(own.shape)
        own[is_other & is_thinned] &= _sign(format)


def _zero_scales(draw: _ScaledDraw) -> None:
    """The lowest pattern, which in UE4M3 is zero and kills its group, beside the largest."""
    mask = draw.groups(0.4)[..., :: draw.length]
    for side in (0, 1):
        draw.scales[side] = np.where(mask & draw.per_tile([False, True]), 0, draw.scales[side])
    draw.set_c(draw.per_tile([-30, -15]), 6)


def _cancelling(draw: _ScaledDraw) -> None:
    """Groups with the largest scales whose products cancel. They still push the others down."""
    mask, (a, b) = draw.groups(draw.per_tile([0.3, 0.6]))[..., ::2], draw.values
    a[..., 1::2] = np.where(mask, a[..., ::2] ^ _sign(draw.formats[0]), a[..., 1::2])
    b[..., 1::2] = np.where(mask, b[..., ::2], b[..., 1::2])
    draw.set_c(draw.per_tile([-20, -10, 0]), 6)


def _against_c(draw: _ScaledDraw) -> None:
    """A c that all but cancels the products, so that the last aligned bits show."""
    draw.set_scales(0, draw.per_tile([1, 6, 12]))
    a, b = (draw.operand(side, draw.blocks * draw.length).dequantize() for side in (0, 1))
    draw.c = -(a.astype(np.float64) @ b).astype(np.float32)


def _carry(draw: _ScaledDraw) -> None:
    """The largest values and significands, with one sign: the widest sums."""
    for own, format in zip(draw.values, draw.formats, strict=True):
        largest = np.array(format.largest, format.dtype).view(np.uint8)
        own[...] = largest | draw.per_tile([False, True]) * _sign(format)
    draw.set_scales(0, 0)
    draw.scales = [own | (1 << draw.scale_format.fraction_bits) - 1 for own in draw.scales]


def _tiny(draw: _ScaledDraw) -> None:
    """Around the least result and the floors of the exponent, and the least scales."""
    draw.set_scales(draw.per_tile([*range(-185, -120, 3), -254]), draw.per_tile([1, 5, 12]))
    draw.set_c(-FP32.bias, 2, share=draw.per_tile([0, 0, 1]))
    draw.c *= np.ldexp(np.float32(1), -draw.per_tile([0, 12, 20]))


def _floor(draw: _ScaledDraw) -> None:
    """A few powers of two, one of which the least results hold. Another, near the last bit that
    the floor of the exponent keeps, decides whether the sum is cut to below that.
    """
    for own, format in zip(draw.values, draw.formats, strict=True):
        own &= _sign(format) | format.exponent_mask
    draw.values[0] *= draw.chance(draw.values[0].shape, 3 / (draw.blocks * draw.length))
    draw.set_scales(draw.per_tile(range(-151, -143)), 1)
    if draw.is_grouped and draw.scale_format == UE8M0:
        draw.scales[0][..., 1::2] -= draw.per_tile([26, 28, 30]).astype(np.uint8)
    draw.c[...] = 0


def _huge(draw: _ScaledDraw) -> None:
    draw.set_scales(draw.per_tile([*range(90, 130, 3), 250, 254]), 2)
    draw.set_c(FP32.bias, 2)


def _opposed(draw: _ScaledDraw) -> None:
    """The least scales of one operand beside the largest of the other."""
    top, flips = draw.scale_format.nan - 1, draw.chance((draw.tiles, 1, draw.blocks), 0.5)
    for side, own in enumerate(draw.scales):
        near = draw.random.integers(3, size=own.shape, dtype=np.uint8)
        own[...] = np.where(flips == side, top - near, near)


def _special(draw: _ScaledDraw) -> None:
    """NaN scales, also of blocks of zeros; and infinities and NaNs among the values and in c."""
    for side, format in enumerate(draw.formats):
        values, scales = draw.values[side], draw.scales[side]
        values *= draw.chance(values.shape, draw.per_tile([0, 0.8, 1, 1]))
        scales[draw.chance(scales.shape, draw.per_tile([0, 0.1]))] = draw.scale_format.nan
        if format.specials is not Specials.NONE:
            special = [format.nan, *[format.exponent_mask] * 3 * format.has_infinity]
            chosen = draw.chance(values.shape, draw.per_tile([0, 0.02]))
            signs = values[chosen] & _sign(format)
            values[chosen] = draw.random.choice(special, chosen.sum()) | signs
    chosen = draw.chance(draw.c.shape, 0.2)
    draw.c[chosen] = draw.random.choice([np.inf, -np.inf, np.nan, -0.0], chosen.sum())


SCALED_CLASSES: dict[str, Callable[[_ScaledDraw], None]] = {
    "normal": lambda _: None,
    "wide": _wide,
    "bits": _bits,
    "dead": _dead,
    "lone": _lone,
    "zero_scales": _zero_scales,
    "cancelling": _cancelling,
    "against_c": _against_c,
    "carry": _carry,
    "tiny": _tiny,
    "floor": _floor,
    "huge": _huge,
    "opposed": _opposed,
    "special": _special,
}
