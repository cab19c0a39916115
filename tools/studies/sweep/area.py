"""A rough model of the area in the OSU 0.18 µm cells. docs/configuration.md has its sources."""

from weftcore.golden.spec.commands import (
    DEPTHWISE_STEPS,
    LINE_BUFFER_PIXELS,
    LUT_ENTRIES,
    Element,
    depthwise_group,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import EXPANDED_VECTORS

# In µm², fitted to the blocks that `weftcore synth --target asic` reports.
_CONTROL = 2_490_000
_PE = 36_100
_PE_WITH_INT4 = 49_800
_LANE = 433_000
_ACTIVATION_LANE = 37_800
_DEPTHWISE_MULTIPLIER = 35_200
# Those of a wide unit's second half share the first half's control.
_FURTHER_MULTIPLIER, _REQUANTIZER = 21_700, 297_000
_FLOAT_LANE = 1_650_000
_COLUMN = 35_000
_WORD_BYTE = 80_000
_BUS_BYTE = 13_500
_FP16_FMA = 62_800
_FMA_PER_WIDE_FORMAT = 4_000
# The first narrow format doubles the terms of the sum, and the others share them.
_FMA_FIRST_NARROW_FORMAT = 25_000
_FMA_PER_FURTHER_NARROW_FORMAT = 11_000
# Beyond a narrow format's own: the scales' exponents, the groups' aligners, and their multipliers.
_FMA_PER_SCALED_FORMAT = {"mxfp8": 1_100, "mxfp6": 1_100, "mxfp4": 14_000, "nvfp4": 7_600}
_EXPANDER_LANE = 81_400
_QUEUE_BITS = 88_000

# OpenRAM's dual-port cell for 130 nm, with its straps and taps, scaled to 180 nm.
_SRAM_BIT = 3.12 * 1.975 * (180 / 130) ** 2
_ECC_BITS_PER_BIT = 39 / 32


def area_figures(logic_um2: float, memory_bits: float) -> dict[str, float]:
    """In mm². No memory compiler comes with the cells, so the SRAM's share is always a model."""
    logic, sram = logic_um2 / 1e6, memory_bits * _SRAM_BIT / 1e6
    return {
        "area": round(logic + sram, 2),
        "logic_mm2": round(logic, 2),
        "sram_mm2": round(sram, 2),
    }


def modelled_area(config: Config) -> dict[str, float]:
    further_lanes = max(config.depthwise_lanes - config.byte_lanes, 0)
    logic = (
        _CONTROL
        + _LANE * config.byte_lanes
        + _ACTIVATION_LANE * config.byte_lanes * config.activation_unit
        + _DEPTHWISE_MULTIPLIER * config.byte_lanes * config.taps_per_cycle
        + (_FURTHER_MULTIPLIER * config.taps_per_cycle + _REQUANTIZER) * further_lanes
        + _FLOAT_LANE * config.fp32_lanes
        + _COLUMN * config.accumulator_cols
        + _WORD_BYTE * config.word_bytes
        + _BUS_BYTE * config.bus_bytes
    )
    if config.has_array:
        logic += (
            config.pe_rows
            * config.pe_cols
            * (_PE_WITH_INT4 if "int4" in config.array_formats else _PE)
        )
    if config.gpu is not None:
        logic += config.rows * config.cols * _fma(set(config.formats))
    if config.weight_formats:
        logic += _EXPANDER_LANE * EXPANDED_VECTORS * config.rows
    data_bits = 8 * config.scratchpad_bytes + 32 * config.accumulator_cols * config.accumulator_rows
    bits = _QUEUE_BITS + data_bits * (_ECC_BITS_PER_BIT if config.ecc else 1)
    bits += 8 * LUT_ENTRIES * (config.byte_lanes + further_lanes) * config.activation_unit
    # Each tap holds pixels and weights, of nine bits a channel.
    words = config.taps_per_cycle * (LINE_BUFFER_PIXELS + DEPTHWISE_STEPS)
    bits += 9 * depthwise_group(config, Element.INT8) * words
    return area_figures(config.cores * logic, config.cores * bits)


def _fma(formats: set[str]) -> int:
    area = _FP16_FMA + _FMA_PER_WIDE_FORMAT * len(formats & {"bf16", "tf32"})
    if narrow := len(formats & {"int8", "int4", "mxfp4"}) + bool(
        formats & {"e4m3", "e5m2", "mxfp6"}
    ):
        area += _FMA_FIRST_NARROW_FORMAT + _FMA_PER_FURTHER_NARROW_FORMAT * (narrow - 1)
    return area + sum(_FMA_PER_SCALED_FORMAT.get(name, 0) for name in formats)
