"""MMA-Sim, an independent model of tensor cores. PyTorch is imported only when it is called."""

import itertools

import numpy as np

from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.gpus import GPUS
from weftcore.testbench import assert_equal

ELEMENTS = {
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float6_e3m2fn": "e3m2",
    "float6_e2m3fn": "e2m3",
    "float4_e2m1fn": "e2m1",
}


def tensor(array):
    import torch

    torch.set_num_threads(1)
    words = torch.from_numpy(np.ascontiguousarray(array).view(f"i{array.itemsize}"))
    return words.view(getattr(torch, array.dtype.name))


def block_scaled_matmul(a, b, c):
    """a [tiles, m, k] @ b [tiles, k, n] + c, as a chain of instructions. k is whole ones."""
    from mmasim.nv_ptx.sim import MMABlockScale

    types, block = [ELEMENTS[x.dtype.name] for x in (a, b)], a.shape[2] // a.scales.shape[2]
    kind, k = ("mxf4nvf4", 64) if types == ["e2m1"] * 2 else ("mxf8f6f4", 32)
    scale = "ue8m0" if "e8m0" in a.scales.dtype.name else "ue4m3"
    name = f"m16n8k{k}.kind::{kind}.block{block}.f32.{'.'.join(types)}.f32.{scale}"
    instruction, d = MMABlockScale("RTX Blackwell", name), tensor(c.copy())

    def in_registers(values):
        if values.dtype.name.startswith("float8"):
            return values
        bits = values.view(np.uint8)
        if k == 64:
            return bits[..., ::2] << 4 | bits[..., 1::2]
        return bits << 2 * values.dtype.name.startswith("float4")

    def facing(x, y, own, step, convert):
        x, y = (convert(z[..., own * step :][..., :step]) for z in (x, y.swapaxes(1, 2)))
        return map(tensor, map(np.array, np.broadcast_arrays(x[:, :, None], y[:, None])))

    for number in range(a.shape[2] // k):
        values = facing(a.values, b.values, number, k, in_registers)
        scales = facing(a.scales, b.scales, number, k // block, np.asarray)
        d = instruction.dpa(*values, d, *scales)
    return d.numpy()


def compare_block_scaled(matmul, count, side):
    """At least `count` dot products, in tiles of `side`², of every pair of formats and every input
    class. The three pairs of FP4 have rules of their own, and get half of them.
    """
    modes, random, done = GPUS["blackwell_mx"].scaled_modes, np.random.default_rng(0), 0
    for number, (mode, kind) in enumerate(itertools.product(modes, input_classes(modes[0]))):
        cases = 2 * len(input_classes(mode)) * sum(x.is_grouped == mode.is_grouped for x in modes)
        # A later instruction can hide what an earlier one did, so most products are of one.
        k = mode.instruction_terms * (2 if number % 5 == 0 else 1)
        a, b, c = stress_operands(
            mode, kind, random, -(-count // (cases * side**2)), (side, side, k)
        )
        assert_equal(matmul(a, b, c), block_scaled_matmul(a, b, c), f"{mode}, {kind}")
        done += c.size
    assert done >= count
