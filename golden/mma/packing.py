"""Rows of bit patterns as they lie in memory and in registers: lowest element first."""

import numpy as np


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
