"""Follows the Scope commands of one core, in ring order."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import OPCODE_BITS, Scope
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.registers import DYNAMIC_COUNT_BITS, MEMORY_BASES
from weftcore.hdl.common.commands import command_layout, view_as
from weftcore.hdl.common.pipeline import assign


def arguments_port(config: Config) -> wiring.Signature:
    """The registers of `LaunchArguments`. The host changes them only while the device is idle."""
    bases = Out(config.address_bits).array(MEMORY_BASES)
    return wiring.Signature({"bases": bases, "count": Out(DYNAMIC_COUNT_BITS)})


# Travels with each command to its queue.
SCOPE_TAG = data.StructLayout({"base": range(MEMORY_BASES), "is_skipped": 1})


class ScopeTracker(wiring.Component):
    """Watches the beats that leave the dispatcher, and gives the `tag` of the command that they
    belong to. A Scope is itself tagged as skipped, so no unit ever sees one.

    beat : in
        A command's header while `is_header`, at least a cycle before its first beat `is_taken`.
    count : in
        The register DYNAMIC_COUNT.
    tag : out
        Stands from the cycle after `is_header` until the next header.
    """

    beat: Signal
    is_header: Signal
    is_taken: Signal
    count: Signal
    tag: Any

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "beat": In(config.bus_bits),
                "is_header": In(1),
                "is_taken": In(1),
                "count": In(DYNAMIC_COUNT_BITS),
                "tag": Out(SCOPE_TAG),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = Signal(command_layout(Scope).size)
        width = len(self.beat)
        starts = range(0, len(word), width)
        # One-hot: which part of `word` the next beat holds. It is 0 in any other command.
        next_part = Signal(len(starts))
        scope, is_scope = view_as(Scope, word), self.beat[:OPCODE_BITS] == Scope.opcode
        with m.If(self.is_header):
            is_skipped = is_scope | (self.count < scope.least_count)
            m.d.sync += assign(self.tag, base=scope.base, is_skipped=is_skipped)
            m.d.sync += next_part.eq(is_scope)
        with m.Elif(self.is_taken):
            m.d.sync += next_part.eq(next_part << 1)
            for is_next, start in zip(next_part, starts, strict=True):
                with m.If(is_next):
                    m.d.sync += word[start : start + width].eq(self.beat)
        return m
