"""What the units report of each cycle's work, for the counters."""

from amaranth.lib import data

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FORMAT_CODE_BITS

# Whether an activation vector enters an engine, and whether the expander delivers weight vectors.
# Of two block-scaled operands, `input_type` is the wider.
MATRIX_WORK = data.StructLayout(
    {"has_vector": 1, "on_mma": 1, "input_type": FORMAT_CODE_BITS, "expands": 1}
)


def vector_work(config: Config) -> data.StructLayout:
    """The elements that enter the lanes, and whether the depthwise unit takes a step."""
    return data.StructLayout(
        {
            "integers": range(max(config.byte_lanes, config.depthwise_lanes) + 1),
            "floats": range(config.fp32_lanes + 1),
            "depthwise_step": 1,
        }
    )
