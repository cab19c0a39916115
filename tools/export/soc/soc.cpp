// The clock loop around the Verilated SoC, as C functions for simulation.py.
#include <deque>
#include <string>

#include "Vsoc.h"
#include "verilated.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

struct Context : VerilatedContext {
    Context() { threads(1); }
};

struct Soc {
    Context context;
    Vsoc top{&context, ""};
    std::deque<uint8_t> to_uart;
    std::string from_uart;
    // Since the UART or the DRAM was last used.
    uint64_t quiet_cycles = 0;

    // The outputs are read as they stand just before the rising edge.
    void settle() {
        top.serial_sink_valid = !to_uart.empty();
        top.serial_sink_data = to_uart.empty() ? 0 : to_uart.front();
        top.serial_source_ready = 1;
        top.clk = 0;
        top.eval();
    }

    void rise() {
        if (top.serial_sink_valid && top.serial_sink_ready) to_uart.pop_front();
        if (top.serial_source_valid) from_uart.push_back(top.serial_source_data);
        quiet_cycles = top.serial_source_valid || top.dram_is_used ? 0 : quiet_cycles + 1;
        top.clk = 1;
        top.eval();
    }
};

EXPORT Soc* soc_open() { return new Soc; }
EXPORT void soc_close(Soc* soc) { delete soc; }

EXPORT uint64_t soc_run(Soc* soc, uint64_t cycles) {
    while (cycles--) {
        soc->settle();
        soc->rise();
    }
    return soc->quiet_cycles;
}

EXPORT void soc_send(Soc* soc, const uint8_t* bytes, uint64_t count) {
    soc->to_uart.insert(soc->to_uart.end(), bytes, bytes + count);
}

EXPORT uint64_t soc_receive(Soc* soc, char* bytes, uint64_t most) {
    const uint64_t count = soc->from_uart.copy(bytes, most);
    soc->from_uart.erase(0, count);
    return count;
}

// Through the Wishbone bus, whose timeout answers an access that nothing else does.
EXPORT void soc_access(Soc* soc, uint64_t address, uint32_t* words, uint64_t count, int is_write) {
    Vsoc& top = soc->top;
    for (uint64_t i = 0; i < count; ++i) {
        top.debug_cyc = top.debug_stb = 1;
        top.debug_we = is_write;
        top.debug_sel = 0xf;
        top.debug_adr = address / 4 + i;
        top.debug_dat_w = words[i];
        for (bool is_done = false; !is_done; soc->rise()) {
            soc->settle();
            is_done = top.debug_ack;
            if (is_done && !is_write) words[i] = top.debug_dat_r;
        }
    }
    top.debug_cyc = top.debug_stb = 0;
}
