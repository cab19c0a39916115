/* Runs the model once, and compares its outputs with the golden model's. The last line that it
 * prints starts with PASS, FAIL or ERROR. */
#include <irq.h>

#include "console.h"
#include "placement.h"
#include "weftcore.h"
#include "weftcore_litex.h"

#define MOST_PRINTED 16
#define EXTERNAL_INTERRUPTS (1 << 11)

extern const uint8_t commands[], commands_end[], weights[], weights_end[];
extern const uint8_t inputs[], golden_outputs[];
void halt(void) __attribute__((noreturn));

static struct weftcore_session session;
static volatile unsigned interrupts;

static void print_count(const char *label, uint64_t count) {
    print(label);
    print_decimal(count);
    print("\n");
}

/* A model's names may hold anything. */
static void print_name(const char *name) {
    for (; *name; ++name) send((uint8_t)*name < ' ' ? '?' : *name);
}

__attribute__((used)) void report_exception(void) {
    print("\nERROR: the CPU trapped at ");
    print_hex(csrr(mepc), 8);
    print_count(" with the cause ", csrr(mcause));
    halt();
}

/* It makes no call, for which it would have to save sixteen registers. */
__attribute__((interrupt, aligned(4))) static void trap(void) {
    if ((int32_t)csrr(mcause) >= 0) __asm__ volatile("j report_exception");
    ++interrupts;
    weftcore_litex_interrupt();
}

static void check(enum weftcore_result result, const char *call) {
    if (result == WEFTCORE_OK) return;
    print("ERROR: ");
    print(call);
    if (result == WEFTCORE_WRONG_CONFIG || result == WEFTCORE_WRONG_VERSION) {
        print(": the firmware was built for another accelerator than the bitstream\n");
    } else if (result == WEFTCORE_FAULTED) {
        print(": the fault ");
        print_decimal(session.fault);
        print_count(" at command ", session.fault_position);
    } else if (result == WEFTCORE_OUT_OF_RANGE) {
        print(": a value is out of range at the node ");
        print_name(session.node);
        print("\n");
    } else {
        print_count(" gave the weftcore_result ", result);
    }
    halt();
}

#define CHECK(call, ...) check(call(&session, ##__VA_ARGS__), #call)

/* Integers as numbers, and floats as their bits. */
static void print_tensor(const struct weftcore_tensor *tensor, const uint8_t *data) {
    print_name(tensor->name);
    print(", ");
    print(tensor->dtype);
    print(":");
    for (uint32_t i = 0; i < tensor->elements && i < MOST_PRINTED; ++i) {
        const unsigned size = tensor->bytes / tensor->elements;
        const uint32_t bits = weftcore_get_bits(data + i * size, 0, 8 * size);
        print(" ");
        if (tensor->storage == WEFTCORE_STORED_AS_OTHER) print_hex(bits, 2 * size);
        else print_decimal(tensor->storage == WEFTCORE_STORED_AS_INT8 ? (int8_t)bits : (int32_t)bits);
    }
    print(tensor->elements > MOST_PRINTED ? " ...\n" : "\n");
}

int main(void) {
    csrw(mtvec, trap);
    csrw(mie, EXTERNAL_INTERRUPTS);
    irq_setmask(1 << WEFTCORE_INTERRUPT);
    irq_setie(1);

    /* On the stack, as the driver reads it during the run. */
    const struct weftcore_model model = MODEL;
    CHECK(weftcore_load_model, &weftcore_litex, &model, MODEL_BASE, commands,
          commands_end - commands, weights, weights_end - weights);
    const uint8_t *input = inputs;
    for (uint32_t i = 0; i < model.input_count; input += model.inputs[i++].bytes)
        CHECK(weftcore_write_input, i, input, model.inputs[i].bytes);

    const uint64_t start = now();
    const enum weftcore_result result = weftcore_run(&session);
    const uint64_t end = now();
    check(result, "weftcore_run");

    uint8_t *const outputs = (uint8_t *)OUTPUTS_BASE;
    uint32_t size = 0, wrong = 0;
    for (uint32_t i = 0; i < model.output_count; size += model.outputs[i++].bytes) {
        CHECK(weftcore_read_output, i, outputs + size, model.outputs[i].bytes);
        print("output ");
        print_tensor(&model.outputs[i], outputs + size);
    }
    for (uint32_t i = 0; i < size; ++i) wrong += outputs[i] != golden_outputs[i];

    print_count("cycles of the accelerator: ",
                weftcore_read_counter(&session, 0, WEFTCORE_COUNTER_CYCLES));
    print_count("cycles of weftcore_run: ", end - start);
    print_count("interrupts: ", interrupts);
    if (wrong) print_count("FAIL: bytes that differ from the golden model's: ", wrong);
    else print("PASS: the outputs equal the golden model's\n");
    return 0;
}
