// Offers LiteDRAM one access after another, as fast as it takes them.
#include <cstdint>

#include "Vlitedram.h"
#include "verilated.h"

// Returns the controller's cycles until it has sent the last to the DRAM, or 0 after `limit`.
extern "C" __attribute__((visibility("default"))) uint64_t litedram_run(
    const uint32_t* bursts, const uint8_t* writes, uint64_t count, bool one_port, uint64_t limit) {
    VerilatedContext context;
    Vlitedram top{&context};
    const auto edge = [&](uint8_t level) {
        top.sys_clk = level;
        top.eval();
    };
    top.one_port = one_port;
    top.valid = 0;
    top.sys_rst = 1;
    edge(0);
    edge(1);
    top.sys_rst = 0;
    uint64_t taken = 0, served = 0, cycles = 0;
    for (; served < count; cycles++) {
        if (cycles == limit) return 0;
        top.valid = taken < count;
        if (top.valid) top.burst = bursts[taken], top.is_write = writes[taken];
        edge(0);
        taken += top.valid && top.ready;
        served += top.served;
        edge(1);
    }
    return cycles;
}
