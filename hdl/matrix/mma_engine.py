"""The MMA unit as a matrix engine."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring

from weftcore.golden.spec import timing
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.pipeline import assign, fires, named, registered
from weftcore.hdl.matrix.engine import engine_ports, row_tag, weight_bytes
from weftcore.hdl.matrix.legality import mode_of
from weftcore.hdl.matrix.scaled_vectors import unpacked
from weftcore.hdl.mma.mma_unit import MmaUnit


class MmaEngine(wiring.Component):
    """The tile is the unit's A, a weight vector for each of `cols` dot products, and an activation
    vector is its one column of B. C comes from the accumulators, and D goes straight back.

    The ports are `engine_ports`. An FP64 vector takes many cycles, and must be alone in the engine.
    """

    operands: Any
    accumulators: Any
    outcome: Any

    def __init__(self, config: Config) -> None:
        assert config.mma is not None
        self._config = config
        self._unit = MmaUnit(
            config.mma, tile=(config.cols, 1, config.rows), tag_shape=row_tag(config)
        )
        latency = timing.mma_latency(config.mma, config.rows)
        assert self._unit.latency == latency, (
            f"golden/spec/timing.py must give {self._unit.latency}, not {latency}"
        )
        super().__init__(engine_ports(config))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.unit = unit = self._unit
        config, memory, operation = self._config, self.accumulators, unit.inputs.payload
        weights, activations = self.operands.weights, self.operands.activations

        values, arriving = weights.p.values, activations.payload
        if config.scaled_modes:
            values = unpacked(m, "weight_vector", config, weights.p.weight_form, values)
            columns = unpacked(m, "input_vector", config, arriving.input_form, arriving.values)
            arriving = named(m, "arriving", arriving)
            m.d.comb += arriving.values.eq(columns)

        for number in range(config.cols):
            spare = Signal(8 * weight_bytes(config), name=f"spare_{number}", reset_less=True)
            with m.If(weights.valid & (weights.p.number == number)):
                m.d.sync += spare.eq(values)
            if config.weight_formats:
                expanded = self.operands.expanded
                group, place = divmod(number, timing.EXPANDED_VECTORS)
                with m.If(expanded.valid & (expanded.p.number == group)):
                    m.d.sync += spare[: 8 * config.mma_line_bytes].eq(expanded.p.values[place])
            with m.If(activations.valid & activations.p.swap):
                active = registered(m, f"active_{number}", spare)
            m.d.comb += operation.a[number].eq(active)
            if unit.sparsity:
                m.d.comb += operation.index[number].eq(active[8 * config.mma_line_bytes :])
            if config.scaled_modes:
                m.d.comb += operation.a_scales[number].eq(active[8 * config.mma_line_bytes :])

        with m.If(activations.valid):
            vector = registered(m, "activations", arriving)
        m.d.sync += unit.inputs.valid.eq(activations.valid | unit.inputs.valid & ~unit.inputs.ready)
        m.d.comb += assign(
            operation,
            mode=mode_of(vector, vector.weight_type),
            b=vector.values,
            c=Mux(vector.tag.accumulate, self._steady_sums(m), 0),
            tag=vector.tag,
        )
        if config.scaled_modes:
            m.d.comb += operation.mode.scale_format.eq(vector.scale_format)
            m.d.comb += operation.b_scales[0].eq(vector.values[8 * config.mma_line_bytes :])
        if "fp64" in unit.formats:
            m.d.comb += operation.fp64_skip.eq(config.mma_line_bytes - vector.depth >> 3)

        announced, tag = self.operands.announced, unit.results.p.tag
        m.d.comb += unit.results.ready.eq(1)
        m.d.comb += assign(
            memory,
            read=announced.valid & announced.p.accumulate,
            read_row=announced.p.row,
            write=fires(unit.results) & (tag.fault == Fault.NONE),
            write_row=tag.row,
            write_sums=unit.results.p.d,
        )
        with m.If(unit.results.valid):
            m.d.comb += assign(self.outcome, done=tag.last, fault=tag.fault)
        return m

    def _steady_sums(self, m: Module) -> Value:
        """FP64 needs its C for many cycles. Protected accumulators give it for only one."""
        sums = self.accumulators.read_sums
        if not (self._config.ecc and "fp64" in self._unit.formats):
            return sums
        is_new = registered(m, "sums_are_new", self.operands.activations.valid)
        with m.If(is_new):
            held = registered(m, "held_sums", sums)
        return Mux(is_new, sums, held)
