"""What an activation vector adds to the MACS counters."""

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP64, Format, Mode
from weftcore.golden.spec.registers import Counter


def vector_macs(config: Config, mode: Mode, on_mma: bool) -> tuple[Counter, int]:
    """Every multiplier of the engine counts, also where a tile is padded. A sparse tile's zeros
    reach none.
    """
    operand = mode.wider
    depth = 8 * (config.mma_line_bytes if on_mma else config.pe_rows) // operand.lane_bits
    return _counter(operand), depth * (config.engine_cols(on_mma) >> (operand == FP64))


def _counter(format: Format) -> Counter:
    bits = 1 + format.exponent_bits + format.fraction_bits
    name = f"fp{bits}" if format.is_float and bits <= 8 else format.family
    return Counter[f"MACS_{name.upper()}"]
