"""Issues the scratchpad reads of matmuls, and hands their data to an engine.

commands ─► tile addresses ─► weight addresses ─────► issue ─► scratchpad ─► weights
                                    │ runs              ▲
                                    ▼                   │ ping-pong control
                              activation addresses ─► issue ─► scratchpad ─► activations
                                                        ▲
                                                 accumulator hazards

Packed weights pass from the scratchpad through the expander, and issue from its buffer.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.array.ping_pong import PingPongControl
from weftcore.hdl.common.commands import COMMANDS, fields_from
from weftcore.hdl.common.pipeline import (
    assign,
    carried,
    delayed,
    fires,
    named,
    new_stream,
    pass_on,
    registered,
    skid_buffer,
    struct,
)
from weftcore.hdl.matrix.activation_addresses import ActivationAddressGenerator
from weftcore.hdl.matrix.engine import (
    Part,
    activation_format,
    operand_ports,
    row_tag,
    weight_format,
)
from weftcore.hdl.matrix.expander import WeightExpander
from weftcore.hdl.matrix.stalls import ISSUE_EVENTS
from weftcore.hdl.matrix.tile_addresses import TileAddressGenerator, setup_port
from weftcore.hdl.matrix.weight_addresses import WeightAddressGenerator
from weftcore.hdl.memories.access import READ_LATENCY, read_port

_MOST_IN_FLIGHT = 255


class Sequencer(wiring.Component):
    """Reads an activation vector and a weight vector per cycle, with no gap between tiles or
    commands.

    Every wait happens before the scratchpad is read. From there to the accumulators the latency is
    fixed and nothing stalls, so the path needs no buffer. `halt` stops the reads. `operands` go to
    the engine, and `row_written` pulses for each accumulator row that it writes.
    """

    commands: Any
    setup: Any
    halt: Signal
    activation_reads: Any
    weight_reads: Any
    operands: Any
    row_written: Signal
    events: Any

    def __init__(self, config: Config, hazard_cycles: int) -> None:
        self._config, self._hazard_cycles = config, hazard_cycles
        super().__init__(
            {
                "commands": In(COMMANDS),
                "halt": In(1),
                "activation_reads": Out(read_port(config)),
                "weight_reads": Out(read_port(config)),
                "operands": Out(operand_ports(config)),
                "row_written": In(1),
                "events": Out(ISSUE_EVENTS),
                **setup_port(config),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        weights, activations = self._generate_addresses(m)
        expander = self._new_expander(m, weights) if self._config.weight_formats else None
        self._issue(m, weights, activations, expander)
        self._deliver_weights(m, weights)
        self._deliver_activations(m, activations, self._fault(m, weights, activations, expander))
        return m

    def _generate_addresses(self, m: Module) -> tuple[Any, Any]:
        """The streams of reads, of weights and of activations."""
        m.submodules.tile_addresses = tile = TileAddressGenerator(self._config)
        m.submodules.weight_addresses = weight = WeightAddressGenerator(self._config)
        activation = ActivationAddressGenerator(self._config, self._hazard_cycles)
        m.submodules.activation_addresses = activation
        wiring.connect(m, wiring.flipped(self.commands), tile.commands)
        skid_buffer(m, "tiles", tile.tiles, weight.tiles)
        wiring.connect(m, weight.runs, activation.runs)
        if self._config.has_scales:
            m.d.comb += [tile.setup.eq(self.setup), weight.setup.eq(self.setup)]
        # Whether weights may issue depends on the activations; this keeps that from the loops.
        weights = new_stream("weights", weight.reads.payload.shape())
        skid_buffer(m, "weights", weight.reads, weights)

        stages = (tile.tiles, weight.tiles, weights, activation.runs, activation.reads)
        m.d.comb += self.events.has_work.eq(Cat(stage.valid for stage in stages).any())
        return weights, activation.reads

    def _new_expander(self, m: Module, weights: Any) -> WeightExpander:
        m.submodules.expander = expander = WeightExpander(self._config)
        m.d.comb += assign(expander, setup=self.setup, data=self.weight_reads.data)
        m.d.comb += [
            expander.reads.valid.eq(fires(weights) & weights.p.expands),
            expander.reads.payload.eq(weights.p.packed),
            expander.reads.p.is_outside.eq(weights.p.access.is_outside),
        ]
        wiring.connect(m, expander.expanded, wiring.flipped(self.operands.expanded))
        return expander

    def _issue(self, m: Module, weights: Any, activations: Any, expander: Any) -> None:
        """A read issues in the cycle in which the scratchpad takes it."""
        m.submodules.ping_pong = ping_pong = PingPongControl()
        has_hazard = self._has_hazard(m, activations) | self._waits_for_fp64(m, activations)
        has_tile = ping_pong.may_swap | ~activations.p.swap
        may_issue = named(m, "may_issue", ~self.halt & ~has_hazard & has_tile)
        pass_on(m, activations, self.activation_reads.requests, when=may_issue)
        may_read = ping_pong.may_load
        if expander is not None:
            has_room = expander.has_room | (weights.p.packed.part != Part.VECTORS)
            # Other weights must not overtake those in the expander.
            may_read = Mux(weights.p.expands, has_room, may_read & expander.is_empty)
            may_read = named(m, "may_read", may_read)
        pass_on(m, weights, self.weight_reads.requests, when=may_read)
        m.d.comb += [
            self.activation_reads.requests.payload.eq(activations.p.access),
            self.weight_reads.requests.payload.eq(weights.p.access),
            ping_pong.swapped.eq(fires(activations) & activations.p.swap),
            ping_pong.loaded.eq(fires(weights) & weights.p.ends_tile),
        ]
        m.d.comb += assign(
            self.events,
            issues_activations=fires(activations),
            issues_weights=fires(weights),
            ends_tile=weights.p.ends_tile,
            weights_lose_bank=self.weight_reads.requests.valid & ~self.weight_reads.requests.ready,
        )
        if expander is not None:
            m.d.comb += expander.may_issue.eq(ping_pong.may_load)
            with m.If(weights.p.expands | expander.has_vectors):
                is_whole = expander.has_vectors & expander.ends_tile
                m.d.comb += ping_pong.loaded.eq(is_whole & ping_pong.may_load)
            with m.If(expander.has_vectors):
                # The buffer covers this conflict.
                m.d.comb += self.events.weights_lose_bank.eq(0)

    def _has_hazard(self, m: Module, activations: Any) -> Value:
        """Whether an earlier write to this read's accumulator row is still in the pipeline."""
        # Reads issue in order, so those in the pipeline are the last few: a bit each, newest first.
        issues, in_pipeline = fires(activations), Signal(self._hazard_cycles)
        leaves = delayed(m, "recent", issues, self._hazard_cycles, reset=True)
        with m.If(issues & ~leaves):
            m.d.sync += in_pipeline.eq(Cat(1, in_pipeline))
        with m.Elif(leaves & ~issues):
            m.d.sync += in_pipeline.eq(in_pipeline >> 1)
        return (activations.p.repeats & in_pipeline).any()

    def _waits_for_fp64(self, m: Module, activations: Any) -> Value:
        """A vector of FP64 has the engine to itself."""
        if "fp64" not in self._config.formats:
            return Value.cast(0)
        issues, is_fp64 = fires(activations), activations.p.input_type == Element.FP64
        was_fp64, in_flight = Signal(), Signal(range(_MOST_IN_FLIGHT + 1))
        # A preload writes rows too, but only while no vector is in flight.
        m.d.sync += in_flight.eq(in_flight + issues - (self.row_written & (in_flight != 0)))
        with m.If(issues):
            m.d.sync += was_fp64.eq(is_fp64)
        return (is_fp64 | was_fp64) & (in_flight != 0)

    def _fault(self, m: Module, weights: Any, activations: Any, expander: Any) -> Value:
        """A bad tile is reported with its first activations, once earlier commands have ended."""
        tile_is_outside = Signal()
        is_outside = fires(weights) & weights.p.access.is_outside
        if expander is not None:
            issues = expander.has_vectors & expander.may_issue
            is_outside = is_outside & ~weights.p.expands | issues & expander.is_outside
        with m.If(is_outside):
            m.d.sync += tile_is_outside.eq(1)
        return Mux(
            activations.p.access.is_outside | activations.p.swap & tile_is_outside,
            Fault.SCRATCHPAD_RANGE,
            Mux(activations.p.row_is_outside, Fault.ACCUMULATOR_RANGE, Fault.NONE),
        )

    def _deliver_weights(self, m: Module, reads: Any) -> None:
        is_valid, read = carried(m, "weight", reads, reads.payload, READ_LATENCY)
        fields = fields_from(read, ["mask", "number", "is_zeros", *weight_format(self._config)])
        is_valid = is_valid & ~read.expands if self._config.weight_formats else is_valid
        m.d.comb += self.operands.weights.valid.eq(is_valid)
        m.d.comb += assign(self.operands.weights.payload, values=self.weight_reads.data, **fields)

    def _deliver_activations(self, m: Module, reads: Any, fault: Value) -> None:
        tag = fields_from(reads.payload, ["row", "accumulate", "last"])
        tag = struct(m, "tag", row_tag(self._config), fault=fault, **tag)
        is_announced, announced = carried(m, "announced", reads, tag, READ_LATENCY - 1)
        is_valid, read = carried(m, "activation", reads, reads.payload, READ_LATENCY)
        with m.If(is_announced):
            tag = registered(m, "row_tag", announced)
        m.d.comb += assign(self.operands.announced, valid=is_announced, payload=announced)
        m.d.comb += self.operands.activations.valid.eq(is_valid)
        m.d.comb += assign(
            self.operands.activations.payload,
            values=self.activation_reads.data,
            tag=tag,
            **fields_from(read, ["swap", *activation_format(self._config)]),
        )
