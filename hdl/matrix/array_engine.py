"""The systolic array as a matrix engine."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.utils import ceil_log2

from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.array.systolic_array import SystolicArray
from weftcore.hdl.common.byte_lanes import keep_bytes
from weftcore.hdl.common.pipeline import assign, carried, delayed, named, registered
from weftcore.hdl.matrix.engine import engine_ports
from weftcore.hdl.memories.accumulators import READ_LATENCY, SUM_BITS

# A product of two bytes less their zero points is within ±255².
_PRODUCT_BITS = 17


def array_of(config: Config) -> SystolicArray:
    return SystolicArray(
        config.pe_rows,
        config.pe_cols,
        sum_bits=_PRODUCT_BITS + ceil_log2(config.pe_rows),
        int4="int4" in config.array_formats,
        zero_points=True,
        addends=False,
    )


class ArrayEngine(wiring.Component):
    """The array sums one tile's products, in as few bits as those need; an adder per column then
    adds them to the accumulators. The ports are `engine_ports`.
    """

    operands: Any
    accumulators: Any
    outcome: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(engine_ports(config))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, operands = self._config, self.operands
        weight, activation = operands.weights.payload, operands.activations.payload
        m.submodules.array = array = array_of(config)

        def feed(port: Any, values: Any, element: Any, **fields: Any) -> None:
            fields |= {"values": values, "signed": element.matches(Element.INT8, Element.INT4)}
            if array.int4:
                fields["packed"] = element.matches(Element.INT4, Element.UINT4)
            m.d.comb += assign(port.payload, **fields)

        zeros, transposed = self._weight_zeros(m), weight.transposed
        feed(array.weights, weight.values, weight.weight_type, zeros=zeros, transposed=transposed)
        zeros, swap = activation.input_zero.replicate(config.pe_rows), activation.swap
        feed(array.inputs, activation.values, activation.input_type, zeros=zeros, swap=swap)
        m.d.comb += array.weights.valid.eq(operands.weights.valid & ~weight.is_zeros)
        m.d.comb += array.inputs.valid.eq(operands.activations.valid)
        m.d.comb += array.sums.ready.eq(1)
        self._accumulate(m, array)
        return m

    def _weight_zeros(self, m: Module) -> Value:
        """A zero point for each byte of a weight vector. Outside the tile, both are 0."""
        vector, lanes = (
            self.operands.weights.payload,
            max(self._config.pe_rows, self._config.pe_cols),
        )
        column_zeros = Signal(8 * lanes, reset_less=True)
        with m.If(self.operands.weights.valid & vector.is_zeros):
            m.d.sync += column_zeros.eq(vector.values)
        zero = Mux(
            vector.column_zeros, column_zeros.word_select(vector.number, 8), vector.weight_zero
        )
        repeated = named(m, "vector_zero", zero).replicate(lanes)
        zeros = Mux(vector.column_zeros & ~vector.transposed, column_zeros, repeated)
        return keep_bytes(named(m, "vector_zeros", zeros), vector.mask[:lanes])

    def _accumulate(self, m: Module, array: SystolicArray) -> None:
        """The old sums are read early, so that they meet the array's."""
        memory, lead = self.accumulators, array.latency - READ_LATENCY
        activations = self.operands.activations
        is_reading, reading = carried(m, "to_read", activations, activations.p.tag, lead)
        adding = delayed(m, "to_add", reading, READ_LATENCY)
        writing = registered(m, "to_write", adding)
        is_writing = registered(m, "to_write_valid", array.sums.valid, reset=True)

        columns = range(self._config.accumulator_cols)
        totals = [Signal(SUM_BITS, name=f"total_{n}", reset_less=True) for n in columns]
        with m.If(array.sums.valid):
            for n, total in enumerate(totals):
                old = Mux(adding.accumulate, memory.read_sums.word_select(n, SUM_BITS), 0)
                m.d.sync += total.eq(old + array.sums.p.values[n] if n < array.cols else old)

        m.d.comb += assign(
            memory,
            read=is_reading & reading.accumulate,
            read_row=reading.row,
            write=is_writing & (writing.fault == Fault.NONE),
            write_row=writing.row,
            write_sums=Cat(totals),
        )
        with m.If(is_writing):
            m.d.comb += assign(self.outcome, done=writing.last, fault=writing.fault)
