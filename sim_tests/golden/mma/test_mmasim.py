"""The golden model against MMA-Sim, an independent model. Most profiles have no stress captures."""

from functools import partial

import numpy as np
import pytest

from support.mma_sim import compare_block_scaled, tensor
from weftcore.golden import mma
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.formats import FP64
from weftcore.golden.spec.gpus import GPUS
from weftcore.testbench import assert_equal

PTX_TYPES = {"fp16": "f16", "fp32": "f32"}
KINDS = {32: "tf32", 16: "f16", 8: "f8f6f4"}
CASES = [
    pytest.param(gpu, mode, id=f"{gpu}-{mode}")
    for gpu in GPUS.values()
    # Its modes without block scales are Blackwell's own.
    if not gpu.scaled_modes
    for mode in gpu.modes
    if mode.a.is_float and mode.a != FP64 and not mode.sparse
]


def instruction(gpu, mode):
    """PyTorch is imported only here: the quick tests run without it."""
    from mmasim.nv_ptx.sim import MMA, WGMMA, TCGen05MMA

    a, b, d = (PTX_TYPES.get(x.name, x.name) for x in (mode.a, mode.b, mode.accumulator))
    k = mode.instruction_terms
    if gpu.name == "blackwell":
        return TCGen05MMA("Blackwell", f"m64n8k{k}.kind::{KINDS[mode.a.bits]}.{d}.{a}.{b}")
    if gpu.name == "hopper":
        return WGMMA("Hopper", f"m64n8k{k}.{d}.{a}.{b}")
    shape = {"volta": "m8n8k4", "turing": "m16n8k8"}.get(gpu.name, f"m16n8k{k}")
    return MMA({"ada": "Ada Lovelace"}.get(gpu.name, gpu.name.title()), f"{shape}.{d}.{a}.{b}.{d}")


@pytest.mark.thorough
@pytest.mark.parametrize(("gpu", "mode"), CASES)
def test_no_bit_differs(gpu, mode):
    random, theirs = np.random.default_rng(0), instruction(gpu, mode)
    for kind in input_classes(mode):
        a, b, c = stress_operands(mode, kind, random, 24, (4, 4, 2 * mode.instruction_terms))
        rows, columns = np.broadcast_arrays(a[:, :, None], b.swapaxes(1, 2)[:, None])
        expected = theirs.dpa(tensor(rows.copy()), tensor(columns.copy()), tensor(c.copy()))
        assert_equal(mma.matmul(a, b, c, gpu=gpu), expected.numpy(), kind)


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(30_000, marks=pytest.mark.thorough),
        pytest.param(10_000_000, marks=pytest.mark.long),
    ],
)
def test_no_bit_differs_with_block_scales(count):
    compare_block_scaled(partial(mma.matmul, gpu="blackwell_mx"), count, side=4)
