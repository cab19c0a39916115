"""AXI4 and AXI4-Lite as five streams each, seen from the manager.

A field's name is the signal's name in the AMBA specification, less its channel's prefix.
"""

from enum import IntEnum
from typing import Any

from amaranth import Module, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import MEMORY_ADDRESS_BITS
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.registers import REGISTER_ADDRESS_BITS

ID_BITS = 1
INCREMENTING_BURST = 1

_SIDEBAND_BITS = {"lock": 1, "cache": 4, "prot": 3, "qos": 4}
# An access is not exclusive, goes to normal memory, and is unprivileged, non-secure data. It is not
# bufferable: a store is done with its response, which must therefore come from the memory itself.
_SIDEBAND = {"lock": 0, "cache": 0b0010, "prot": 0b010, "qos": 0}


class Response(IntEnum):
    OKAY = 0
    EXOKAY = 1
    SLVERR = 2
    DECERR = 3


def address_channel(
    id_bits: int = ID_BITS, address_bits: int = MEMORY_ADDRESS_BITS, *, sideband: bool = False
) -> data.StructLayout:
    fields = {"id": id_bits, "addr": address_bits, "len": 8, "size": 3, "burst": 2}
    return data.StructLayout(fields | (_SIDEBAND_BITS if sideband else {}))


def response_channel(id_bits: int) -> data.StructLayout:
    return data.StructLayout({"id": id_bits, "resp": 2})


RESPONSE_CHANNEL = response_channel(ID_BITS)


def is_error(response: Value) -> Value:
    return response.matches(Response.SLVERR, Response.DECERR)


def write_channel(data_bits: int) -> data.StructLayout:
    return data.StructLayout({"data": data_bits, "strb": data_bits // 8, "last": 1})


def read_channel(data_bits: int, id_bits: int = ID_BITS) -> data.StructLayout:
    return data.StructLayout({"id": id_bits, "data": data_bits, "resp": 2, "last": 1})


def axi4(
    data_bits: int,
    id_bits: int = ID_BITS,
    address_bits: int = MEMORY_ADDRESS_BITS,
    *,
    sideband: bool = False,
) -> wiring.Signature:
    return _channels(
        address=address_channel(id_bits, address_bits, sideband=sideband),
        write=write_channel(data_bits),
        response=response_channel(id_bits),
        read=read_channel(data_bits, id_bits),
    )


def core_axi4(config: Config) -> wiring.Signature:
    return axi4(config.bus_bits, ID_BITS, config.address_bits)


def outer_axi4(config: Config, used_id_bits: int) -> wiring.Signature:
    """As the user's interconnect sees it."""
    id_bits = config.id_bits or used_id_bits
    return axi4(config.bus_bits, id_bits, config.address_bits, sideband=config.axi_sideband)


def connect_adapting(m: Module, manager: Any, subordinate: Any) -> None:
    """Where only one side has the sideband signals, or the wider IDs. The bits that an ID gains are
    0, and the sideband is constant on the way out and ignored on the way in.
    """
    for name in ("aw", "w", "b", "ar", "r"):
        source, sink = getattr(manager, name), getattr(subordinate, name)
        if name in ("b", "r"):
            source, sink = sink, source
        m.d.comb += [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]
        given = source.payload.shape().members
        for field in sink.payload.shape().members:
            m.d.comb += sink.p[field].eq(source.p[field] if field in given else _SIDEBAND[field])


def axi4_lite(*, sideband: bool = False) -> wiring.Signature:
    prot = {"prot": _SIDEBAND_BITS["prot"]} if sideband else {}
    return _channels(
        address=data.StructLayout({"addr": REGISTER_ADDRESS_BITS, **prot}),
        write=data.StructLayout({"data": 32, "strb": 4}),
        response=data.StructLayout({"resp": 2}),
        read=data.StructLayout({"data": 32, "resp": 2}),
    )


def _channels(
    *, address: data.Layout, write: data.Layout, response: data.Layout, read: data.Layout
) -> wiring.Signature:
    return wiring.Signature(
        {
            "aw": Out(stream.Signature(address)),
            "w": Out(stream.Signature(write)),
            "b": In(stream.Signature(response)),
            "ar": Out(stream.Signature(address)),
            "r": In(stream.Signature(read)),
        }
    )
