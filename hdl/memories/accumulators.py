"""The memory for rows of 32-bit sums."""

from typing import Any

from amaranth import Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.ecc import ROW_SHIFT
from weftcore.hdl.common.handshakes import Request
from weftcore.hdl.common.pipeline import assign, delayed, fires, named, reaches, registered
from weftcore.hdl.memories.protected_sram import ProtectedSram, ecc_port, join_ecc
from weftcore.hdl.memories.sram import Sram

SUM_BITS = 32
READ_LATENCY = timing.ACCUMULATOR_READ


def update_port(config: Config) -> wiring.Signature:
    """The matrix engine's read and write, which never wait."""
    row, sums = range(config.accumulator_rows), SUM_BITS * config.accumulator_cols
    return wiring.Signature(
        {
            "read": Out(1),
            "read_row": Out(row),
            "read_sums": In(sums),
            "write": Out(1),
            "write_row": Out(row),
            "write_sums": Out(sums),
        }
    )


def drain_port(config: Config) -> wiring.Signature:
    """The vector unit's read."""
    rows = Request(range(config.accumulator_rows))
    return wiring.Signature({"rows": Out(rows), "sums": In(SUM_BITS * config.accumulator_cols)})


class Accumulators(wiring.Component):
    """Two halves, the low rows and the high: one is updated while the other drains.

    Sums follow a read by READ_LATENCY cycles. `drain` is not ready while `update` reads its half.
    With `config.ecc` there is an `ecc` port. Rows are written whole, so it costs no cycle. Sums
    then last for one cycle, and otherwise until the next read of their port.
    """

    update: Any
    drain: Any
    ecc: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        ports = {"update": In(update_port(config)), "drain": In(drain_port(config))}
        super().__init__(ports | ({"ecc": In(ecc_port(2))} if config.ecc else {}))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        update, drain = self.update, self.drain
        depth, has_ecc = self._config.accumulator_rows // 2, self._config.ecc

        def split(name: str, row: Any) -> tuple[Any, Any]:
            half = named(m, f"{name}_half", reaches(row, depth))
            is_top_bit = depth.bit_count() == 1
            address = row[: depth.bit_length() - 1] if is_top_bit else Mux(half, row - depth, row)
            return half, named(m, f"{name}_address", address)

        read_half, read_address = split("read", update.read_row)
        write_half, write_address = split("write", update.write_row)
        drain_half, drain_address = split("drain", drain.rows.payload)
        m.d.comb += drain.rows.ready.eq(~update.read | (read_half != drain_half))

        halves = [self._new_half(depth) for _ in range(2)]
        for number, half in enumerate(halves):
            m.submodules[f"half_{number}"] = half
            is_updated = update.read & (read_half == number)
            is_read = is_updated | drain.rows.valid & (drain_half == number)
            is_written = update.write & (write_half == number)
            m.d.comb += [
                half.read_enable.eq(Mux(is_read, -1, 0)),
                half.read_address.eq(Mux(is_updated, read_address, drain_address)),
                half.write_enable.eq(Mux(is_written, -1, 0)),
                half.write_address.eq(write_address),
                half.write_data.eq(update.write_sums),
            ]

        def sums_read(name: str, enable: Value, half: Value) -> Value:
            if has_ecc:
                half = delayed(m, f"{name}_from", half, READ_LATENCY)
                return Mux(half, halves[1].read_data, halves[0].read_data)
            sums = Mux(registered(m, f"{name}_from", half), *(h.read_data for h in halves[::-1]))
            with m.If(registered(m, f"{name}_is_reading", enable)):
                return registered(m, f"{name}_sums", sums)

        m.d.comb += [
            update.read_sums.eq(sums_read("read", update.read, read_half)),
            drain.sums.eq(sums_read("drain", fires(drain.rows), drain_half)),
        ]
        if has_ecc:
            self._serve_ecc(m, halves, depth, *split("target", self.ecc.target[ROW_SHIFT:]))
        return m

    def _new_half(self, depth: int) -> Any:
        if self._config.ecc:
            return ProtectedSram(words=self._config.accumulator_cols, depth=depth)
        return Sram(width=SUM_BITS * self._config.accumulator_cols, depth=depth)

    def _serve_ecc(self, m: Module, halves: list[Any], depth: int, half: Any, row: Any) -> None:
        column, locations = self.ecc.target[2:ROW_SHIFT], []
        exists = ~reaches(self.ecc.target[ROW_SHIFT:], 2 * depth) & (
            column < self._config.accumulator_cols
        )
        for number, ecc in enumerate(own.ecc for own in halves):
            m.d.comb += ecc.is_armed.eq(self.ecc.is_armed & exists & (half == number))
            m.d.comb += assign(ecc.target, word=column, row=row)
            locations.append(
                (ecc.location.row + number * depth) << ROW_SHIFT | ecc.location.word << 2
            )
        join_ecc(m, self.ecc, halves, locations)
