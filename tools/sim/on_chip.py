"""The RTL's scratchpad and accumulators, read and written through the simulator's back door.

The host has no such access to a real device. It serves to start a program in its middle, and to
compare the RTL's state with the machine model's.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.ecc import DATA_BITS
from weftcore.hdl.memories.secded import COVERED
from weftcore.sim.simulator import Simulator

_WORD_BYTES = DATA_BITS // 8


class OnChip(NamedTuple):
    """One core's memories, laid out as in the machine model: without banks or check bits."""

    scratchpad: NDArray[np.uint8]
    accumulators: NDArray[np.int32]


class _Sram(NamedTuple):
    """Its rows hold the bytes `words[rows]`."""

    path: str
    words: NDArray[np.uint8]
    rows: NDArray[np.intp]


def read_on_chip(simulator: Simulator, config: Config) -> list[OnChip]:
    """Each core's memories as they are in this cycle. A word's errors are not corrected."""
    cores = [
        OnChip(
            np.empty(config.scratchpad_bytes, np.uint8),
            np.empty((config.accumulator_rows, config.accumulator_cols), np.int32),
        )
        for _ in range(config.cores)
    ]
    for path, words, rows in _srams(config, cores):
        words[rows] = simulator.read_sram(path)[: len(rows), : words.shape[1]]
    return cores


def write_on_chip(simulator: Simulator, config: Config, cores: Sequence[OnChip]) -> None:
    """With ECC, a reset wipes the memories, so this comes after it."""
    for path, words, rows in _srams(config, cores):
        simulator.write_sram(path, _with_check_bits(words[rows]) if config.ecc else words[rows])


def _srams(config: Config, cores: Sequence[OnChip]) -> Iterator[_Sram]:
    for number, core in enumerate(cores):
        prefix = f"core_{number}." if config.cores > 1 else ""
        for path, words, rows in _banks(config, core):
            if not config.ecc:
                yield _Sram(prefix + path, words, rows)
                continue
            for column, own in enumerate(np.hsplit(words, words.shape[1] // _WORD_BYTES)):
                yield _Sram(f"{prefix}{path}.word_{column}.sram", own, rows)


def banked_words(config: Config) -> NDArray[np.intp]:
    """The number of the scratchpad's word at each [side, bank, row], as `locate` in
    hdl/memories/access.py says.
    """
    banks = config.scratchpad_banks // 2
    pairs = np.arange(config.scratchpad_bytes // config.word_bytes // 2)
    shifts = np.arange(0, len(pairs).bit_length(), banks.bit_length() - 1)
    bank_of = np.bitwise_xor.reduce(pairs[:, None] >> shifts, axis=1) % banks
    even = np.array([2 * pairs[bank_of == bank] for bank in range(banks)])
    return np.array([even, even + 1])


def _banks(config: Config, core: OnChip) -> Iterator[_Sram]:
    words = core.scratchpad.reshape(-1, config.word_bytes)
    for side, banks in zip(("even", "odd"), banked_words(config), strict=True):
        for bank, rows in enumerate(banks):
            yield _Sram(f"scratchpad.{side}_bank_{bank}", words, rows)
    sums = core.accumulators.view(np.uint8)
    for half, rows in enumerate(np.split(np.arange(len(sums)), 2)):
        yield _Sram(f"accumulators.half_{half}", sums, rows)


def _with_check_bits(words: NDArray[np.uint8]) -> NDArray[np.uint8]:
    covered: Any = np.ascontiguousarray(words).view(np.uint32) & np.array(COVERED, np.uint32)
    bits = np.unpackbits(covered[..., None].view(np.uint8), axis=-1)
    checks = np.packbits(bits.sum(axis=-1) % 2, axis=-1, bitorder="little")
    return np.hstack([words, checks])
