#include "weftcore_litex.h"

#include <generated/csr.h>
#include <generated/mem.h>
#include <string.h>
#include <system.h>

static volatile int was_interrupted;
/* The driver learns from a register that the device has written. Its many small reads after that
 * then share one flush. */
static int may_be_stale;

/* The line stays high until the driver clears its cause, so the event is turned off. */
void weftcore_litex_interrupt(void) {
    weftcore_ev_enable_write(0);
    was_interrupted = 1;
}

/* The flag is in the cache, so the loop leaves the bus alone. */
static int wait(void *context, int may_sleep) {
    (void)context;
    if (may_sleep) {
        was_interrupted = 0;
        weftcore_ev_enable_write(1);
        while (!was_interrupted) continue;
    }
    return 0;
}

static uint32_t read_register(void *context, uint32_t offset) {
    may_be_stale = 1;
    return *(volatile uint32_t *)((uintptr_t)context + offset);
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    *(volatile uint32_t *)((uintptr_t)context + offset) = value;
}

/* VexRiscv's data cache writes through. LiteX's L2 cache does not. */
static void flush_l2(void) {
#ifdef CONFIG_L2_SIZE
    flush_cpu_dcache();
    flush_l2_cache();
#endif
}

static void write_memory(void *context, weftcore_address address, const void *data, size_t size) {
    (void)context;
    memcpy((void *)(uintptr_t)address, data, size);
#ifndef __vexriscv__
    flush_cpu_dcache();
#endif
    flush_l2();
}

static void read_memory(void *context, weftcore_address address, void *data, size_t size) {
    (void)context;
    if (may_be_stale) {
        flush_l2();
        flush_cpu_dcache();
        may_be_stale = 0;
    }
    memcpy(data, (const void *)(uintptr_t)address, size);
}

const struct weftcore_platform weftcore_litex = {
    (void *)WEFTCORE_BASE, read_register, write_register, write_memory, read_memory, wait,
};
