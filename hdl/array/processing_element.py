"""One multiply-accumulate cell of the systolic array."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from weftcore.hdl.common.pipeline import registered
from weftcore.hdl.common.replicated import Replicated


def operand_shape(operand_bits: int, int4: bool) -> Any:
    """One more bit than the operand, or each half of it, so that all arithmetic is signed."""
    return signed(operand_bits + (2 if int4 else 1))


def multiply(m: Module, operand: Any, weight: Any, packed: Any) -> Any:
    """The product, one cycle later. `packed` has no bits in an array without INT4."""
    if not len(packed):
        return registered(m, "product", operand * weight)
    # The low halves share the wide multiplier; the high halves have a small one.
    half = len(operand) // 2
    low = [Mux(packed, x[:half].as_signed(), x[:-1].as_signed()) for x in (operand, weight)]
    high = Mux(packed, operand[half:].as_signed() * weight[half:].as_signed(), 0)
    return registered(m, "product", low[0] * low[1]) + registered(m, "high_product", high)


class ProcessingElement(Replicated):
    """Adds operand × weight to the sum from the north, and passes all else to its neighbours.

    The product takes a cycle, so a sum arrives one cycle after its operand. On an FPGA, the wires
    to and from a multiplier block leave no time to add.

    Every output is a register that moves only with `enable`. The next tile's weight waits in
    `shadow`, which is a stage of two shift chains: southward with `shift_south`, and eastward
    with `shift_east`. `swap` copies it to the active weight, for the operand of the next cycle.
    """

    enable: Signal
    west: Any
    north: Any
    shadow_west: Signal
    shadow_north: Signal
    east: Any
    south: Any
    shadow: Signal

    def __init__(self, *, operand_bits: int, sum_bits: int, int4: bool) -> None:
        self._operand_bits, self._sum_bits, self._int4 = operand_bits, sum_bits, int4
        operand = operand_shape(operand_bits, int4)
        self._eastward = data.StructLayout(
            {"operand": operand, "swap": 1, "shift_south": 1, "packed": int(int4)}
        )
        self._southward = data.StructLayout({"sum": signed(sum_bits), "shift_east": 1})
        super().__init__(
            {
                "enable": In(1),
                "west": In(self._eastward),
                "north": In(self._southward),
                "shadow_west": In(operand),
                "shadow_north": In(operand),
                "east": Out(self._eastward),
                "south": Out(self._southward),
                "shadow": Out(operand),
            }
        )

    @property
    def kind(self) -> str:
        return f"pe_{self._operand_bits}_{self._sum_bits}{'_int4' * self._int4}"

    def build(self) -> Module:
        m = Module()
        weight = Signal(self.shadow.shape(), reset_less=True)
        shadow = Signal(self.shadow.shape(), reset_less=True, name="next_weight")
        east: Any = Signal(self._eastward, reset_less=True, name="to_east")
        south: Any = Signal(self._southward, reset_less=True, name="to_south")

        with m.If(self.enable):
            product = multiply(m, self.west.operand, weight, self.west.packed)
            m.d.sync += [
                east.eq(self.west),
                south.sum.eq(self.north.sum + product),
                south.shift_east.eq(self.north.shift_east),
            ]
            with m.If(self.west.swap):
                m.d.sync += weight.eq(shadow)
            with m.If(self.west.shift_south):
                m.d.sync += shadow.eq(self.shadow_north)
            with m.Elif(self.north.shift_east):
                m.d.sync += shadow.eq(self.shadow_west)

        m.d.comb += [self.east.eq(east), self.south.eq(south), self.shadow.eq(shadow)]
        return m
