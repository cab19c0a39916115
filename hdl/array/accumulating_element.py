"""One multiply-accumulate cell of the output-stationary array."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from weftcore.hdl.array.processing_element import multiply, operand_shape
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.common.replicated import Replicated


class AccumulatingElement(Replicated):
    """Adds operand × weight to its own sum, and passes the operand east and the weight south.

    The product takes a cycle. It counts if its operand `is_term`; with `first` it starts the sum,
    and with `last` the sum becomes the `result`. That is a stage of a chain which moves south with
    `shift`, so the next sum can grow meanwhile. Every output is a register that moves only with
    `enable`.
    """

    enable: Signal
    west: Any
    north: Any
    east: Any
    south: Any

    def __init__(self, *, operand_bits: int, sum_bits: int, int4: bool) -> None:
        self._operand_bits, self._sum_bits, self._int4 = operand_bits, sum_bits, int4
        operand = operand_shape(operand_bits, int4)
        flags = dict.fromkeys(("is_term", "first", "last", "shift"), 1)
        self._eastward = data.StructLayout({"operand": operand, **flags, "packed": int(int4)})
        self._southward = data.StructLayout({"weight": operand, "result": signed(sum_bits)})
        super().__init__(
            {
                "enable": In(1),
                "west": In(self._eastward),
                "north": In(self._southward),
                "east": Out(self._eastward),
                "south": Out(self._southward),
            }
        )

    @property
    def kind(self) -> str:
        return f"pe_output_{self._operand_bits}_{self._sum_bits}{'_int4' * self._int4}"

    def build(self) -> Module:
        m = Module()
        partial = Signal(signed(self._sum_bits), reset_less=True, name="partial_sum")
        east: Any = Signal(self._eastward, reset_less=True, name="to_east")
        south: Any = Signal(self._southward, reset_less=True, name="to_south")

        with m.If(self.enable):
            product = multiply(m, self.west.operand, self.north.weight, self.west.packed)
            m.d.sync += [east.eq(self.west), south.weight.eq(self.north.weight)]
        # The flags in `east` are as old as the product.
        total = named(m, "total", (Mux(east.first, 0, partial) + product)[: self._sum_bits])
        with m.If(self.enable):
            with m.If(east.is_term):
                m.d.sync += partial.eq(total)
            with m.If(east.last):
                m.d.sync += south.result.eq(total)
            with m.Elif(self.west.shift):
                m.d.sync += south.result.eq(self.north.result)

        m.d.comb += [self.east.eq(east), self.south.eq(south)]
        return m
