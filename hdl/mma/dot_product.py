"""One element of D: a row of A times a column of B, plus an element of C."""

import re
import zlib
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.formats import INSTRUCTION_BITS
from weftcore.golden.spec.gpus import Gpu
from weftcore.hdl.common.pipeline import assign, delayed, named
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.mma.block import Block, cycles_before_c
from weftcore.hdl.mma.block_layouts import SUM_BITS
from weftcore.hdl.mma.ports import mode_layout, scale_bits
from weftcore.hdl.mma.stages import FormatSelect


def chain_latency(gpu: Gpu, k: int, depth: int) -> int:
    return depth + (k // gpu.block - 1) * (depth - cycles_before_c(depth))


def index_bits(gpu: Gpu, k: int) -> int:
    """Two bits for each element of a vector of the narrowest format."""
    return 2 * (16 * k // min(format.bits for format in gpu.operand_formats))


class DotProduct(Replicated):
    """A chain of blocks over 16·k bits of `a`. `d` follows by `chain_latency` cycles of `enable`.

    With sparsity, `b` is twice as long, and a sparse operation takes from it what `index` selects.
    With block-scaled formats, `a_scales` and `b_scales` come with `a` and `b`.
    """

    enable: Signal
    mode: Any
    a: Signal
    b: Signal
    index: Signal
    a_scales: Signal
    b_scales: Signal
    c: Signal
    d: Signal

    def __init__(self, gpu: Gpu, k: int, depth: int) -> None:
        self._gpu, self._k, self._depth = gpu, k, depth
        ports = {
            "enable": In(1),
            "mode": In(mode_layout(gpu)),
            "a": In(16 * k),
            "b": In(16 * k << gpu.sparsity),
            "c": In(SUM_BITS),
            "d": Out(SUM_BITS),
        }
        if gpu.sparsity:
            ports["index"] = In(index_bits(gpu, k))
        self._scales = ("a_scales", "b_scales") if gpu.scaled_formats else ()
        super().__init__(ports | dict.fromkeys(self._scales, In(scale_bits(gpu, k))))

    @property
    def kind(self) -> str:
        name = re.sub("[^a-z0-9]+", "_", self._gpu.name.lower())
        digest = zlib.crc32(repr(self._gpu).encode())
        return f"dot_{name}_k{self._k}_depth{self._depth}_{digest:08x}"

    def build(self) -> Module:
        m = Module()
        gpu, depth, enable = self._gpu, self._depth, self.enable
        a, b, mode = self.a, self._selected(m) if gpu.sparsity else self.b, self.mode
        with m.If(enable):
            c = delayed(m, "c", self.c, cycles_before_c(depth))

        blocks, vector = self._k // gpu.block, 16 * gpu.block
        scales = {name: getattr(self, name) for name in self._scales}
        for number in range(blocks):
            is_last = number == blocks - 1
            clamps = is_last or (number + 1) * vector % INSTRUCTION_BITS == 0
            block = m.submodules[f"block_{number}"] = Block(gpu, depth, clamps=clamps)
            m.d.comb += [block.enable.eq(enable), block.mode.eq(mode), block.c.eq(c)]
            m.d.comb += [block.a.eq(a[:vector]), block.b.eq(b[:vector])]
            m.d.comb += assign(block, **scales)
            c = block.d
            if not is_last:
                # The next block's products are to be ready just when this block's sum is.
                cycles = depth - cycles_before_c(depth)
                with m.If(enable):
                    a = delayed(m, f"a_after_{number}", a[vector:], cycles)
                    b = delayed(m, f"b_after_{number}", b[vector:], cycles)
                    mode = delayed(m, f"mode_after_{number}", mode, cycles)
                    for name, own in scales.items():
                        rest = own[scale_bits(gpu, gpu.block) :]
                        scales[name] = delayed(m, f"{name}_after_{number}", rest, cycles)
        m.d.comb += self.d.eq(c)
        return m

    def _selected(self, m: Module) -> Any:
        formats = [format for format in self._gpu.operand_formats if format.bits <= 32]
        vectors = {
            bits: Cat(
                self.b.word_select(j // 2, 4 * bits).word_select(self.index.word_select(j, 2), bits)
                for j in range(len(self.a) // bits)
            )
            for bits in sorted({format.bits for format in formats})
        }
        selected = FormatSelect(m, "a", self.mode.a_format, formats).pick(lambda f: vectors[f.bits])
        return named(m, "selected", Mux(self.mode.sparse, selected, self.b[: len(self.a)]))
