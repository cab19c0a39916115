// The clock loop around the Verilated accelerator, as C functions for compiled.py.
// The build defines BUS_BYTES and STALL_BITS, and WAVES_FST or WAVES_VCD for a traced model.
// With SAMPLE_BYTES, the model also has the port `sample`, for the analyser.
#include <algorithm>
#include <memory>
#include <vector>

#include "Vharness.h"
#include "axi_memory.h"
#include "verilated.h"
#include "verilated_syms.h"
#include "waves.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

struct RegisterPins {
    uint32_t awvalid, awaddr, wvalid, wdata, arvalid, araddr;
    uint32_t awready, wready, bvalid, bresp, arready, rvalid, rdata, rresp;
};

struct TraceEvent {
    uint64_t cycle, started, retired;
};

// Registers and memories start with junk, the same on every run: only the reset may be relied on.
struct Context : VerilatedContext {
    Context() {
        threads(1);
        randReset(2);
        randSeed(1);
        traceEverOn(VM_TRACE);
    }
};

struct Harness {
    static constexpr unsigned HALF_PERIOD_NS = 5;

    Context context;
    Vharness top{&context, ""};
    AxiMemory<Vharness, BUS_BYTES> memory;
    std::vector<TraceEvent> trace;
    std::vector<uint8_t> samples, taken_samples;
    Waves waves;
    // The clocks that the waveform holds.
    uint64_t record_start = 0, record_stop = UINT64_MAX;

    explicit Harness(const MemorySettings& settings) : memory(top, settings) {}

    // The inputs go through registers, so the falling edge evaluates no logic.
    void clock() {
        half_clock(0);
        half_clock(1);
#ifdef SAMPLE_BYTES
        const auto* sample = reinterpret_cast<const uint8_t*>(&top.sample);
        samples.insert(samples.end(), sample, sample + SAMPLE_BYTES);
#endif
    }

    void half_clock(uint8_t level) {
        top.clk = level;
        top.eval();
#if VM_TRACE
        const uint64_t now = context.time() / (2 * HALF_PERIOD_NS);
        if (record_start <= now && now < record_stop) waves.dump(context.time());
        context.timeInc(HALF_PERIOD_NS);
#endif
    }

    // Verilator finds its context through the thread, and the caller's thread changes.
    void enter() { Verilated::threadContextp(&context); }
};

EXPORT Harness* harness_open(const MemorySettings* settings, const char* waves_path) {
    auto harness = std::make_unique<Harness>(*settings);
#if VM_TRACE
    harness->waves.open(harness->top, waves_path);
#endif
    return harness.release();
}

// Returns what `harness_waves_error` would.
EXPORT int harness_close(Harness* harness) {
    harness->enter();
    harness->top.final();
    const int error = harness->waves.close();
    delete harness;
    return error;
}

EXPORT void harness_flush_waves(Harness* harness) {
    harness->enter();
    harness->waves.flush();
}

// The `errno` of the first write to the waveform that failed, or 0.
EXPORT int harness_waves_error(Harness* harness) { return harness->waves.error; }

EXPORT void harness_reset(Harness* harness, uint64_t cycles) {
    Vharness& top = harness->top;
    harness->enter();
    harness->memory.reset();
    top.s_axil_awvalid = top.s_axil_wvalid = top.s_axil_arvalid = 0;
    top.s_axil_bready = top.s_axil_rready = 1;
    top.s_axil_wstrb = 0xF;
    top.rst = 1;
    while (cycles--) harness->clock();
    top.rst = 0;
    harness->clock();
}

EXPORT void harness_reseed(Harness* harness) { harness->memory.reseed(); }

// These three need a DRAM.
EXPORT void harness_dram_counts(Harness* harness, DramCounts* counts) {
    *counts = harness->memory.dram->counts();
}

EXPORT void harness_record_dram(Harness* harness) { harness->memory.dram->records_commands = true; }

EXPORT const DramCommand* harness_dram_commands(Harness* harness, uint64_t* count) {
    *count = harness->memory.dram->commands.size();
    return harness->memory.dram->commands.data();
}

EXPORT void harness_silence(Harness* harness, bool is_silent) {
    harness->memory.is_silent = is_silent;
}

// Adds the cycles that it ran to `*cycles`, and returns the interrupt line.
EXPORT bool harness_run(Harness* harness, RegisterPins* pins, uint64_t limit, uint64_t* cycles) {
    Vharness& top = harness->top;
    harness->enter();
    top.s_axil_awvalid = pins->awvalid;
    top.s_axil_awaddr = pins->awaddr;
    top.s_axil_wvalid = pins->wvalid;
    top.s_axil_wdata = pins->wdata;
    top.s_axil_arvalid = pins->arvalid;
    top.s_axil_araddr = pins->araddr;
    while (limit--) {
        harness->memory.step();
        harness->clock();
        ++*cycles;
        if (top.trace_started | top.trace_retired) {
            harness->trace.push_back({top.trace_cycle, top.trace_started, top.trace_retired});
        }
        if (top.interrupt_line) break;
    }
    pins->awready = top.s_axil_awready;
    pins->wready = top.s_axil_wready;
    pins->bvalid = top.s_axil_bvalid;
    pins->bresp = top.s_axil_bresp;
    pins->arready = top.s_axil_arready;
    pins->rvalid = top.s_axil_rvalid;
    pins->rdata = top.s_axil_rdata;
    pins->rresp = top.s_axil_rresp;
    return top.interrupt_line;
}

// The words of the SRAM at `path` in the accelerator, or null. `shape` gets its rows and their bytes.
EXPORT uint8_t* harness_sram(Harness* harness, const char* path, uint64_t shape[2]) {
    const std::string name = std::string("harness.accelerator.") + path;
    const VerilatedScope* scope = harness->context.scopeFind(name.c_str());
    const VerilatedVar* words = scope ? scope->varFind("words") : nullptr;
    if (!words) return nullptr;
    shape[0] = words->totalSize() / words->entSize();
    shape[1] = words->entSize();
    return static_cast<uint8_t*>(words->datap());
}

EXPORT void harness_record_only(Harness* harness, uint64_t start, uint64_t stop) {
    harness->record_start = start;
    harness->record_stop = stop;
}

// The samples since the last call, which stay valid until the next. `size` gets their bytes.
EXPORT const uint8_t* harness_take_samples(Harness* harness, uint64_t* size) {
    *size = harness->samples.size();
    harness->taken_samples.swap(harness->samples);
    harness->samples.clear();
    return harness->taken_samples.data();
}

EXPORT uint64_t harness_trace_length(Harness* harness) { return harness->trace.size(); }

EXPORT void harness_take_trace(Harness* harness, TraceEvent* events) {
    std::copy(harness->trace.begin(), harness->trace.end(), events);
    harness->trace.clear();
}
