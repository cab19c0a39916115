"""Rows of bit patterns as they lie in memory and in registers: lowest element first."""

import numpy as np

from weftcore.golden.spec.formats import SCALE_SHIFT, Format, Packing

_SIX_BIT_PLACES = np.arange(0, 24, 6, dtype=np.uint32)


def pack(patterns: np.ndarray, bits: int) -> np.ndarray:
    """The bytes of each row of `bits`-wide patterns. A last byte is filled with zeros."""
    if bits >= 8:
        return np.ascontiguousarray(patterns, f"<u{bits // 8}").view(np.uint8)
    per_byte = 8 // bits
    packed = np.zeros((*patterns.shape[:-1], -(-patterns.shape[-1] // per_byte)), np.uint8)
    for place in range(per_byte):
        part = patterns[..., place::per_byte].astype(np.uint8)
        packed[..., : part.shape[-1]] |= part << place * bits
    return packed


def unpack(rows: np.ndarray, bits: int) -> np.ndarray:
    """The `bits`-wide patterns in each row of bytes, or of wider unsigned words."""
    packed = pack(rows, 8 * rows.itemsize)
    if bits >= 8:
        return packed.view(f"<u{bits // 8}")
    per_byte = 8 // bits
    parts = np.empty((*packed.shape[:-1], packed.shape[-1] * per_byte), np.uint8)
    for place in range(per_byte):
        parts[..., place::per_byte] = packed >> place * bits & (1 << bits) - 1
    return parts


def pack_blocks(patterns: np.ndarray, format: Format) -> np.ndarray:
    """The bytes of each row of block-scaled patterns. A last block is filled with zeros."""
    *rows, k = patterns.shape
    length, count = format.block_length, -(-k // format.block_length)
    values = np.zeros((*rows, count * length), np.uint8)
    values[..., :k] = patterns & (1 << format.bits) - 1
    values = values.reshape(*rows, count, length)
    if format.packing is Packing.HALVES:
        values = values[..., : length // 2] | values[..., length // 2 :] << 4
    elif format.packing is Packing.SIXES:
        words = (values.reshape(*rows, count, length // 4, 4) << _SIX_BIT_PLACES).sum(axis=-1)
        values = pack(words[..., None], 32)[..., :3].reshape(*rows, count, format.block_bytes - 1)
    scales = (patterns[..., ::length, None] >> SCALE_SHIFT).astype(np.uint8)
    return np.concatenate([values, scales], axis=-1).reshape(*rows, count * format.block_bytes)


def unpack_blocks(data: np.ndarray, format: Format) -> np.ndarray:
    """The block-scaled patterns in each row of whole blocks."""
    *rows, size = data.shape
    length, count = format.block_length, size // format.block_bytes
    blocks = data.reshape(*rows, count, format.block_bytes)
    values, scales = blocks[..., :-1], blocks[..., -1:].astype(np.uint16)
    if format.packing is Packing.HALVES:
        values = np.concatenate([values & 0xF, values >> 4], axis=-1)
    elif format.packing is Packing.SIXES:
        triples = values.reshape(*rows, count, length // 4, 3).astype(np.uint32)
        words = triples[..., :1] | triples[..., 1:2] << 8 | triples[..., 2:] << 16
        values = (words >> _SIX_BIT_PLACES & 0x3F).astype(np.uint8).reshape(*rows, count, length)
    return (values | scales << SCALE_SHIFT).reshape(*rows, count * length)
