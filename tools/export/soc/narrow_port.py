"""A LiteDRAM port with fewer data bits than the controller."""

from typing import Any

from litedram.common import LiteDRAMNativePort
from litex.gen import LiteXModule
from litex.soc.interconnect.stream import SyncFIFO
from migen import Array, Cat, Replicate, log2_int

_MOST_OUTSTANDING = 16


class NarrowPort(LiteXModule):
    """Each access of `port` is one access of `wide`, to the lane that its low address bits name.

    It adds no latency. LiteDRAM's own converter takes write data ahead of their command, which
    its AXI bridge does not allow.
    """

    comb: Any

    def __init__(self, wide: Any, bits: int) -> None:
        count = wide.data_width // bits
        lane_bits = log2_int(count)
        self.port = port = LiteDRAMNativePort("both", wide.address_width + lane_bits, bits)
        # The controller takes and gives data in the order of the commands.
        self.written = written = SyncFIFO([("lane", lane_bits)], _MOST_OUTSTANDING)
        self.read = read = SyncFIFO([("lane", lane_bits)], _MOST_OUTSTANDING)
        has_room = written.sink.ready & read.sink.ready
        is_taken = port.cmd.valid & port.cmd.ready
        lanes = Array(wide.rdata.data[bits * lane : bits * (lane + 1)] for lane in range(count))
        enables = (
            port.wdata.we & Replicate(written.source.lane == lane, bits // 8)
            for lane in range(count)
        )
        self.comb += [
            wide.cmd.valid.eq(port.cmd.valid & has_room),
            wide.cmd.we.eq(port.cmd.we),
            wide.cmd.addr.eq(port.cmd.addr[lane_bits:]),
            port.cmd.ready.eq(wide.cmd.ready & has_room),
            written.sink.valid.eq(is_taken & port.cmd.we),
            written.sink.lane.eq(port.cmd.addr[:lane_bits]),
            read.sink.valid.eq(is_taken & ~port.cmd.we),
            read.sink.lane.eq(port.cmd.addr[:lane_bits]),
        ]
        self.comb += [
            port.wdata.connect(wide.wdata, keep={"valid", "ready"}),
            wide.wdata.data.eq(Replicate(port.wdata.data, count)),
            wide.wdata.we.eq(Cat(*enables)),
            written.source.ready.eq(wide.wdata.valid & wide.wdata.ready),
        ]
        self.comb += [
            wide.rdata.connect(port.rdata, keep={"valid", "ready"}),
            port.rdata.data.eq(lanes[read.source.lane]),
            read.source.ready.eq(wide.rdata.valid & wide.rdata.ready),
        ]
