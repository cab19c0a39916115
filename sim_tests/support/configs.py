"""The configurations whose compiled simulators the tests share, and random ones."""

import math

from hypothesis import strategies as st

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.gpus import GPUS
from weftcore.testbench.mma_strategies import profiles

TINY, INT8 = Config.preset("tiny"), Config.preset("int8")
# Nothing here is square or a power of two, and the memories are the smallest there are.
ODD = Config(
    rows=3,
    cols=5,
    bus_bits=64,
    lanes=2,
    formats=("int8", "int4"),
    scratchpad_kib=2,
    accumulator_kib=1,
)
COMPILED = {"tiny": TINY, "int8": INT8, "odd": ODD}
# Both engines, every format and ECC, with the fewest columns and float lanes.
SMALL_FULL = Config.preset("full").replace(cols=2, float_lanes=2)
TINY_ECC = TINY.replace(ecc=True)
# No power of two, with a bus that is worth sharing.
THREE_CORES = TINY_ECC.replace(cores=3, bus_bits=64)
# As in a large chip: memory above 4 GiB, and every AXI signal.
WIDE_AXI = TINY.replace(address_bits=64, id_bits=6, axi_sideband=True)


@st.composite
def gpu_configs(draw):
    """Any GPU or profile of one's own, in any shape, mostly with cramped memories."""
    gpu = draw(st.sampled_from(list(GPUS.values())) | profiles(max_block=16))
    step = math.lcm(gpu.block, 4 if "fp64" in gpu.formats else 1)
    side = draw(st.sampled_from([16, 16, 32, 64]))
    rows = step * draw(st.just(side // step) | st.integers(1, side // step))
    cols = draw(st.integers(2, 16) | st.sampled_from([24, 32, 62, 64]))
    cols += cols % 2 * ("fp64" in gpu.formats)
    array = draw(st.booleans())
    own_side = st.none() | st.integers(2, 20) | st.just(64) if array else st.none()
    return Config(
        gpu=gpu,
        formats=gpu.formats,
        sparsity=gpu.sparsity and gpu.formats != ("fp64",),
        array=array,
        array_rows=draw(own_side),
        array_cols=draw(own_side),
        rows=rows,
        cols=cols,
        bus_bits=32 << draw(st.integers(0, 4)),
        lanes=1 << draw(st.integers(0, 4)),
        float_lanes=1 << draw(st.integers(0, 6)),
        scratchpad_kib=max(draw(st.sampled_from([32, 32, 48, 256])), 2 * rows, 2 * cols),
        accumulator_kib=draw(st.sampled_from([1, 1, 3, 64])),
    )
