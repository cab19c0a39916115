"""The mode field of the MMA unit's ports."""

from amaranth.lib import data

from weftcore.golden.spec.formats import FORMAT_CODE_BITS, FP16, UE4M3, UE8M0, Format, Mode
from weftcore.golden.spec.gpus import Gpu

MODE = data.StructLayout(
    {
        "a_format": FORMAT_CODE_BITS,
        "b_format": FORMAT_CODE_BITS,
        "fp16_sums": 1,
        "saturate": 1,
        "sparse": 1,
    }
)
# That of a unit with block-scaled formats.
SCALED_MODE = data.StructLayout({**MODE.members, "scale_format": 2})
# Its vectors have a byte of scale for each so many bits.
SCALED_BITS = 64


def mode_layout(gpu: Gpu) -> data.StructLayout:
    return SCALED_MODE if gpu.scaled_formats else MODE


def scale_bits(gpu: Gpu, k: int) -> int:
    """Of the scales of a vector of 16·k bits."""
    return 16 * k // SCALED_BITS * 8 * bool(gpu.scaled_formats)


def scale_code(format: Format) -> int:
    """For `scale_format`."""
    return 0 if format.block_scale is None else 1 + (UE8M0, UE4M3).index(format.scale_format)


def encode_mode(mode: Mode) -> int:
    """The bits of the `mode` field."""
    fields: dict[int | str, int] = {
        "a_format": mode.a.code,
        "b_format": mode.b.code,
        "fp16_sums": int(mode.accumulator == FP16),
        "saturate": int(mode.saturate),
        "sparse": int(mode.sparse),
        "scale_format": scale_code(mode.a),
    }
    return SCALED_MODE.const(fields).as_bits()
