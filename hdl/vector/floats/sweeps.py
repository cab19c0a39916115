"""The order in which a reduction joins its elements and its partial results."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import LOCAL_ADDRESS_BITS, ExtendedFloat
from weftcore.golden.spec.commands.floats import NEIGHBOURS, PARTIALS_PER_LANE
from weftcore.hdl.common.commands import field_shapes
from weftcore.hdl.common.pipeline import assign, named, registered
from weftcore.hdl.vector.floats.reducer import SLOT, join_layout


class SweepSequencer(wiring.Component):
    """Gives the `join` of each step of a reduction, and goes on to the next with `advance`.

    A batch is the rows of the inner loop. Their partial results lie row after row, in words of
    `lanes`. First the elements arrive, a group of each row in turn: such a step `takes_group`.
    Sweeps over the partial results follow, and the last gives each row's result, for `target`.
    Where a join would need a word that is still being joined, a step does nothing.

    The inputs from `log_ways` to `stride` are the command's, and are there a cycle before its first
    step. The others describe the group that waits.
    """

    log_ways: Signal
    neighbours: Signal
    last_row: Signal
    stride: Signal
    group_target: Signal
    ends_row: Signal
    ends_command: Signal
    advance: Signal
    is_sweeping: Signal
    takes_group: Signal
    join: Any
    has_result: Signal
    target: Signal
    is_last: Signal

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        order = field_shapes(ExtendedFloat, "log_ways", "neighbours")
        super().__init__(
            {
                **{name: In(shape) for name, shape in order.items()},
                "last_row": In(SLOT),
                **dict.fromkeys(("stride", "group_target"), In(LOCAL_ADDRESS_BITS)),
                **dict.fromkeys(("ends_row", "ends_command", "advance"), In(1)),
                **dict.fromkeys(("is_sweeping", "takes_group", "has_result", "is_last"), Out(1)),
                "join": Out(join_layout(lanes)),
                "target": Out(LOCAL_ADDRESS_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        join, lane_bits, slot_bits = self.join, exact_log2(self._lanes), len(self.last_row)
        ways = named(m, "ways", (Const(1) << self.log_ways)[: lane_bits + slot_bits + 1])
        log_words = Mux(self.log_ways > lane_bits, self.log_ways - lane_bits, 0)[:3]
        last_word = registered(m, "last_word", (ways - 1)[lane_bits:][:slot_bits])
        last_start = registered(m, "last_start", (self.last_row << log_words)[:slot_bits])

        # The first slot of the row, and the word within it.
        start, word = Signal(SLOT), Signal(SLOT)
        is_first_round = Signal(init=1)
        # A sweep adds this neighbour, if not 0, or else joins what is `distance` elements apart.
        neighbour = Signal(range(NEIGHBOURS), reset_less=True)
        distance = Signal(range(PARTIALS_PER_LANE * self._lanes), reset_less=True)
        is_last_batch = Signal(reset_less=True)
        target = Signal(LOCAL_ADDRESS_BITS, reset_less=True)

        halves = named(m, "halves", self.is_sweeping & (neighbour == 0))
        far = named(m, "far", Mux(halves, distance[lane_bits:], 0))
        shift = Mux(halves, distance[:lane_bits], Mux(self.is_sweeping, neighbour, 0))
        is_new = named(m, "is_new", ~self.is_sweeping & is_first_round)
        slot, is_valid = named(m, "slot", start | word), Signal()
        m.d.comb += is_valid.eq(~self._is_in_use(m, is_valid, slot, far) | is_new)
        m.d.comb += assign(join, is_valid=is_valid, is_new=is_new, slot=slot, far=far, shift=shift)

        is_last_row = named(m, "is_last_row", start == last_start)
        is_last_word = Mux(halves, word + 1 >= far, word == last_word)
        is_last_word = named(m, "is_last_word", is_last_word)
        is_final = named(m, "is_final", halves & (distance <= Mux(self.neighbours, NEIGHBOURS, 1)))
        m.d.comb += assign(
            self,
            takes_group=is_valid & ~self.is_sweeping,
            has_result=is_valid & is_final,
            target=target,
            is_last=self.has_result & is_last_row & is_last_batch,
        )

        with m.If(self.advance & is_valid):
            m.d.sync += start.eq(Mux(is_last_row, 0, start + last_word + 1))
            with m.If(is_final):
                m.d.sync += target.eq(target + self.stride)
            with m.Elif(~self.is_sweeping & (start == 0)):
                m.d.sync += target.eq(self.group_target)

            with m.If(is_last_row & ~self.is_sweeping & self.ends_row):
                m.d.sync += [self.is_sweeping.eq(1), word.eq(0), is_first_round.eq(1)]
                m.d.sync += [neighbour.eq(self.neighbours), distance.eq(ways[1:])]
                m.d.sync += is_last_batch.eq(self.ends_command)
            with m.Elif(is_last_row & ~is_last_word):
                m.d.sync += word.eq(word + 1)
            with m.Elif(is_last_row):
                m.d.sync += word.eq(0)
                with m.If(~self.is_sweeping):
                    m.d.sync += is_first_round.eq(0)
                with m.Elif(~halves):
                    m.d.sync += neighbour.eq(neighbour + 1)
                with m.Else():
                    m.d.sync += [distance.eq(distance[1:]), self.is_sweeping.eq(~is_final)]
        return m

    def _is_in_use(self, m: Module, is_valid: Any, slot: Any, far: Any) -> Any:
        """Of `slot`, and the one `far` above. Steps are never closer in the lanes than here."""
        conflicts, earlier = [], slot
        for age in range(1, timing.REDUCTION_RECURRENCE):
            with m.If(self.advance):
                is_valid = registered(m, f"was_valid_{age}", is_valid, reset=True)
                earlier = registered(m, f"slot_{age}", earlier, reset=True)
            conflicts.append(is_valid & (earlier & ~far == slot))
        return Cat(conflicts).any()
