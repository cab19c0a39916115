"""The limits that the host puts on the device: in space, and in time."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out
from amaranth.utils import exact_log2

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.registers import WINDOW_PAGE_BYTES

PAGE_SHIFT = exact_log2(WINDOW_PAGE_BYTES)


def window_port(config: Config) -> wiring.Signature:
    """The pages of memory that may be touched. Left unconnected, it is all of them."""
    bits = config.address_bits - PAGE_SHIFT
    return wiring.Signature({"first_page": Out(bits), "last_page": Out(bits, init=(1 << bits) - 1)})


def is_outside(window: Any, address: Any) -> Value:
    """No burst crosses a page, so its first address speaks for all."""
    page = address[PAGE_SHIFT:][: len(window.first_page)]
    return (page < window.first_page) | (page > window.last_page)


def watchdog(m: Module, name: str, is_waiting: Any, limit: Any) -> Value:
    """High once `is_waiting` has held for `limit` cycles on end. A limit of 0 is none."""
    cycles, has_expired = Signal(len(limit), name=f"{name}_cycles"), Signal(name=f"{name}_expired")
    m.d.sync += [
        cycles.eq(Mux(is_waiting, cycles + 1, 0)),
        has_expired.eq((cycles >= limit) & (limit != 0)),
    ]
    return has_expired
