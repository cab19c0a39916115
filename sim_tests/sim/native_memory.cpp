// axi_memory.h with no design on its pins, for test_native_memory.py.
#include "axi_memory.h"

// As `MemoryPins` and `ManagerPins`. Data is 128 bits wide, and takes two numbers.
struct Pins {
    uint64_t m_axi_arready, m_axi_rvalid, m_axi_rid, m_axi_rdata[2], m_axi_rresp, m_axi_rlast;
    uint64_t m_axi_awready, m_axi_wready, m_axi_bvalid, m_axi_bid, m_axi_bresp;
    uint64_t m_axi_arvalid, m_axi_arid, m_axi_araddr, m_axi_arlen, m_axi_rready;
    uint64_t m_axi_awvalid, m_axi_awid, m_axi_awaddr, m_axi_awlen;
    uint64_t m_axi_wvalid, m_axi_wdata[2], m_axi_wstrb, m_axi_bready;
    // Always incrementing bursts of whole beats.
    static constexpr uint8_t m_axi_arsize = 4, m_axi_awsize = 4, m_axi_arburst = 1, m_axi_awburst = 1;
};

using Memory = AxiMemory<Pins, 16>;

extern "C" {
Memory* memory_open(Pins* pins, MemorySettings* settings) { return new Memory(*pins, *settings); }
void memory_step(Memory* memory) { memory->step(); }
void memory_close(Memory* memory) { delete memory; }
}
