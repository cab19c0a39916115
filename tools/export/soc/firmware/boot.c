/* The boot ROM: starts the DRAM, and takes a program from litex_term by LiteX's serial protocol.
 *
 * A frame is the length of its payload, a CRC-16 of the rest, a command and the payload, which starts
 * with an address. Numbers are big-endian. One letter answers each frame. */
#include <generated/mem.h>
#include <generated/sdram_phy.h>
#include <string.h>

#include "console.h"

#define SECOND CONFIG_CLOCK_FREQUENCY
#define REQUEST "sL5DdSMmkekro\n"
#define ANSWER "z6IHG7cYDID6o\n"

enum command { ABORT, LOAD, JUMP };
enum reply { SUCCESS = 'K', WRONG_CRC = 'C', UNKNOWN_COMMAND = 'U', FAILURE = 'E' };

struct frame {
    uint8_t length, crc[2], command, payload[255];
};

/* One word for each address bit, with every data bit both ways. */
static int dram_works(void) {
    volatile uint32_t *const words = (volatile uint32_t *)MAIN_RAM_BASE;
    const uint32_t count = MAIN_RAM_SIZE / 4, patterns[] = {0x5555aaaa, 0xaaaa5555};
    for (int pass = 0; pass < 2; ++pass) {
        for (uint32_t i = 0; i < count; i += i ? i : 1) words[i] = patterns[pass] ^ i;
        flush_cpu_dcache();
        for (uint32_t i = 0; i < count; i += i ? i : 1)
            if (words[i] != (patterns[pass] ^ i)) return 0;
    }
    return 1;
}

static int is_answered(void) {
    for (const char *next = ANSWER; *next;) {
        const int byte = receive(SECOND);
        if (byte < 0) return 0;
        next = byte == *next ? next + 1 : &ANSWER[byte == *ANSWER];
    }
    return 1;
}

static enum reply receive_rest(struct frame *frame) {
    uint16_t crc = 0;
    for (unsigned i = 1; i < offsetof(struct frame, payload) + frame->length; ++i) {
        const int byte = receive(SECOND / 4);
        if (byte < 0) return FAILURE;
        ((uint8_t *)frame)[i] = byte;
        if (i < offsetof(struct frame, command)) continue;
        crc ^= byte << 8;
        for (int bit = 0; bit < 8; ++bit) crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
    }
    return crc == (frame->crc[0] << 8 | frame->crc[1]) ? SUCCESS : WRONG_CRC;
}

static enum reply obey(const struct frame *frame) {
    if (frame->command != LOAD && frame->command != JUMP) return UNKNOWN_COMMAND;
    if (frame->length < 4) return FAILURE;
    const uint32_t size = frame->length - 4;
    uint32_t address = 0;
    for (int i = 0; i < 4; ++i) address = address << 8 | frame->payload[i];
    if (address - MAIN_RAM_BASE > MAIN_RAM_SIZE - size) return FAILURE;
    if (frame->command == JUMP) {
        send(SUCCESS);
        flush_cpu_dcache();
        flush_cpu_icache();
        ((void (*)(void))address)();
    }
    memcpy((void *)address, frame->payload + 4, size);
    return SUCCESS;
}

/* Returns if the other side aborts, or is silent for long. */
static void serve_frames(void) {
    struct frame frame;
    for (int length; (length = receive(10 * SECOND)) >= 0;) {
        frame.length = length;
        const enum reply reply = receive_rest(&frame);
        if (reply == SUCCESS && frame.command == ABORT) {
            send(SUCCESS);
            return;
        }
        send(reply == SUCCESS ? obey(&frame) : reply);
    }
}

int main(void) {
    init_sequence();
    sdram_dfii_control_write(DFII_CONTROL_SEL);
    /* Again and again, as the terminal may be opened at any time. */
    while (!dram_works()) {
        print("ERROR: the DRAM fails its test\n");
        receive(SECOND);
    }
    for (;;) {
        print(REQUEST);
        if (is_answered()) serve_frames();
    }
}
